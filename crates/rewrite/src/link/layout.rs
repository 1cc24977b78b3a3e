//! The addresses of everything new. They are final before a byte is written.

use super::Program;
use crate::chunk::{Area, Chunk, Place};
use crate::elf::to_address;
use crate::elf::write::{NewSection, PAGE_BYTES, Room, Segments};
use crate::error::{Error, Result};
use crate::survey::Survey;
use crate::unwind::{Pointer, encode};
use crate::{Address, SECTION_PREFIX};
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
                let range = self.take(contents.bytes.len(), if straddles { CACHE_LINE } else { contents.alignment })?;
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
}

impl Layout {
    pub fn new(survey: &Survey, program: &Program) -> Result<Self> {
        let elf = &survey.elf;
        let is_mentioned = |range: Range<Address>| survey.next_data_start(range.start - 1) < range.end;
        let room = Room::find(elf, program.counting.is_some(), is_mentioned);
        let mut first_chunk = Vec::with_capacity(program.functions.len());
        let mut chunks = 0;
        for function in &program.functions {
            first_chunk.push(chunks);
            chunks += function.chunks.len() as u32;
        }
        let layout = Self {
            segments: Segments::default(),
            placed: Vec::with_capacity(chunks as usize),
            frames: 0..0,
            commons: Vec::new(),
            areas: BTreeMap::new(),
            first_chunk,
            addresses: vec![0; chunks as usize],
        };
        let mut placer = Placer { program, next: room.first_address(elf), layout };
        let start = placer.take(room.new_table_bytes, PAGE_BYTES)?.start;
        // They keep their place within a page, and so their alignment.
        placer.take((room.displaced.start % PAGE_BYTES) as usize * usize::from(!room.displaced.is_empty()), 1)?;
        let displaced_to = placer.take(room.displaced.len(), 1)?.start;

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
        let frame_index = placer.take(encode::index_bytes(descriptions), 4)?;
        placer.take(0, CACHE_LINE)?;
        placer.place(Area::Tables)?;

        let constants = start..placer.next as Address;
        let code_start = placer.take(0, PAGE_BYTES)?.start;
        for area in [Area::Hot, Area::Warm, Area::Cold] {
            placer.place(area)?;
        }
        let code = code_start..placer.next as Address;
        let offset = room.first_offset(elf, start);
        let counters =
            placer.take(program.counting.as_ref().map_or(0, |counting| counting.bytes as usize), PAGE_BYTES)?;
        placer.layout.segments = Segments { room, displaced_to, constants, code, counters, frame_index, offset };
        Ok(placer.layout)
    }

    pub fn address(&self, function: usize, place: Place) -> Address {
        self.addresses[(self.first_chunk[function] + place.chunk) as usize] + place.offset
    }

    pub fn common(&self, personality: Option<Pointer>) -> Address {
        self.commons.iter().find(|common| common.0 == personality).map_or(0, |common| common.2)
    }

    /// The sections that cover the new segments, by address. With `as_text`, all new code is `.text`.
    pub fn sections(&self, as_text: bool) -> Vec<NewSection<'static>> {
        let own = |suffix: &str| format!("{SECTION_PREFIX}.{suffix}");
        let area = |area, name| self.areas.get(&area).map(|range| NewSection::constants(own(name), range.clone()));
        let cold_start =
            self.areas.get(&Area::Cold).filter(|_| !as_text).map_or(self.segments.code.end, |cold| cold.start);
        let code = |name, range: Range<Address>| (!range.is_empty()).then(|| NewSection::code(name, range));
        let counters = &self.segments.counters;
        [
            area(Area::Exceptions, "except_table"),
            Some(NewSection::constants(".eh_frame".into(), self.frames.clone())),
            Some(NewSection::constants(".eh_frame_hdr".into(), self.segments.frame_index.clone())),
            area(Area::Tables, "rodata"),
            code(if as_text { ".text".into() } else { own("text") }, self.segments.code.start..cold_start),
            code(own("text.cold"), cold_start..self.segments.code.end),
            (!counters.is_empty()).then(|| NewSection::zeros(own("counters"), counters.clone())),
        ]
        .into_iter()
        .flatten()
        .collect()
    }
}
