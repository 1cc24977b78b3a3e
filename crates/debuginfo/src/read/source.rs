//! One unit's entries.

use super::outline::Outline;
use crate::code::Span;
use crate::error::{Damage, Result};
use crate::file::Reader;
use gimli::{Dwarf, DwarfFileType, RawLocListEntry as Raw, UnitHeader, UnitOffset, UnitType};
use std::sync::{Arc, OnceLock};

pub type Entry<'a> = gimli::DebuggingInformationEntry<Reader<'a>>;
pub type Value<'a> = gimli::AttributeValue<Reader<'a>>;

pub struct Source<'a> {
    /// The number of its unit in the main file, and its place among that unit (0) and those that were split off it.
    pub id: (usize, usize),
    /// The unit whose line table numbers its files.
    pub home: Option<usize>,
    pub dwarf: Arc<Dwarf<Reader<'a>>>,
    pub unit: gimli::Unit<Reader<'a>>,
    outline: OnceLock<Result<Outline>>,
}

/// The place of a debugging information entry.
#[derive(Clone, Copy)]
pub struct Die<'a> {
    pub source: &'a Source<'a>,
    pub offset: usize,
}

impl<'a> Die<'a> {
    pub fn read(self) -> Result<Entry<'a>> {
        Ok(self.source.unit.entry(UnitOffset(self.offset))?)
    }

    /// A reader of this entry and those that follow it.
    pub fn entries(self) -> Result<gimli::EntriesRaw<'a, Reader<'a>>> {
        Ok(self.source.unit.entries_raw(Some(UnitOffset(self.offset)))?)
    }

    pub fn key(self) -> ((usize, usize), usize) {
        (self.source.id, self.offset)
    }

    pub fn at(self, offset: usize) -> Self {
        Self { offset, ..self }
    }
}

impl<'a> Source<'a> {
    pub(super) fn new(
        dwarf: Arc<Dwarf<Reader<'a>>>,
        header: UnitHeader<Reader<'a>>,
        id: (usize, usize),
        home: Option<usize>,
    ) -> Result<Self> {
        if header.address_size() != 8 {
            return Err(Damage::Other("its addresses are not of eight bytes"));
        }
        Ok(Self { id, home, unit: dwarf.unit(header)?, dwarf, outline: OnceLock::new() })
    }

    pub fn is_split(&self) -> bool {
        self.dwarf.file_type == DwarfFileType::Dwo
    }

    /// Its offset in its section.
    pub fn start(&self) -> usize {
        self.unit.header.offset().0
    }

    pub fn holds(&self, offset: usize) -> bool {
        offset.wrapping_sub(self.start()) < self.unit.header.length_including_self()
    }

    pub fn root(&'a self) -> Die<'a> {
        Die { source: self, offset: self.unit.header.root_offset().0 }
    }

    pub fn type_of(&'a self, signature: gimli::DebugTypeSignature) -> Option<Die<'a>> {
        match self.unit.header.type_() {
            UnitType::Type { type_signature, type_offset } | UnitType::SplitType { type_signature, type_offset } => {
                (type_signature == signature).then_some(Die { source: self, offset: type_offset.0 })
            }
            _ => None,
        }
    }

    pub fn outline(&self) -> Result<&Outline> {
        self.outline.get_or_init(|| Outline::new(&self.unit)).as_ref().map_err(|damage| *damage)
    }

    pub fn string(&self, value: Value<'a>) -> Option<Reader<'a>> {
        self.dwarf.attr_string(&self.unit, value).ok()
    }

    pub fn address(&self, entry: &Entry<'a>, name: gimli::DwAt) -> Option<u64> {
        self.dwarf.attr_address(&self.unit, entry.attr_value(name)?).ok()?
    }

    /// The code of an entry, in the order given.
    pub fn spans(&self, entry: &Entry<'a>) -> Result<Vec<Span>> {
        let ranges = self.dwarf.die_ranges(&self.unit, entry)?;
        Ok(ranges.map(|range| range.map(|range| range.begin..range.end)).collect::<gimli::Result<_>>()?)
    }

    /// The entries of a location list. Unlike gimli's, they include empty ones, which count at a function's entry.
    pub fn locations(&self, list: gimli::LocationListsOffset) -> Result<Vec<(Span, Reader<'a>)>> {
        let address = |index| self.dwarf.address(&self.unit, index);
        let sized = |start: u64, length| start..start.saturating_add(length);
        let (mut base, mut found) = (self.unit.low_pc, Vec::new());
        for entry in self.dwarf.raw_locations(&self.unit, list)? {
            match entry? {
                Raw::BaseAddress { addr } => base = addr,
                Raw::BaseAddressx { addr } => base = address(addr)?,
                Raw::AddressOrOffsetPair { begin, end, data } | Raw::OffsetPair { begin, end, data } => {
                    found.push((base.saturating_add(begin)..base.saturating_add(end), data.0))
                }
                Raw::StartxEndx { begin, end, data } => found.push((address(begin)?..address(end)?, data.0)),
                Raw::StartxLength { begin, length, data } => found.push((sized(address(begin)?, length), data.0)),
                Raw::StartEnd { begin, end, data } => found.push((begin..end, data.0)),
                Raw::StartLength { begin, length, data } => found.push((sized(begin, length), data.0)),
                // Debuggers take the first entry that applies, and compilers put this one last.
                Raw::DefaultLocation { data } => found.push((0..u64::MAX, data.0)),
            }
        }
        Ok(found)
    }
}
