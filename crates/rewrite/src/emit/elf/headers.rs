//! The output's program headers, and where its new segments are in the file.
//!
//! A program header describes a segment: a range of the file, and the addresses at which the loader maps it. Offset
//! and address must have the same place within a page. Headers of other kinds point at data such as `.eh_frame_hdr`.

use super::room::{FILLER_BYTES, HeaderTable, Move, Room, kept};
use hotcold_binary::elf::loader::may_be_loader;
use hotcold_binary::elf::{Elf, LE, ProgramHeader};
use hotcold_binary::{Error, Result};
use hotcold_ids::{AddressRange, InputAddr, OutputAddr};
use object::elf::{self, ProgramFlags, ProgramType};
use object::{U32, U64};
use std::ops::Range;

pub const TOO_HIGH: Error = Error::Limit("the output would have addresses above 2 GiB");

/// The addresses of what is added or moved.
#[derive(Default)]
pub struct Segments {
    pub room: Room,
    pub moves: Vec<Move>,
    /// The hash tables that get longer: the old address, and by how much.
    pub grown: Vec<(InputAddr, usize)>,
    pub constants: Range<OutputAddr>,
    pub code: Range<OutputAddr>,
    pub counters: Range<OutputAddr>,
    pub eh_frame_hdr: Range<OutputAddr>,
    /// The new `.sframe`, if there is one.
    pub sframe: Range<OutputAddr>,
    /// A loader's `.bss`, which the file now holds.
    pub stored_zeros: Range<InputAddr>,
    /// The address of the file's start.
    base: OutputAddr,
    /// Where the constants are in the file. The code follows as it does in memory.
    offset: usize,
    page_bytes: u32,
}

/// How much of the input's start the output keeps. A payload is found by its old offset or from
/// the file's end, so it stays in both places.
pub fn kept_bytes(elf: &Elf) -> usize {
    if elf.payload().is_empty() { elf.loaded_end() } else { elf.data.len() }
}

impl Segments {
    /// Decides where the new segments begin, and leaves them empty.
    pub fn new(elf: &Elf, room: Room) -> Result<Self> {
        let page_bytes = elf.abi().page_bytes;
        let base = elf.loads.first().map(|load| load.addresses.start.saturating_sub(load.offset as u32));
        let base = base.unwrap_or_default().kept().align_down(page_bytes);
        let mut this = Self { base, page_bytes, moves: room.slid.clone(), room, ..Self::default() };
        let mut file_end = kept_bytes(elf);
        if let Some(last) =
            elf.loads.last().filter(|last| last.bytes.len() < last.addresses.size() && may_be_loader(elf))
        {
            if last.offset + last.bytes.len() != file_end {
                return Err(Error::Refused(
                    "it may be a loader, and other bytes follow its data, where its .bss must go",
                ));
            }
            this.stored_zeros = last.addresses.start + last.bytes.len() as u32..last.addresses.end;
            file_end += this.stored_zeros.size();
        }
        let page = u64::from(page_bytes);
        let mut start = u64::from(elf.memory_end()).next_multiple_of(page);
        this.offset = file_end.next_multiple_of(page_bytes as usize);
        if this.room.table == HeaderTable::InNewSegment {
            // GNU strip packs the table right behind the old data, so it has that place within a page.
            start = start.max(u64::from(this.base) + this.offset as u64) + (file_end as u64) % page;
            this.offset = (start - u64::from(this.base)) as usize;
        }
        let start = OutputAddr::checked(start).ok_or(TOO_HIGH)?;
        this.constants = start..start;
        Ok(this)
    }

    /// Lets the new constants begin a little later.
    pub fn skip_to(&mut self, start: OutputAddr) {
        self.offset = self.offset_of(start);
        self.constants = start..start;
    }

    /// For an address in the new segments or in the first page.
    pub fn offset_of(&self, address: OutputAddr) -> usize {
        match address.distance_after(self.constants.start) {
            Some(distance) => self.offset + distance as usize,
            None => (address - self.base) as usize,
        }
    }

    pub fn table(&self, elf: &Elf) -> Range<OutputAddr> {
        let start = match self.room.table {
            HeaderTable::InPlace => self.base + elf.header.e_phoff.get(LE) as u32,
            HeaderTable::Behind(address) => address.align_up(8),
            HeaderTable::InNewSegment => self.constants.start,
        };
        start..start + self.room.table_bytes
    }

    /// GNU `strip` finds the bounds of a segment by its sections, so a table between two has one on each side.
    pub fn fillers(&self, elf: &Elf) -> Option<[Range<OutputAddr>; 2]> {
        let (HeaderTable::Behind(start), table) = (self.room.table, self.table(elf)) else { return None };
        Some([start..table.start, table.end..table.end + FILLER_BYTES])
    }

    /// Where an address of the input is in the output, if its section moved.
    pub fn displacement_of(&self, address: u64) -> Option<OutputAddr> {
        let address = InputAddr::checked(address)?;
        let moved = self.moves.iter().find(|moved| moved.from.contains(&address))?;
        Some(moved.to + (address - moved.from.start))
    }

    fn header(&self, kind: ProgramType, flags: u32, range: Range<OutputAddr>, alignment: u32) -> ProgramHeader {
        let number = |value: u32| U64::new(LE, u64::from(value));
        let in_file = range.start < self.code.end;
        ProgramHeader {
            p_type: U32::new(LE, kind),
            p_flags: U32::new(LE, ProgramFlags(flags)),
            p_offset: U64::new(LE, self.offset_of(range.start) as u64),
            p_vaddr: number(range.start.get()),
            p_paddr: number(range.start.get()),
            p_filesz: number(if in_file { range.end - range.start } else { 0 }),
            p_memsz: number(range.end - range.start),
            p_align: number(alignment),
        }
    }

    /// An old header for other addresses.
    fn covering(&self, old: &ProgramHeader, range: Range<OutputAddr>) -> ProgramHeader {
        ProgramHeader { p_align: old.p_align, ..self.header(old.p_type.get(LE), old.p_flags.get(LE).0, range, 0) }
    }

    /// The first segment reaches to the end of what was put into its page, and is cut before a table in its middle.
    fn first_segment(&self, elf: &Elf, old: &ProgramHeader) -> Vec<ProgramHeader> {
        let (table, range) = (self.table(elf), kept(&elf.loads[0].addresses));
        let ends = self.room.slid.iter().map(|moved| moved.to + moved.from.size() as u32);
        match self.room.table {
            HeaderTable::Behind(_) => vec![
                self.covering(old, range.start..table.start),
                self.covering(old, table.start..range.end.max(table.end + FILLER_BYTES)),
            ],
            HeaderTable::InPlace => match ends.fold(table.end, OutputAddr::max) {
                end if end > range.end => vec![self.covering(old, range.start..end)],
                _ => vec![*old],
            },
            HeaderTable::InNewSegment => vec![*old],
        }
    }

    fn new_segments(&self) -> impl Iterator<Item = ProgramHeader> {
        let (read, write, execute) = (elf::PF_R.0, elf::PF_W.0, elf::PF_X.0);
        let code_start = if self.room.separate_code { self.code.start } else { self.constants.start };
        let loads = [
            (read, self.constants.start..self.constants.end.min(code_start)),
            (read | execute, code_start..self.code.end),
            (read | write, self.counters.clone()),
        ];
        let loads = loads.into_iter().filter(|load| !load.1.is_empty());
        loads.map(|(flags, range)| self.header(elf::PT_LOAD, flags, range, self.page_bytes))
    }

    /// The output's program headers. Those of the input keep their order.
    pub fn program_headers(&self, elf: &Elf) -> Vec<ProgramHeader> {
        let (mut headers, mut loads) = (Vec::new(), 0);
        let first_notes = elf.segment(elf::PT_NOTE).filter(|_| self.room.spared.first_notes);
        for old in elf.segments {
            match old.p_type.get(LE) {
                elf::PT_LOAD => {
                    loads += 1;
                    headers.extend(if loads == 1 { self.first_segment(elf, old) } else { vec![*old] });
                    if loads == elf.loads.len() {
                        if let Some(last) = headers.last_mut().filter(|_| !self.stored_zeros.is_empty()) {
                            last.p_filesz = last.p_memsz;
                        }
                        headers.extend(self.new_segments());
                    }
                }
                elf::PT_PHDR if self.room.spared.table => {}
                elf::PT_NOTE if let Some(first) = first_notes => {
                    let start = first.p_vaddr.get(LE);
                    let start = self.displacement_of(start).unwrap_or(OutputAddr::new(start as u32));
                    let size = (old.p_vaddr.get(LE) - first.p_vaddr.get(LE)).saturating_add(old.p_memsz.get(LE));
                    let both = self.covering(old, start..start.saturating_add(size as u32));
                    headers.extend((!std::ptr::eq(first, old)).then_some(both));
                }
                elf::PT_GNU_EH_FRAME => headers.push(self.covering(old, self.eh_frame_hdr.clone())),
                elf::PT_GNU_SFRAME if !self.sframe.is_empty() => headers.push(self.covering(old, self.sframe.clone())),
                elf::PT_INTERP | elf::PT_NOTE | elf::PT_GNU_PROPERTY => {
                    let moved = self.displacement_of(old.p_vaddr.get(LE));
                    let size = old.p_memsz.get(LE) as u32;
                    headers.push(moved.map_or(*old, |start| self.covering(old, start..start.saturating_add(size))));
                }
                _ => headers.push(*old),
            }
        }
        if elf.segment(elf::PT_GNU_EH_FRAME).is_none() {
            headers.push(self.header(elf::PT_GNU_EH_FRAME, elf::PF_R.0, self.eh_frame_hdr.clone(), 4));
        }
        let table = self.table(elf).start..self.table(elf).start + size_of_val(&headers[..]) as u32;
        for header in headers.iter_mut().filter(|header| header.p_type.get(LE) == elf::PT_PHDR) {
            *header = self.covering(header, table.clone());
        }
        headers
    }
}
