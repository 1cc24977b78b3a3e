//! The kernel's records, as `linux/perf_event.h` lays them out.

use crate::recording::{BuildId, Identity};
use hotcold_isa::{Arch, SampledRegisters};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

const MMAP: u32 = 1;
const LOST: u32 = 2;
const COMM: u32 = 3;
const FORK: u32 = 7;
pub const SAMPLE: u32 = 9;
const MMAP2: u32 = 10;

/// In a header's `misc`. The first bit means one thing for a mapping and another for a name.
const IS_DATA: u16 = 1 << 13;
const IS_EXEC: u16 = 1 << 13;
const HAS_BUILD_ID: u16 = 1 << 14;
const IN_GUEST: u16 = 4;

/// The fields that a sample may have.
pub mod field {
    pub const IP: u64 = 1 << 0;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const ADDR: u64 = 1 << 3;
    pub const READ: u64 = 1 << 4;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const ID: u64 = 1 << 6;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const STREAM_ID: u64 = 1 << 9;
    pub const RAW: u64 = 1 << 10;
    pub const BRANCH_STACK: u64 = 1 << 11;
    pub const REGISTERS: u64 = 1 << 12;
    pub const IDENTIFIER: u64 = 1 << 16;
}

/// The registers of a sample are those of a 64-bit process.
const ABI_64: u64 = 2;

pub const BRANCH_ANY: u64 = 1 << 3;
const BRANCH_CALL_STACK: u64 = 1 << 11;
const BRANCH_HW_INDEX: u64 = 1 << 17;
pub const SAMPLE_ID_ALL: u64 = 1 << 18;
pub const TYPE_SOFTWARE: u32 = 1;
const TYPE_TRACEPOINT: u32 = 2;
const TYPE_BREAKPOINT: u32 = 5;
const LAST_CLOCK: u64 = 1;

/// The mask by which an event asks for the registers that [`SampledRegisters`] holds.
pub fn wanted_registers(arch: Arch) -> u64 {
    let (general, flags) = arch.abi().perf_registers;
    general.into_iter().fold(1 << flags, |mask, bit| mask | 1 << bit)
}

/// Reads little-endian numbers off the front of some bytes.
#[derive(Clone, Copy)]
pub struct Bytes<'a>(pub &'a [u8]);

impl<'a> Bytes<'a> {
    pub fn take(&mut self, length: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(length).ok()?)
    }

    pub fn u32(&mut self) -> Option<u32> {
        Some(u32::from_le_bytes(self.take(4)?.try_into().ok()?))
    }

    pub fn u64(&mut self) -> Option<u64> {
        Some(u64::from_le_bytes(self.take(8)?.try_into().ok()?))
    }

    pub fn words(&mut self, count: u64) -> Option<&'a [u8]> {
        self.take(count.checked_mul(8)?)
    }

    /// The path that the rest begins with.
    pub fn path(self) -> &'a std::path::Path {
        OsStr::from_bytes(self.0.split(|&byte| byte == 0).next().unwrap_or_default()).as_ref()
    }
}

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub kind: u32,
    pub misc: u16,
    pub body: &'a [u8],
}

impl<'a> Record<'a> {
    /// Takes the next record, if a whole one is there.
    pub fn take(bytes: &mut Bytes<'a>) -> Option<Self> {
        let mut rest = *bytes;
        let header = rest.u64()?;
        let body = rest.take((header >> 48).checked_sub(8)?)?;
        *bytes = rest;
        Some(Self { kind: header as u32, misc: (header >> 32) as u16, body })
    }
}

pub struct Mapping {
    pub addresses: std::ops::Range<u64>,
    pub offset: u64,
    pub file: Identity,
}

pub enum Happening {
    /// The branches are pairs of a source and a target, the latest first.
    Sample {
        at: u64,
        branches: Box<[(u64, u64)]>,
        registers: Option<Box<SampledRegisters>>,
    },
    Map(Box<Mapping>),
    Exec,
    Fork {
        parent: u32,
    },
    Lost(u64),
    Other,
}

pub struct Event {
    pub time: u64,
    pub process: u32,
    pub what: Happening,
}

/// What an event's attributes say of its records.
#[derive(Clone, Copy, Default)]
pub struct Layout {
    fields: u64,
    read_format: u64,
    branch_filter: u64,
    register_mask: u64,
    /// Whose registers the samples hold. It is `None` unless they hold all that are wanted.
    registers_of: Option<Arch>,
    has_trailer: bool,
    /// Whether its samples fall where the program works, unlike those of a tracepoint.
    shows_work: bool,
}

impl Layout {
    /// From a `perf_event_attr` of any version, and the architecture that it was used on.
    pub fn new(attributes: &[u8], arch: Option<Arch>) -> Self {
        let word = |index: usize| attributes.as_chunks().0.get(index).map_or(0, |&word| u64::from_le_bytes(word));
        let shows_work = match word(0) as u32 {
            TYPE_SOFTWARE => word(1) <= LAST_CLOCK,
            kind => kind != TYPE_TRACEPOINT && kind != TYPE_BREAKPOINT,
        };
        let (fields, has_trailer) = (word(3), word(5) & SAMPLE_ID_ALL != 0);
        let shows_work = shows_work && fields & field::IP != 0 && fields & field::TID != 0;
        let (read_format, branch_filter, register_mask) = (word(4), word(9), word(10));
        let registers_of = arch.filter(|&arch| wanted_registers(arch) & !register_mask == 0);
        Self { fields, read_format, branch_filter, register_mask, registers_of, has_trailer, shows_work }
    }

    fn count(&self, fields: u64) -> u64 {
        (self.fields & fields).count_ones().into()
    }

    /// A word of the trailer that ends all records but samples, by the fields that come after it.
    fn in_trailer(&self, record: Record, wanted: u64, later: u64) -> Option<u64> {
        let start = record.body.len().checked_sub(8 * (1 + self.count(later) as usize))?;
        Bytes(&record.body[start..]).u64().filter(|_| self.has_trailer && self.fields & wanted != 0)
    }

    /// Which event wrote a record. perf puts this at the same place for all events of a file.
    pub fn event_id(&self, record: Record) -> Option<u64> {
        use field::*;
        let (wanted, before, after) = match self.fields & IDENTIFIER {
            0 => (ID, IP | TID | TIME | ADDR, STREAM_ID | CPU),
            _ => (IDENTIFIER, 0, 0),
        };
        if record.kind != SAMPLE {
            return self.in_trailer(record, wanted, after);
        }
        let mut body = Bytes(record.body);
        body.words(self.count(before))?;
        body.u64().filter(|_| self.fields & wanted != 0)
    }

    /// `None` if the record is too short for its kind.
    pub fn parse(&self, record: Record) -> Option<Event> {
        use field::*;
        let mut body = Bytes(record.body);
        let (process, what) = match record.kind {
            _ if record.misc & IN_GUEST != 0 => (0, Happening::Other),
            SAMPLE if self.shows_work => return self.sample(body),
            MMAP | MMAP2 if record.misc & IS_DATA == 0 => (body.u64()? as u32, mapping(record, body)?),
            COMM if record.misc & IS_EXEC != 0 => (body.u32()?, Happening::Exec),
            FORK => (body.u32()?, Happening::Fork { parent: body.u32()? }),
            LOST => (0, Happening::Lost(body.u64().and_then(|_| body.u64())?)),
            _ => (0, Happening::Other),
        };
        let time = self.in_trailer(record, TIME, ID | STREAM_ID | CPU | IDENTIFIER).unwrap_or(0);
        Some(Event { time, process, what })
    }

    fn sample(&self, mut body: Bytes) -> Option<Event> {
        use field::*;
        body.words(self.count(IDENTIFIER))?;
        let (at, process) = (body.u64()?, body.u64()? as u32);
        let time = if self.fields & TIME != 0 { body.u64()? } else { 0 };
        // A stack of only some branches does not tell what ran between them.
        let is_whole = self.branch_filter & (BRANCH_ANY | BRANCH_CALL_STACK) == BRANCH_ANY;
        self.skip_to_branches(&mut body)?;
        let (branches, registers) = match (self.fields & BRANCH_STACK != 0, self.fields & REGISTERS != 0) {
            (true, _) if is_whole => (self.branches(body)?, None),
            (false, true) => (Box::default(), self.registers(body)?),
            _ => Default::default(),
        };
        Some(Event { time, process, what: Happening::Sample { at, branches, registers } })
    }

    fn skip_to_branches(&self, body: &mut Bytes) -> Option<()> {
        use field::*;
        body.words(self.count(ADDR | ID | STREAM_ID | CPU | PERIOD))?;
        if self.fields & READ != 0 {
            // The two times, the id, whether it is a group, and the number lost.
            let [enabled, running, id, group, lost] = std::array::from_fn(|bit| self.read_format >> bit & 1);
            let values = if group == 1 { body.u64()? } else { 1 };
            body.words(values.checked_mul(1 + id + lost)?.checked_add(enabled + running)?)?;
        }
        if self.fields & CALLCHAIN != 0 {
            body.u64().and_then(|depth| body.words(depth))?;
        }
        if self.fields & RAW != 0 {
            body.u32().and_then(|size| body.take(size.into()))?;
        }
        Some(())
    }

    /// The outer `None` is for a short record.
    fn registers(&self, mut body: Bytes) -> Option<Option<Box<SampledRegisters>>> {
        let (ABI_64, Some(arch)) = (body.u64()?, self.registers_of) else { return Some(None) };
        let (general, flags) = arch.abi().perf_registers;
        let values = body.words(self.register_mask.count_ones().into())?.as_chunks().0;
        let value = |bit: u32| u64::from_le_bytes(values[(self.register_mask % (1 << bit)).count_ones() as usize]);
        Some(Some(Box::new(SampledRegisters { general: general.map(value), flags: value(flags) })))
    }

    fn branches(&self, mut body: Bytes) -> Option<Box<[(u64, u64)]>> {
        const WRONG_PATH: u64 = 1;
        let count = body.u64()?;
        body.words(u64::from(self.branch_filter & BRANCH_HW_INDEX != 0))?;
        let entries = body.words(count.checked_mul(3)?)?.as_chunks().0.as_chunks().0.iter();
        let entries = entries.map(|entry: &[_; 3]| entry.map(u64::from_le_bytes));
        Some(entries.filter(|[_, _, flags]| flags >> 24 & 3 != WRONG_PATH).map(|[from, to, _]| (from, to)).collect())
    }
}

fn mapping(record: Record, mut body: Bytes) -> Option<Happening> {
    let (start, length, offset) = (body.u64()?, body.u64()?, body.u64()?);
    let (mut build_id, mut inode) = (None, None);
    if record.kind == MMAP2 {
        let mut identity = Bytes(body.words(4)?);
        if record.misc & HAS_BUILD_ID != 0 {
            let size = identity.u32()? as u8;
            build_id = BuildId::new(identity.take(size.min(20).into())?);
        } else {
            inode = identity.u64().and_then(|_device| identity.u64());
        }
    }
    let file = Identity { path: body.path().into(), build_id, inode };
    Some(Happening::Map(Box::new(Mapping { addresses: start..start.saturating_add(length), offset, file })))
}
