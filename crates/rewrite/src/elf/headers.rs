//! The output's program headers.
//!
//! They stay where they are, since GNU `strip` and programs that read their own headers expect
//! them there. Room for more is made by moving what follows them into a new segment.
//! Only where nothing can move, as in files that other rewriters made, do they move themselves.

use super::write::kept_bytes;
use super::{Elf, LE, ProgramHeader, Section};
use crate::Address;
use object::elf::{self, ProgramFlags, ProgramType};
use object::{U32, U64};
use std::ops::Range;

pub const PAGE_BYTES: u32 = 4096;
const HEADER_BYTES: usize = size_of::<ProgramHeader>();

/// How the new program headers are accommodated.
#[derive(Default)]
pub struct Room {
    /// The sections here move. Only headers and the dynamic section refer to them.
    pub displaced: Range<Address>,
    /// Whether new constants get a segment that is not executable.
    pub separate_code: bool,
    /// If the headers move, the bytes that they need at the start of the new constants.
    pub new_table_bytes: usize,
    /// The headers of notes that give up their slots.
    dropped: Vec<usize>,
}

fn can_move(section: &Section) -> bool {
    let for_loader = matches!(
        section.kind,
        elf::SHT_NOTE
            | elf::SHT_HASH
            | elf::SHT_GNU_HASH
            | elf::SHT_DYNSYM
            | elf::SHT_STRTAB
            | elf::SHT_GNU_VERSYM
            | elf::SHT_GNU_VERNEED
            | elf::SHT_GNU_VERDEF
    );
    for_loader || section.name == b".interp"
}

fn image_base(elf: &Elf) -> Address {
    elf.loads.first().map_or(0, |load| load.addresses.start.saturating_sub(load.offset as Address) & !(PAGE_BYTES - 1))
}

impl Room {
    pub fn find(elf: &Elf, counting: bool, is_mentioned: impl Fn(Range<Address>) -> bool) -> Self {
        let essential = 1 + usize::from(counting) + usize::from(elf.segment(elf::PT_GNU_EH_FRAME).is_none());
        let new_table_bytes = (elf.segments.len() + essential + 1) * HEADER_BYTES;
        Self::in_place(elf, essential, is_mentioned).unwrap_or(Self {
            separate_code: true,
            new_table_bytes,
            ..Self::default()
        })
    }

    /// The lowest address for the new segments.
    pub fn first_address(&self, elf: &Elf) -> u64 {
        let after_file = (self.new_table_bytes > 0).then(|| u64::from(image_base(elf)) + kept_bytes(elf) as u64);
        after_file.unwrap_or(0).max(elf.memory_end().into())
    }

    /// Where in the file the new segments begin. Older kernels, and programs, find moved headers by
    /// adding their offset to the address of the file's start.
    pub fn first_offset(&self, elf: &Elf, address: Address) -> usize {
        if self.new_table_bytes > 0 {
            (address - image_base(elf)) as usize
        } else {
            kept_bytes(elf).next_multiple_of(PAGE_BYTES as usize)
        }
    }

    fn in_place(elf: &Elf, essential: usize, is_mentioned: impl Fn(Range<Address>) -> bool) -> Option<Self> {
        let table_offset = elf.header.e_phoff.get(LE) as usize;
        let table_end = table_offset + size_of_val(elf.segments);
        let load =
            elf.loads.iter().find(|load| load.offset <= table_offset && table_end <= load.offset + load.bytes.len())?;
        let address_of = |offset: usize| load.addresses.start + (offset - load.offset) as Address;
        let offset_of = |section: &Section| section.header.sh_offset.get(LE) as usize;
        let mut following: Vec<&Section> = elf.sections.iter().filter(|section| !section.bytes.is_empty()).collect();
        following.sort_by_key(|section| offset_of(section));
        following.retain(|section| offset_of(section) + section.bytes.len() > table_offset);
        let is_clear = following.first().is_none_or(|first| offset_of(first) >= table_end);
        (is_clear && elf.header.e_shoff.get(LE) as usize >= table_end).then_some(())?;
        let movable = following
            .iter()
            .take_while(|s| {
                can_move(s) && load.addresses.contains(&s.address) && s.is_loaded() && !is_mentioned(s.range())
            })
            .count();
        let limit =
            following.get(movable).map_or(usize::MAX, |fixed| offset_of(fixed)).min(load.offset + load.bytes.len());
        let spare = (limit - table_end) / HEADER_BYTES;

        // A note of properties has a second header. The build id's is the one that tools need most.
        let mut notes: Vec<usize> =
            (0..elf.segments.len()).filter(|&index| elf.segments[index].p_type.get(LE) == elf::PT_NOTE).collect();
        let property = elf.segment(elf::PT_GNU_PROPERTY).map(|property| property.p_offset.get(LE));
        let duplicates = |index: &usize| Some(elf.segments[*index].p_offset.get(LE)) == property;
        notes.sort_by_key(|index| !duplicates(index));
        let separate_code = spare + notes.iter().filter(|index| duplicates(index)).count() > essential;
        let needed = essential + usize::from(separate_code);
        let dropped = notes.get(..needed.saturating_sub(spare))?.to_vec();

        let start = address_of(table_end);
        let mut end = start + ((needed - dropped.len()) * HEADER_BYTES) as Address;
        let mut displaced = 0..0;
        for section in &following[..movable] {
            if section.address < end {
                displaced = if displaced.is_empty() { section.address } else { displaced.start }..section.range().end;
                // One header may cover several notes.
                let covering = elf
                    .segments
                    .iter()
                    .filter(|s| s.p_type.get(LE) == elf::PT_NOTE && s.p_vaddr.get(LE) == section.address.into());
                end = covering
                    .fold(end, |end, note| end.max(section.address.saturating_add(note.p_filesz.get(LE) as Address)));
            }
        }
        Some(Self { displaced, separate_code, new_table_bytes: 0, dropped })
    }
}

/// The addresses of what is added.
#[derive(Default)]
pub struct Segments {
    pub room: Room,
    pub displaced_to: Address,
    pub constants: Range<Address>,
    pub code: Range<Address>,
    pub counters: Range<Address>,
    pub frame_index: Range<Address>,
    /// Where the constants are in the file. The code follows as it does in memory.
    pub offset: usize,
}

impl Segments {
    pub fn offset_of(&self, address: Address) -> usize {
        self.offset + (address - self.constants.start) as usize
    }

    pub fn table_offset(&self, elf: &Elf) -> u64 {
        if self.room.new_table_bytes > 0 { self.offset as u64 } else { elf.header.e_phoff.get(LE) }
    }

    /// Where an address of the input is in the output, if its section moved.
    pub fn displacement_of(&self, address: u64) -> Option<Address> {
        let address = super::to_address(address).filter(|address| self.room.displaced.contains(address))?;
        Some(address - self.room.displaced.start + self.displaced_to)
    }

    fn header(&self, kind: ProgramType, flags: u32, range: Range<Address>, alignment: u32) -> ProgramHeader {
        let number = |value: u32| U64::new(LE, u64::from(value));
        let in_file = range.start < self.code.end;
        ProgramHeader {
            p_type: U32::new(LE, kind),
            p_flags: U32::new(LE, ProgramFlags(flags)),
            p_offset: U64::new(LE, if in_file { self.offset_of(range.start) as u64 } else { 0 }),
            p_vaddr: number(range.start),
            p_paddr: number(range.start),
            p_filesz: number(if in_file { range.end - range.start } else { 0 }),
            p_memsz: number(range.end - range.start),
            p_align: number(alignment),
        }
    }

    pub fn program_headers(&self, elf: &Elf) -> Vec<ProgramHeader> {
        let (read, write, execute) = (elf::PF_R.0, elf::PF_W.0, elf::PF_X.0);
        let frame_index = self.header(elf::PT_GNU_EH_FRAME, read, self.frame_index.clone(), 4);
        let kept = elf.segments.iter().enumerate().filter(|(index, _)| !self.room.dropped.contains(index));
        let mut headers: Vec<ProgramHeader> =
            kept.map(|(_, &header)| header).filter(|header| header.p_type.get(LE) != elf::PT_GNU_EH_FRAME).collect();
        for header in headers.iter_mut().filter(|header| header.p_type.get(LE) != elf::PT_LOAD) {
            if let Some(address) = self.displacement_of(header.p_vaddr.get(LE)) {
                header.p_vaddr.set(LE, address.into());
                header.p_paddr.set(LE, address.into());
                header.p_offset.set(LE, self.offset_of(address) as u64);
            }
        }
        let code_start = if self.room.separate_code { self.code.start } else { self.constants.start };
        let loads = [
            (read, self.constants.start..self.constants.end.min(code_start)),
            (read | execute, code_start..self.code.end),
            (read | write, self.counters.clone()),
        ];
        let loads = loads
            .into_iter()
            .filter(|load| !load.1.is_empty())
            .map(|(flags, range)| self.header(elf::PT_LOAD, flags, range, PAGE_BYTES));
        let after_loads =
            headers.iter().rposition(|header| header.p_type.get(LE) == elf::PT_LOAD).map_or(0, |last| last + 1);
        headers.splice(after_loads..after_loads, loads);
        headers.push(frame_index);
        let size = size_of_val(&headers[..]) as u64;
        for header in headers.iter_mut().filter(|header| header.p_type.get(LE) == elf::PT_PHDR) {
            if self.room.new_table_bytes > 0 {
                *header = self.header(elf::PT_PHDR, read, self.constants.clone(), 8);
            }
            header.p_filesz.set(LE, size);
            header.p_memsz.set(LE, size);
        }
        headers
    }
}
