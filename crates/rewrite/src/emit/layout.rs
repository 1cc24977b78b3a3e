//! The addresses of everything new. They are final before a byte is written.
//!
//! The new segments follow all of the input's memory, in this order:
//!
//! ```text
//! constants: moved sections | LSDAs | .eh_frame | .eh_frame_hdr | .sframe | jump tables
//! code:      hot | warm | cold
//! counters
//! ```

use super::chunk::{Area, Chunk, ChunkId, Place};
use super::elf::code_names::Tables;
use super::elf::headers::{Segments, TOO_HIGH};
use super::elf::room::{HeaderTable, Move, Room};
use super::elf::sections::NewSection;
use super::names::{self, Name};
use super::program::{Counting, UnitId, Units};
use super::unwind::eh_frame::{eh_frame_hdr_bytes, encode_cie};
use super::unwind::sframe::{self, Sframe};
use super::uses::FirstPageUses;
use hotcold_binary::elf::loader::may_be_loader;
use hotcold_binary::elf::{Elf, SECTION_PREFIX};
use hotcold_binary::unwind::Pointer;
use hotcold_binary::{Binary, Result};
use hotcold_ids::{AddressRange, OutputAddr, Table};
use hotcold_isa::Arch;
use object::elf;
use std::collections::BTreeMap;
use std::ops::Range;

const CACHE_LINE: u32 = 64;

pub struct Placed {
    pub unit: UnitId,
    pub chunk: ChunkId,
    /// With the padding that follows it.
    pub range: Range<OutputAddr>,
}

/// The CIE that the new FDEs with one personality routine share.
pub struct Cie {
    personality: Option<Pointer>,
    pub first_user: UnitId,
    pub chunk: Chunk,
    pub address: OutputAddr,
}

pub struct Layout {
    pub segments: Segments,
    /// By address.
    pub placed: Vec<Placed>,
    /// The new `.eh_frame`: the old entries, the new CIEs, the new FDEs, and an end mark.
    pub eh_frame: Range<OutputAddr>,
    pub cies: Vec<Cie>,
    /// What `dladdr` is to say of new code.
    pub names: Vec<Name>,
    pub sframe: Option<Sframe>,
    /// What follows the dynamic symbols and their versions, with the name of its section.
    appendices: Vec<(&'static str, Range<OutputAddr>)>,
    areas: BTreeMap<Area, Range<OutputAddr>>,
    /// Where each unit's chunks are in `addresses`.
    first_chunk: Table<UnitId, u32>,
    addresses: Vec<OutputAddr>,
}

struct Placer<'p> {
    arch: Arch,
    units: &'p Units<'p>,
    /// The first free address.
    next: OutputAddr,
    layout: Layout,
}

impl Placer<'_> {
    fn take(&mut self, size: usize, alignment: u32) -> Result<Range<OutputAddr>> {
        let start = self.next.align_up(alignment);
        let Some(end) = OutputAddr::checked(u64::from(start) + size as u64) else { return Err(TOO_HIGH) };
        self.next = end;
        Ok(start..end)
    }

    fn place(&mut self, area: Area) -> Result<()> {
        let first = self.layout.placed.len();
        for (unit, assembled) in self.units.iter_enumerated() {
            for (id, chunk) in assembled.chunks.iter_enumerated().filter(|(_, chunk)| chunk.area == area) {
                let bytes = &chunk.contents.bytes;
                // A small function may as well not straddle two cache lines, if that wastes little.
                let to_line = self.next.align_up(CACHE_LINE) - self.next;
                let straddles =
                    area == Area::Hot && chunk.alignment > 1 && to_line < (bytes.len() as u32).min(CACHE_LINE / 2);
                // A return address must not be taken for the start of the next fragment.
                let size = bytes.len() + usize::from(area.is_code() && self.arch.may_end_with_call(bytes));
                let range = self.take(size, if straddles { CACHE_LINE } else { chunk.alignment })?;
                if let Some(previous) = self.layout.placed[first..].last_mut() {
                    previous.range.end = range.start;
                }
                self.layout.addresses[(self.layout.first_chunk[unit] + id.number()) as usize] = range.start;
                self.layout.placed.push(Placed { unit, chunk: id, range });
            }
        }
        if let Some(start) = self.layout.placed.get(first).map(|placed| placed.range.start) {
            self.layout.areas.insert(area, start..self.next);
        }
        Ok(())
    }

    fn place_unwind_data(&mut self, binary: &Binary) -> Result<()> {
        self.place(Area::Lsdas)?;
        let start = self.take(binary.eh_frame.bytes.len(), 8)?.start;
        for (unit, assembled) in self.units.iter_enumerated().filter(|(_, assembled)| !assembled.fdes.is_empty()) {
            let personality = assembled.personality;
            if self.layout.cie(personality).is_none() {
                let chunk = encode_cie(&self.arch.abi().unwinding, personality);
                let address = self.take(chunk.contents.bytes.len(), 1)?.start;
                self.layout.cies.push(Cie { personality, first_user: unit, chunk, address });
            }
        }
        self.place(Area::Fdes)?;
        self.layout.eh_frame = start..self.take(4, 1)?.end;
        let new_fdes: usize = self.units.iter().map(|assembled| assembled.fdes.len()).sum();
        self.layout.segments.eh_frame_hdr = self.take(eh_frame_hdr_bytes(binary.eh_frame.fdes.len() + new_fdes), 4)?;
        if let Some(size) = self.layout.sframe.as_ref().map(Sframe::size) {
            self.layout.segments.sframe = self.take(size, 8)?;
        }
        Ok(())
    }

    /// Places the input's sections that grow, and those that make room for program headers.
    fn place_moved(&mut self, elf: &Elf) -> Result<()> {
        for (table, more) in Tables::of(elf, self.layout.names.len()).iter().flat_map(Tables::growth) {
            let range = self.take(table.bytes.len() + more, 8)?;
            let appendix = range.end - more as u32..range.end;
            match table.kind {
                elf::SHT_DYNSYM => self.layout.appendices.push(("dynsym", appendix)),
                elf::SHT_GNU_VERSYM => self.layout.appendices.push(("version", appendix)),
                _ => self.layout.segments.grown.push((table.address, more)),
            }
            self.layout.segments.moves.push(Move { from: table.range(), to: range.start });
        }
        for group in self.layout.segments.room.evicted.clone() {
            if self.layout.segments.displacement_of(group.range.start.into()).is_none() {
                // GNU strip would begin the segment with its first section too.
                let is_first = self.next == self.layout.segments.constants.start;
                self.next = group.place_from(self.next);
                let to = self.take(group.range.size(), 1)?.start;
                if is_first {
                    self.layout.segments.skip_to(to);
                }
                self.layout.segments.moves.push(Move { from: group.range, to });
            }
        }
        Ok(())
    }
}

impl Layout {
    pub fn new(binary: &Binary, units: &Units, counting: Option<&Counting>) -> Result<Self> {
        let (elf, page_bytes) = (&binary.elf, binary.elf.abi().page_bytes);
        let room = || Room::find(elf, counting.is_some(), &FirstPageUses::of(binary));
        let (room, names) =
            rayon::join(room, || if binary.walks_own_symbols() { Vec::new() } else { names::find(elf, units) });
        let table_bytes = if room.table == HeaderTable::InNewSegment { room.table_bytes } else { 0 };
        let mut first_chunk = Table::with_capacity(units.len());
        let mut chunks = 0;
        for assembled in units {
            first_chunk.push(chunks);
            chunks += assembled.chunks.len() as u32;
        }
        let layout = Self {
            segments: Segments::new(elf, room)?,
            placed: Vec::with_capacity(chunks as usize),
            eh_frame: Range::default(),
            cies: Vec::new(),
            names,
            sframe: elf.section(sframe::SECTION).and_then(|old| Sframe::new(&elf.abi().unwinding, old, units)),
            appendices: Vec::new(),
            areas: BTreeMap::new(),
            first_chunk,
            addresses: vec![OutputAddr::ZERO; chunks as usize],
        };
        let mut placer = Placer { arch: elf.arch, units, next: layout.segments.constants.start, layout };
        placer.take(table_bytes as usize, 1)?;
        placer.place_moved(elf)?;
        placer.place_unwind_data(binary)?;
        let unwind_end = placer.next;
        placer.take(0, CACHE_LINE)?;
        placer.place(Area::Tables)?;
        placer.layout.segments.constants.end =
            placer.layout.areas.get(&Area::Tables).map_or(unwind_end, |area| area.end);

        let code_start = placer.take(0, page_bytes)?.start;
        for area in [Area::Hot, Area::Warm, Area::Cold] {
            placer.place(area)?;
        }
        if may_be_loader(elf) {
            let end = placer.take(0, page_bytes)?.end;
            placer.layout.placed.last_mut().into_iter().for_each(|last| last.range.end = end);
        }
        placer.layout.segments.code = code_start..placer.next;
        placer.layout.segments.counters =
            placer.take(counting.map_or(0, |counting| counting.bytes as usize), page_bytes)?;
        Ok(placer.layout)
    }

    pub fn chunk_address(&self, unit: UnitId, chunk: ChunkId) -> OutputAddr {
        self.addresses[(self.first_chunk[unit] + chunk.number()) as usize]
    }

    /// The address of a unit's main fragment.
    pub fn start(&self, unit: UnitId) -> OutputAddr {
        self.addresses[self.first_chunk[unit] as usize]
    }

    pub fn address(&self, unit: UnitId, place: Place) -> OutputAddr {
        self.chunk_address(unit, place.chunk) + place.offset
    }

    /// `None` if no new FDE has this personality routine.
    pub fn cie(&self, personality: Option<Pointer>) -> Option<OutputAddr> {
        self.cies.iter().find(|cie| cie.personality == personality).map(|cie| cie.address)
    }

    /// The sections that cover the new segments. With `as_text`, all new code is `.text`.
    pub fn sections(&self, elf: &Elf, as_text: bool) -> Vec<NewSection<'static>> {
        let own = |suffix: &str| format!("{SECTION_PREFIX}.{suffix}");
        let area = |area, name| self.areas.get(&area).map(|range| NewSection::constants(own(name), range.clone()));
        let cold_start =
            self.areas.get(&Area::Cold).filter(|_| !as_text).map_or(self.segments.code.end, |cold| cold.start);
        let code = |name, range: Range<OutputAddr>| (!range.is_empty()).then(|| NewSection::code(name, range));
        let counters = &self.segments.counters;
        let constants = |(name, range): (&str, Range<OutputAddr>)| {
            (!range.is_empty()).then(|| NewSection::constants(own(name), range))
        };
        let fillers =
            ["before_headers", "after_headers"].into_iter().zip(self.segments.fillers(elf).into_iter().flatten());
        let sframe = elf.section(sframe::SECTION).filter(|_| !self.segments.sframe.is_empty());
        [
            sframe.map(|old| {
                NewSection::constants(sframe::SECTION.into(), self.segments.sframe.clone()).of_kind(old.kind)
            }),
            area(Area::Lsdas, "except_table"),
            Some(NewSection::constants(".eh_frame".into(), self.eh_frame.clone())),
            Some(NewSection::constants(".eh_frame_hdr".into(), self.segments.eh_frame_hdr.clone())),
            area(Area::Tables, "rodata"),
            code(if as_text { ".text".into() } else { own("text") }, self.segments.code.start..cold_start),
            code(own("text.cold"), cold_start..self.segments.code.end),
            (!counters.is_empty()).then(|| NewSection::zeros(own("counters"), counters.clone())),
        ]
        .into_iter()
        .chain(fillers.chain(self.appendices.iter().cloned()).map(constants))
        .flatten()
        .collect()
    }
}
