//! What an unwinder knows about each instruction: where the caller's frame is (`.eh_frame`), and
//! where an exception lands (the language-specific data area, LSDA).

#[cfg(test)]
mod cfi_round_trip;
pub mod encode;
pub mod frames;
pub mod lsda;
pub mod lsda_encode;
#[cfg(test)]
mod lsda_round_trip;
pub mod rows;
pub mod sframe;

use crate::Address;
use crate::error::SkipReason;
use frames::FrameSection;
use lsda::{ExceptionTable, Source};
use rows::{Row, Rows};
use std::ops::Range;

/// The address of a thing, or of a word that holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pointer {
    pub address: Address,
    pub indirect: bool,
}

/// All that unwinding needs to know at one instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FrameState {
    pub row: Row,
    /// An index into the exception table's handlers. Without one, an exception ends the program.
    pub handler: Option<u32>,
}

/// The unwind data of one function, over all its parts.
#[derive(Default)]
pub struct Unwind<'a> {
    pub rows: Rows<'a>,
    pub personality: Option<Pointer>,
    pub exceptions: Option<ExceptionTable<'a>>,
    /// False for code without an `.eh_frame` entry, whose copy gets none either.
    pub described: bool,
    /// The state from each address on.
    states: Vec<(Address, FrameState)>,
}

impl<'a> Unwind<'a> {
    /// Reads the data of parts, given by address with the offsets of their frame descriptions.
    pub fn read(
        frames: &FrameSection<'a>,
        source: Source<'_, 'a>,
        parts: &[(Range<Address>, Option<u32>)],
    ) -> Result<Self, SkipReason> {
        let mut unwind = Self { described: parts[0].1.is_some(), ..Self::default() };
        let mut rows = Vec::new();
        let mut spans: Vec<(Address, Option<u32>)> = Vec::new();
        let mut table = ExceptionTable::default();
        let mut has_table = false;
        for (range, offset) in parts {
            if offset.is_some() != unwind.described {
                return Err(SkipReason::Unwind("only some of its parts are described"));
            }
            let mut lsda = None;
            if let Some(offset) = *offset {
                let entry = frames.entry(offset).map_err(SkipReason::Unwind)?;
                unwind.rows.evaluate(frames, &entry.description, &mut rows).map_err(SkipReason::Unwind)?;
                if entry.personality.is_some()
                    && unwind.personality.is_some_and(|known| Some(known) != entry.personality)
                {
                    return Err(SkipReason::Unwind("its parts have different personalities"));
                }
                unwind.personality = unwind.personality.or(entry.personality);
                lsda = entry.lsda.filter(|_| entry.personality.is_some());
            } else {
                rows.push((range.start, Row::AT_CALL));
            }
            has_table |= lsda.is_some();
            match lsda {
                Some(address) => table.read(source, address, range.clone(), &mut spans).map_err(SkipReason::Unwind)?,
                None => spans.push((range.start, Some(ExceptionTable::PASS_THROUGH))),
            }
        }
        unwind.exceptions = has_table.then_some(table);
        unwind.states = combine(&rows, &spans);
        Ok(unwind)
    }

    fn index_at(&self, address: Address) -> usize {
        self.states.partition_point(|&(start, _)| start <= address).saturating_sub(1)
    }

    pub fn state_at(&self, address: Address) -> FrameState {
        self.states[self.index_at(address)].1
    }

    /// The state at the start of `range`, and at each change within it.
    pub fn states_in(&self, range: Range<Address>) -> impl Iterator<Item = (Address, FrameState)> {
        let states = self.states[self.index_at(range.start)..].iter();
        states.map(move |&(at, state)| (at.max(range.start), state)).take_while(move |&(at, _)| at < range.end)
    }

    pub fn landing_pad(&self, state: FrameState) -> Option<Address> {
        self.exceptions.as_ref()?.handlers[state.handler? as usize].pad
    }

    pub fn landing_pads(&self) -> impl Iterator<Item = Address> {
        self.exceptions.iter().flat_map(|table| &table.handlers).filter_map(|handler| handler.pad)
    }
}

/// Merges two lists of changes, each sorted by address, where the last change at an address holds.
fn combine(rows: &[(Address, Row)], spans: &[(Address, Option<u32>)]) -> Vec<(Address, FrameState)> {
    let mut states = Vec::with_capacity(rows.len() + spans.len());
    let (mut rows, mut spans) = (rows.iter().peekable(), spans.iter().peekable());
    let mut state = FrameState { row: Row::AT_CALL, handler: None };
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
