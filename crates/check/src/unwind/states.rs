//! What an unwinder would do at each address, reduced to values that compare across files.

use super::digest::digest;
use super::eh_frame::{Bytes, Fde};
use super::lsda::{self, Handler};
use crate::abi::Abi;
use crate::address::{Address, New, Old};
use crate::file::{File, LE};
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameHdr, EhFrameOffset, LittleEndian, Pointer, Register,
    RegisterRule, UnwindSection, UnwindTableRow,
};
use object::read::elf::{ProgramHeader, SectionHeader};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// The kind of rule by which a register is saved at an offset from the CFA.
const SAVED_AT_OFFSET: i32 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Row {
    /// The CFA's distance from the stack pointer, if that is how it is found.
    stack_offset: Option<i64>,
    /// A digest of all other rules.
    rest: u64,
}

impl Row {
    /// The row that held before `bytes` were pushed.
    pub fn before_push(self, bytes: i64) -> Self {
        Self { stack_offset: self.stack_offset.map(|offset| offset.wrapping_sub(bytes)), ..self }
    }

    /// Whether it is the row at a function's entry, where nothing is saved yet.
    pub fn is_at_entry(self, abi: &Abi) -> bool {
        let rest = abi.return_address_at_entry.map_or(0, |at| digest((abi.return_address.0, SAVED_AT_OFFSET, at)));
        self == Self { stack_offset: Some(abi.cfa_at_entry), rest }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct State<S> {
    pub row: Option<Row>,
    pub handler: Handler<S>,
    /// A digest of the personality routine, or zero if there is none.
    pub personality: u64,
}

/// A file's FDEs, by the address of their code.
pub struct FdeIndex<'a, S> {
    section: EhFrame<Bytes<'a>>,
    bases: BaseAddresses,
    /// Where each FDE's code starts, and its offset, sorted.
    index: Vec<(S, usize)>,
    is_output: bool,
}

impl<'a> FdeIndex<'a, Old> {
    pub fn from_section(file: &File<'a>) -> Option<Self> {
        let Some(section) = file.section(".eh_frame").filter(|section| section.sh_addr(LE) != 0) else {
            return Some(Self::new(&[], 0));
        };
        let mut fdes = Self::new(section.data(LE, file.data).ok()?, section.sh_addr(LE));
        let mut entries = fdes.section.entries(&fdes.bases);
        while let Some(entry) = entries.next().ok()? {
            if let CieOrFde::Fde(partial) = entry {
                let fde = partial.parse(EhFrame::cie_from_offset).ok()?;
                let is_code = fde.len() > 0 && !file.code_at(fde.initial_address()).is_empty();
                fdes.index.extend(is_code.then(|| (Old(fde.initial_address()), fde.offset())));
            }
        }
        fdes.index.sort_unstable();
        Some(fdes)
    }
}

impl<'a> FdeIndex<'a, New> {
    /// Finds the FDEs as the program's unwinder will, through the program header of `.eh_frame_hdr`.
    pub fn from_header(file: &File<'a>) -> Option<Self> {
        let address = file.segment(object::elf::PT_GNU_EH_FRAME)?.p_vaddr(LE);
        let bases = BaseAddresses::default().set_eh_frame_hdr(address);
        let header = EhFrameHdr::new(file.bytes_at(address), LittleEndian).parse(&bases, 8).ok()?;
        let start = header.eh_frame_ptr().pointer();
        let mut fdes = Self { is_output: true, ..Self::new(file.bytes_at(start), start) };
        if let Some(table) = header.table() {
            let mut entries = table.iter(&bases);
            while let Some((code, fde)) = entries.next().ok()? {
                fdes.index.push((New(code.pointer()), fde.pointer().checked_sub(start)? as usize));
            }
        }
        fdes.index.is_sorted_by_key(|entry| entry.0).then_some(fdes)
    }
}

impl<'a, S: Address> FdeIndex<'a, S> {
    fn new(bytes: &'a [u8], address: u64) -> Self {
        Self {
            section: EhFrame::new(bytes, LittleEndian),
            bases: BaseAddresses::default().set_eh_frame(address),
            index: Vec::new(),
            is_output: false,
        }
    }

    /// Where the code of the FDE that covers `address` starts.
    pub fn start_of(&self, address: S) -> Option<S> {
        let &(start, offset) = self.index[..self.index.partition_point(|entry| entry.0 <= address)].last()?;
        self.fde(offset)?.contains(address.get()).then_some(start)
    }

    fn fde(&self, offset: usize) -> Option<Fde<'a>> {
        self.section.fde_from_offset(&self.bases, EhFrameOffset(offset), EhFrame::cie_from_offset).ok()
    }

    /// A PC-relative pointer of zero stands for none, and reads as an address within the FDE itself.
    fn lsda(&self, fde: &Fde) -> Option<u64> {
        let own = self.bases.eh_frame.section?.wrapping_add(fde.offset() as u64);
        fde.lsda()
            .map(|pointer| pointer.pointer())
            .filter(|&address| address != 0 && address.wrapping_sub(own) >= 4 + fde.entry_len() as u64)
    }

    fn row(&self, row: &UnwindTableRow<usize, Storage>, abi: &Abi) -> Option<Row> {
        let expression = |expression: &gimli::UnwindExpression<usize>| {
            expression.get(&self.section).ok().map(|expression| digest(expression.0.slice()) as i64)
        };
        let (stack_offset, mut rest) = match row.cfa() {
            &CfaRule::RegisterAndOffset { register, offset } if register == abi.stack_pointer => (Some(offset), 0),
            CfaRule::RegisterAndOffset { register, offset } => (None, digest((register.0, offset))),
            CfaRule::Expression(rule) => (None, expression(rule)? as u64),
        };
        for (register, rule) in row.registers() {
            // No kind is zero, since the digest of zeros is zero.
            let (kind, value) = match rule {
                RegisterRule::Undefined if *register == abi.return_address => continue,
                RegisterRule::Undefined => (7, 0),
                RegisterRule::SameValue => (1, 0),
                RegisterRule::Offset(offset) => (SAVED_AT_OFFSET, *offset),
                RegisterRule::ValOffset(offset) => (3, *offset),
                RegisterRule::Register(other) => (4, other.0.into()),
                RegisterRule::Expression(rule) => (5, expression(rule)?),
                RegisterRule::ValExpression(rule) => (6, expression(rule)?),
                _ => return None,
            };
            rest = rest.wrapping_add(digest((register.0, kind, value)));
        }
        Some(Row { stack_offset, rest: rest.wrapping_add(row.saved_args_size()) })
    }
}

struct Storage;

impl gimli::UnwindContextStorage<usize> for Storage {
    type Rules = Vec<(Register, RegisterRule<usize>)>;
    type Stack = Vec<UnwindTableRow<usize, Self>>;
}

/// One FDE and its LSDA, as lists of the addresses where something changes.
#[derive(Default)]
struct Table<S> {
    end: S,
    personality: u64,
    rows: Vec<(S, Row)>,
    handlers: Vec<(S, Handler<S>)>,
}

/// Looks states up, and keeps what it has read until it is cleared.
pub struct Cursor<'f, 'a, S> {
    file: &'f File<'a>,
    fdes: &'f FdeIndex<'a, S>,
    context: gimli::UnwindContext<usize, Storage>,
    tables: Vec<Table<S>>,
    /// From an FDE's offset to its number in `tables`.
    by_entry: FxHashMap<usize, usize>,
    /// The addresses for which the current table answers, and the current state.
    table: (Range<S>, usize),
    state: (Range<S>, State<S>),
}

/// The value at `address` in a list of changes, narrowing `range` to where it holds.
fn value_at<S: Address, T: Copy>(changes: &[(S, T)], address: S, range: &mut Range<S>) -> Option<T> {
    let after = changes.partition_point(|change| change.0 <= address);
    let current = changes[..after].last();
    *range = range.start.max(current.map_or(S::from(0), |change| change.0))
        ..range.end.min(changes.get(after).map_or(S::from(u64::MAX), |change| change.0));
    current.map(|change| change.1)
}

impl<'f, 'a, S: Address> Cursor<'f, 'a, S> {
    pub fn new(file: &'f File<'a>, fdes: &'f FdeIndex<'a, S>) -> Self {
        Self {
            file,
            fdes,
            context: gimli::UnwindContext::new_in(),
            tables: Vec::new(),
            by_entry: FxHashMap::default(),
            table: Default::default(),
            state: Default::default(),
        }
    }

    pub fn clear(&mut self) {
        self.tables.clear();
        self.by_entry.clear();
        self.table.0 = Range::default();
    }

    #[inline]
    pub fn at(&mut self, address: S) -> State<S> {
        if !self.state.0.contains(&address) {
            self.look_up(address);
        }
        self.state.1
    }

    /// The addresses around the one that was looked up last that have its state.
    pub fn current(&self) -> &Range<S> {
        &self.state.0
    }

    /// Whether `address` lies in the FDE that was used last.
    pub fn is_in_last_fde(&self, address: S) -> bool {
        self.table.0.contains(&address) && address < self.tables[self.table.1].end
    }

    fn look_up(&mut self, address: S) {
        if !self.table.0.contains(&address) {
            let mut range = S::from(0)..S::from(u64::MAX);
            let offset = value_at(&self.fdes.index, address, &mut range);
            let next = self.tables.len();
            self.table = (range, *self.by_entry.entry(offset.unwrap_or(usize::MAX)).or_insert(next));
            if self.table.1 == next {
                let table = offset.and_then(|offset| self.read(offset)).unwrap_or_default();
                self.tables.push(table);
            }
        }
        let (table, mut range) = (&self.tables[self.table.1], self.table.0.clone());
        self.state = if address < table.end {
            range.end = range.end.min(table.end);
            let state = State {
                row: value_at(&table.rows, address, &mut range),
                handler: value_at(&table.handlers, address, &mut range).unwrap_or_default(),
                personality: table.personality,
            };
            (range, state)
        } else {
            (range.start.max(table.end)..range.end, State::default())
        };
    }

    fn read(&mut self, offset: usize) -> Option<Table<S>> {
        let fdes = self.fdes;
        let fde = fdes.fde(offset)?;
        let routine = |pointer: Pointer| digest((pointer.pointer(), matches!(pointer, Pointer::Indirect(_)))) | 1;
        let personality = fde.personality().map_or(0, routine);
        let mut table = Table { end: S::from(fde.end_address()), personality, ..Table::default() };
        let mut rows = fde.rows(&fdes.section, &fdes.bases, &mut self.context).ok()?;
        while let Some(row) = rows.next_row().ok()? {
            let found = fdes.row(row, self.file.abi)?;
            let rest = found.rest ^ u64::from(fde.is_signal_trampoline());
            table.rows.push((row.start_address().into(), Row { rest, ..found }));
            if row.end_address() >= table.end.get() {
                break;
            }
        }
        if let Some(lsda) = fdes.lsda(&fde).filter(|_| personality != 0) {
            table.handlers = lsda::read(self.file, lsda, fde.initial_address()..table.end.get(), fdes.is_output)?;
        }
        Some(table)
    }
}
