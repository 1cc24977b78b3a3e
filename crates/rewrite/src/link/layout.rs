//! The addresses of everything new. They are final before a byte is written.

use super::Program;
use super::names::{self, Name};
use super::uses::FirstPageUses;
use crate::chunk::{Area, Chunk, Place};
use crate::elf::code_names::Tables;
use crate::elf::headers::Segments;
use crate::elf::loader::may_be_loader;
use crate::elf::room::{Move, PAGE_BYTES, Room, Table};
use crate::elf::sections::NewSection;
use crate::elf::{Elf, to_address};
use crate::error::{Error, Result};
use crate::survey::Survey;
use crate::unwind::sframe::{self, SimpleFrames};
use crate::unwind::{Pointer, encode};
use crate::x86_64::may_end_with_call;
use crate::{Address, SECTION_PREFIX};
use object::elf;
use std::collections::BTreeMap;
use std::ops::Range;

const CACHE_LINE: u32 = 64;

pub struct Placed {
    pub function: u32,
    pub chunk: u32,
    /// With the padding that follows it.
    pub range: Range<Address>,
}

pub struct Layout {
    pub segments: Segments,
    /// By address.
    pub placed: Vec<Placed>,
    /// The new `.eh_frame`: the old entries, the common entries, the new descriptions, an end mark.
    pub frames: Range<Address>,
    pub commons: Vec<(Option<Pointer>, Chunk, Address)>,
    /// What `dladdr` is to say of new code.
    pub names: Vec<Name>,
    pub simple_frames: Option<SimpleFrames>,
    /// What follows the dynamic symbols and their versions, with the name of its section.
    appendices: Vec<(&'static str, Range<Address>)>,
    areas: BTreeMap<Area, Range<Address>>,
    /// Where each function's chunks are in `addresses`.
    first_chunk: Vec<u32>,
    addresses: Vec<Address>,
}

struct Placer<'p> {
    program: &'p Program,
    next: u64,
    layout: Layout,
}

impl Placer<'_> {
    fn take(&mut self, size: usize, alignment: u32) -> Result<Range<Address>> {
        let start = self.next.next_multiple_of(alignment.into());
        self.next = start + size as u64;
        let end = to_address(self.next).ok_or(Error::Limit("the output would have addresses above 2 GiB"))?;
        Ok(start as Address..end)
    }

    fn place(&mut self, area: Area) -> Result<()> {
        let first = self.layout.placed.len();
        for (function, assembled) in (0..).zip(&self.program.functions) {
            for (chunk, contents) in (0..).zip(&assembled.chunks).filter(|(_, chunk)| chunk.area == area) {
                // A small function may as well not straddle two cache lines, if that wastes little.
                let to_line = self.next.wrapping_neg() as u32 % CACHE_LINE;
                let straddles = area == Area::Hot
                    && contents.alignment > 1
                    && to_line < (contents.bytes.len() as u32).min(CACHE_LINE / 2);
                // A return address must not be taken for the start of the next fragment.
                let size = contents.bytes.len() + usize::from(area.is_code() && may_end_with_call(&contents.bytes));
                let range = self.take(size, if straddles { CACHE_LINE } else { contents.alignment })?;
                if let Some(previous) = self.layout.placed[first..].last_mut() {
                    previous.range.end = range.start;
                }
                self.layout.addresses[(self.layout.first_chunk[function as usize] + chunk) as usize] = range.start;
                self.layout.placed.push(Placed { function, chunk, range });
            }
        }
        if let Some(start) = self.layout.placed.get(first).map(|placed| placed.range.start) {
            self.layout.areas.insert(area, start..self.next as Address);
        }
        Ok(())
    }

    /// Places the input's sections that grow, and those that make room for program headers.
    fn place_moved(&mut self, elf: &Elf) -> Result<()> {
        for (table, more) in Tables::of(elf, self.layout.names.len()).iter().flat_map(Tables::growth) {
            let range = self.take(table.bytes.len() + more, 8)?;
            let appendix = range.end - more as Address..range.end;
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
                let is_first = self.next == self.layout.segments.constants.start.into();
                self.next = group.place_from(self.next);
                let to = self.take(group.range.len(), 1)?.start;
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
    pub fn new(survey: &Survey, program: &Program) -> Result<Self> {
        let elf = &survey.elf;
        let room = || Room::find(elf, program.counting.is_some(), &FirstPageUses::of(survey));
        let (room, names) =
            rayon::join(room, || if survey.walks_own_symbols() { Vec::new() } else { names::find(elf, program) });
        let table_bytes = if room.table == Table::InNewSegment { room.table_bytes } else { 0 };
        let mut first_chunk = Vec::with_capacity(program.functions.len());
        let mut chunks = 0;
        for function in &program.functions {
            first_chunk.push(chunks);
            chunks += function.chunks.len() as u32;
        }
        let layout = Self {
            segments: Segments::new(elf, room)?,
            placed: Vec::with_capacity(chunks as usize),
            frames: 0..0,
            commons: Vec::new(),
            names,
            simple_frames: elf.section(sframe::SECTION).and_then(|old| SimpleFrames::new(old, &program.functions)),
            appendices: Vec::new(),
            areas: BTreeMap::new(),
            first_chunk,
            addresses: vec![0; chunks as usize],
        };
        let mut placer = Placer { program, next: layout.segments.constants.start.into(), layout };
        placer.take(table_bytes as usize, 1)?;
        placer.place_moved(elf)?;
        placer.place(Area::Exceptions)?;
        let frames_start = placer.take(survey.frames.bytes.len(), 8)?.start;
        for function in program.functions.iter().filter(|function| !function.descriptions.is_empty()) {
            if !placer.layout.commons.iter().any(|common| common.0 == function.personality) {
                let chunk = encode::common_entry(function.personality);
                let address = placer.take(chunk.bytes.len(), 1)?.start;
                placer.layout.commons.push((function.personality, chunk, address));
            }
        }
        placer.place(Area::Frames)?;
        placer.layout.frames = frames_start..placer.take(4, 1)?.end;
        let descriptions = survey.frames.described.len()
            + program.functions.iter().map(|function| function.descriptions.len()).sum::<usize>();
        placer.layout.segments.frame_index = placer.take(encode::index_bytes(descriptions), 4)?;
        if let Some(size) = placer.layout.simple_frames.as_ref().map(SimpleFrames::size) {
            placer.layout.segments.simple_frames = placer.take(size, 8)?;
        }
        let index_end = placer.next as Address;
        placer.take(0, CACHE_LINE)?;
        placer.place(Area::Tables)?;
        placer.layout.segments.constants.end =
            placer.layout.areas.get(&Area::Tables).map_or(index_end, |area| area.end);

        let code_start = placer.take(0, PAGE_BYTES)?.start;
        for area in [Area::Hot, Area::Warm, Area::Cold] {
            placer.place(area)?;
        }
        if may_be_loader(elf) {
            let end = placer.take(0, PAGE_BYTES)?.end;
            placer.layout.placed.last_mut().into_iter().for_each(|last| last.range.end = end);
        }
        placer.layout.segments.code = code_start..placer.next as Address;
        placer.layout.segments.counters =
            placer.take(program.counting.as_ref().map_or(0, |counting| counting.bytes as usize), PAGE_BYTES)?;
        Ok(placer.layout)
    }

    pub fn address(&self, function: usize, place: Place) -> Address {
        self.addresses[(self.first_chunk[function] + place.chunk) as usize] + place.offset
    }

    pub fn common(&self, personality: Option<Pointer>) -> Address {
        self.commons.iter().find(|common| common.0 == personality).map_or(0, |common| common.2)
    }

    /// The sections that cover the new segments. With `as_text`, all new code is `.text`.
    pub fn sections(&self, elf: &Elf, as_text: bool) -> Vec<NewSection<'static>> {
        let own = |suffix: &str| format!("{SECTION_PREFIX}.{suffix}");
        let area = |area, name| self.areas.get(&area).map(|range| NewSection::constants(own(name), range.clone()));
        let cold_start =
            self.areas.get(&Area::Cold).filter(|_| !as_text).map_or(self.segments.code.end, |cold| cold.start);
        let code = |name, range: Range<Address>| (!range.is_empty()).then(|| NewSection::code(name, range));
        let counters = &self.segments.counters;
        let constants = |(name, range): (&str, Range<Address>)| {
            (!range.is_empty()).then(|| NewSection::constants(own(name), range))
        };
        let fillers =
            ["before_headers", "after_headers"].into_iter().zip(self.segments.fillers(elf).into_iter().flatten());
        let simple_frames = elf.section(sframe::SECTION).filter(|_| !self.segments.simple_frames.is_empty());
        [
            simple_frames.map(|old| {
                NewSection::constants(sframe::SECTION.into(), self.segments.simple_frames.clone()).of_kind(old.kind)
            }),
            area(Area::Exceptions, "except_table"),
            Some(NewSection::constants(".eh_frame".into(), self.frames.clone())),
            Some(NewSection::constants(".eh_frame_hdr".into(), self.segments.frame_index.clone())),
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
