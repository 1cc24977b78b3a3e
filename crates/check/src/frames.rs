//! What an unwinder would do at each address, reduced to values that compare across files.

use crate::file::{File, LE};
use crate::handlers::{self, Handler};
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameHdr, EhFrameOffset, EndianSlice, LittleEndian, Pointer, Register,
    RegisterRule, UnwindSection, UnwindTableRow, X86_64,
};
use object::read::elf::{ProgramHeader, SectionHeader};
use rustc_hash::FxHashMap;
use std::hash::{BuildHasher, Hash};
use std::ops::Range;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
type Description<'a> = gimli::FrameDescriptionEntry<Bytes<'a>>;

pub fn digest(value: impl Hash) -> u64 {
    let hash = rustc_hash::FxBuildHasher.hash_one(value);
    // Digests are added up, so their bits must be well mixed.
    (hash ^ hash >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9).rotate_left(23)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Row {
    /// From the stack pointer to the frame address, if that is how it is found.
    stack_offset: Option<i64>,
    rest: u64,
}

impl Row {
    /// The row that held before `bytes` were pushed.
    pub fn before_push(self, bytes: i64) -> Self {
        Self { stack_offset: self.stack_offset.map(|offset| offset.wrapping_sub(bytes)), ..self }
    }

    /// Whether a call could have led here: the return address is on top, and nothing is saved.
    pub fn is_at_call(self) -> bool {
        self == Self { stack_offset: Some(8), rest: digest((X86_64::RA.0, 2, -8i64)) }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct State {
    pub row: Option<Row>,
    pub handler: Handler,
    /// Stands for the personality routine. Zero is none.
    pub personality: u64,
}

pub struct Frames<'a> {
    section: EhFrame<Bytes<'a>>,
    bases: BaseAddresses,
    /// Where each description's code starts, and its offset, sorted.
    index: Vec<(u64, usize)>,
    is_output: bool,
}

impl<'a> Frames<'a> {
    fn new(bytes: &'a [u8], address: u64) -> Self {
        Self {
            section: EhFrame::new(bytes, LittleEndian),
            bases: BaseAddresses::default().set_eh_frame(address),
            index: Vec::new(),
            is_output: false,
        }
    }

    pub fn from_section(file: &File<'a>) -> Option<Self> {
        let Some(section) = file.section(".eh_frame").filter(|section| section.sh_addr(LE) != 0) else {
            return Some(Self::new(&[], 0));
        };
        let mut frames = Self::new(section.data(LE, file.data).ok()?, section.sh_addr(LE));
        let mut entries = frames.section.entries(&frames.bases);
        while let Some(entry) = entries.next().ok()? {
            if let CieOrFde::Fde(partial) = entry {
                let description = partial.parse(EhFrame::cie_from_offset).ok()?;
                let is_code = description.len() > 0 && !file.code_at(description.initial_address()).is_empty();
                frames.index.extend(is_code.then(|| (description.initial_address(), description.offset())));
            }
        }
        frames.index.sort_unstable();
        Some(frames)
    }

    /// Finds the descriptions as the program's unwinder will, through the program headers.
    pub fn from_index(file: &File<'a>) -> Option<Self> {
        let address = file.segment(object::elf::PT_GNU_EH_FRAME)?.p_vaddr(LE);
        let bases = BaseAddresses::default().set_eh_frame_hdr(address);
        let header = EhFrameHdr::new(file.bytes_at(address), LittleEndian).parse(&bases, 8).ok()?;
        let start = header.eh_frame_ptr().pointer();
        let mut frames = Self { is_output: true, ..Self::new(file.bytes_at(start), start) };
        if let Some(table) = header.table() {
            let mut entries = table.iter(&bases);
            while let Some((code, description)) = entries.next().ok()? {
                frames.index.push((code.pointer(), description.pointer().checked_sub(start)? as usize));
            }
        }
        frames.index.is_sorted_by_key(|entry| entry.0).then_some(frames)
    }

    /// Where the code of the description that covers `address` starts.
    pub fn start_of(&self, address: u64) -> Option<u64> {
        let &(start, offset) = self.index[..self.index.partition_point(|entry| entry.0 <= address)].last()?;
        self.description(offset)?.contains(address).then_some(start)
    }

    fn description(&self, offset: usize) -> Option<Description<'a>> {
        self.section.fde_from_offset(&self.bases, EhFrameOffset(offset), EhFrame::cie_from_offset).ok()
    }

    fn lsda(&self, description: &Description) -> Option<u64> {
        let own = self.bases.eh_frame.section?.wrapping_add(description.offset() as u64);
        description
            .lsda()
            .map(|pointer| pointer.pointer())
            .filter(|&address| address != 0 && address.wrapping_sub(own) >= 4 + description.entry_len() as u64)
    }

    fn row(&self, row: &UnwindTableRow<usize, Storage>) -> Option<Row> {
        let expression = |expression: &gimli::UnwindExpression<usize>| {
            expression.get(&self.section).ok().map(|expression| digest(expression.0.slice()) as i64)
        };
        let (stack_offset, mut rest) = match row.cfa() {
            &CfaRule::RegisterAndOffset { register: X86_64::RSP, offset } => (Some(offset), 0),
            CfaRule::RegisterAndOffset { register, offset } => (None, digest((register.0, offset))),
            CfaRule::Expression(rule) => (None, expression(rule)? as u64),
        };
        for (register, rule) in row.registers() {
            // No kind is zero, since the digest of zeros is zero.
            let (kind, value) = match rule {
                RegisterRule::Undefined if *register == X86_64::RA => continue,
                RegisterRule::Undefined => (7, 0),
                RegisterRule::SameValue => (1, 0),
                RegisterRule::Offset(offset) => (2, *offset),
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

#[derive(Default)]
struct Table {
    end: u64,
    personality: u64,
    rows: Vec<(u64, Row)>,
    handlers: Vec<(u64, Handler)>,
}

/// Looks states up, and keeps what it has read until it is cleared.
pub struct Cursor<'f, 'a> {
    file: &'f File<'a>,
    frames: &'f Frames<'a>,
    context: gimli::UnwindContext<usize, Storage>,
    tables: Vec<Table>,
    by_entry: FxHashMap<usize, usize>,
    /// The addresses for which the current table answers, and the current state.
    table: (Range<u64>, usize),
    state: (Range<u64>, State),
}

/// The value at `address` in a list of changes, narrowing `range` to where it holds.
fn value_at<T: Copy>(changes: &[(u64, T)], address: u64, range: &mut Range<u64>) -> Option<T> {
    let after = changes.partition_point(|change| change.0 <= address);
    let current = changes[..after].last();
    *range = range.start.max(current.map_or(0, |change| change.0))
        ..range.end.min(changes.get(after).map_or(u64::MAX, |change| change.0));
    current.map(|change| change.1)
}

impl<'f, 'a> Cursor<'f, 'a> {
    pub fn new(file: &'f File<'a>, frames: &'f Frames<'a>) -> Self {
        Self {
            file,
            frames,
            context: gimli::UnwindContext::new_in(),
            tables: Vec::new(),
            by_entry: FxHashMap::default(),
            table: (0..0, 0),
            state: (0..0, State::default()),
        }
    }

    pub fn clear(&mut self) {
        self.tables.clear();
        self.by_entry.clear();
        self.table.0 = 0..0;
    }

    #[inline]
    pub fn at(&mut self, address: u64) -> State {
        if !self.state.0.contains(&address) {
            self.look_up(address);
        }
        self.state.1
    }

    /// The addresses around the one that was looked up last that have its state.
    pub fn current(&self) -> &Range<u64> {
        &self.state.0
    }

    /// Whether `address` lies in the description that was used last.
    pub fn is_near(&self, address: u64) -> bool {
        self.table.0.contains(&address) && address < self.tables[self.table.1].end
    }

    fn look_up(&mut self, address: u64) {
        if !self.table.0.contains(&address) {
            let mut range = 0..u64::MAX;
            let offset = value_at(&self.frames.index, address, &mut range);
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

    fn read(&mut self, offset: usize) -> Option<Table> {
        let frames = self.frames;
        let description = frames.description(offset)?;
        let routine = |pointer: Pointer| digest((pointer.pointer(), matches!(pointer, Pointer::Indirect(_)))) | 1;
        let personality = description.personality().map_or(0, routine);
        let mut table = Table { end: description.end_address(), personality, ..Table::default() };
        let mut rows = description.rows(&frames.section, &frames.bases, &mut self.context).ok()?;
        while let Some(row) = rows.next_row().ok()? {
            let found = frames.row(row)?;
            let rest = found.rest ^ u64::from(description.is_signal_trampoline());
            table.rows.push((row.start_address(), Row { rest, ..found }));
            if row.end_address() >= table.end {
                break;
            }
        }
        if let Some(lsda) = frames.lsda(&description).filter(|_| personality != 0) {
            table.handlers =
                handlers::read(self.file, lsda, description.initial_address()..table.end, frames.is_output)?;
        }
        Some(table)
    }
}
