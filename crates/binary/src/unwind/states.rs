//! One function's CFI and LSDA together, as a state for each instruction.

use super::cfi::{Cfa, Row, Rows, Rule};
use super::eh_frame::{EhFrameSection, Pointer};
use super::lsda::{Lsda, Source};
use crate::error::SkipReason;
use hotcold_ids::InputAddr;
use hotcold_isa::Unwinding;
use std::ops::Range;

/// All that unwinding needs to know at one instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FrameState {
    pub row: Row,
    /// An index into the LSDA's handlers. Without one, an exception ends the program.
    pub handler: Option<u32>,
}

/// The unwind data of one function, over all its parts.
pub struct Unwind<'a> {
    pub abi: &'static Unwinding,
    pub rows: Rows<'a>,
    pub personality: Option<Pointer>,
    pub lsda: Option<Lsda<'a>>,
    /// False for code without an FDE, whose copy gets none either.
    pub has_fde: bool,
    /// The state from each address on.
    states: Vec<(InputAddr, FrameState)>,
}

impl<'a> Unwind<'a> {
    pub fn empty(abi: &'static Unwinding) -> Self {
        Self { abi, rows: Rows::default(), personality: None, lsda: None, has_fde: false, states: Vec::new() }
    }

    pub fn at_entry(&self) -> Row {
        Row::at_entry(self.abi)
    }

    /// Whether unwinding still works from a call that is added where `row` holds, and that borrows the registers
    /// which a call may change.
    pub fn allows_call(&self, row: Row) -> bool {
        let plain = |rule: &Rule| !matches!(rule, Rule::Expression(_) | Rule::ValueExpression(_) | Rule::Register(_));
        matches!(row.cfa, Cfa::Offset { register, .. } if self.abi.preserved.contains(&register))
            && self.rows.rules[row.rules as usize].iter().all(plain)
    }

    /// Reads the data of parts, given by address with the offsets of their FDEs.
    pub fn read(
        frames: &EhFrameSection<'a>,
        source: Source<'_, 'a>,
        parts: &[(Range<InputAddr>, Option<u32>)],
    ) -> Result<Self, SkipReason> {
        let mut unwind = Self { has_fde: parts[0].1.is_some(), ..Self::empty(&source.elf.abi().unwinding) };
        let mut rows = Vec::new();
        let mut spans: Vec<(InputAddr, Option<u32>)> = Vec::new();
        let mut table = Lsda::default();
        let mut has_table = false;
        for (range, offset) in parts {
            if offset.is_some() != unwind.has_fde {
                return Err(SkipReason::Unwind("only some of its parts are described"));
            }
            let mut lsda = None;
            if let Some(offset) = *offset {
                let entry = frames.entry(offset).map_err(SkipReason::Unwind)?;
                unwind.rows.evaluate(unwind.abi, frames, &entry.fde, &mut rows).map_err(SkipReason::Unwind)?;
                if entry.personality.is_some()
                    && unwind.personality.is_some_and(|known| Some(known) != entry.personality)
                {
                    return Err(SkipReason::Unwind("its parts have different personalities"));
                }
                unwind.personality = unwind.personality.or(entry.personality);
                lsda = entry.lsda.filter(|_| entry.personality.is_some());
            } else {
                rows.push((range.start, unwind.at_entry()));
            }
            has_table |= lsda.is_some();
            match lsda {
                Some(address) => table.read(source, address, range.clone(), &mut spans).map_err(SkipReason::Unwind)?,
                None => spans.push((range.start, Some(Lsda::PASS_THROUGH))),
            }
        }
        unwind.lsda = has_table.then_some(table);
        unwind.states = combine(unwind.at_entry(), &rows, &spans);
        Ok(unwind)
    }

    fn index_at(&self, address: InputAddr) -> usize {
        self.states.partition_point(|&(start, _)| start <= address).saturating_sub(1)
    }

    pub fn state_at(&self, address: InputAddr) -> FrameState {
        self.states[self.index_at(address)].1
    }

    /// The state at the start of `range`, and at each change within it.
    pub fn states_in(&self, range: Range<InputAddr>) -> impl Iterator<Item = (InputAddr, FrameState)> {
        let states = self.states[self.index_at(range.start)..].iter();
        states.map(move |&(at, state)| (at.max(range.start), state)).take_while(move |&(at, _)| at < range.end)
    }

    pub fn landing_pad(&self, state: FrameState) -> Option<InputAddr> {
        self.lsda.as_ref()?.handlers[state.handler? as usize].pad
    }

    pub fn landing_pads(&self) -> impl Iterator<Item = InputAddr> {
        self.lsda.iter().flat_map(|table| &table.handlers).filter_map(|handler| handler.pad)
    }
}

/// Merges two lists of changes, each sorted by address, where the last change at an address holds.
fn combine(first: Row, rows: &[(InputAddr, Row)], spans: &[(InputAddr, Option<u32>)]) -> Vec<(InputAddr, FrameState)> {
    let mut states = Vec::with_capacity(rows.len() + spans.len());
    let (mut rows, mut spans) = (rows.iter().peekable(), spans.iter().peekable());
    let mut state = FrameState { row: first, handler: None };
    while let Some(at) = rows.peek().map(|row| row.0).into_iter().chain(spans.peek().map(|span| span.0)).min() {
        while let Some(&(_, row)) = rows.next_if(|row| row.0 <= at) {
            state.row = row;
        }
        while let Some(&(_, handler)) = spans.next_if(|span| span.0 <= at) {
            state.handler = handler;
        }
        states.push((at, state));
    }
    states
}
