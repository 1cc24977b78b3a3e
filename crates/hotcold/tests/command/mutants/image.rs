//! Reads an output by address, with no help from the checker.

use iced_x86::{Decoder, Instruction, Register};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{LittleEndian, Object, ObjectSection};
use std::ops::Range;

pub const LE: LittleEndian = LittleEndian;
pub const ENTRANCE: u64 = 2;
pub const DISPATCH: u64 = 4;
pub const ROUTINE: u64 = 5;
pub const CHECKSUM: u64 = 8;

pub struct Image<'a> {
    pub bytes: &'a [u8],
    pub file: ElfFile64<'a, LittleEndian>,
    /// Each segment's address, and its place in the file.
    pub loads: Vec<(u64, Range<usize>)>,
    /// The offset of the first segment that the original lacks.
    pub new_start: usize,
}

/// The copy of a jump table.
pub struct Table {
    pub load: Instruction,
    pub entries: Range<u64>,
    anchor: u64,
}

impl<'a> Image<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let file = ElfFile64::parse(bytes).unwrap();
        let headers = file.elf_program_headers().iter().filter(|header| header.p_type(LE) == object::elf::PT_LOAD);
        let place = |(start, size): (u64, u64)| start as usize..(start + size) as usize;
        let loads: Vec<_> = headers.map(|load| (load.p_vaddr(LE), place(load.file_range(LE)))).collect();
        let frames = file.section_by_name(".eh_frame").unwrap().address();
        let new_start = loads.iter().rfind(|load| load.0 <= frames).unwrap().1.start;
        Self { bytes, file, loads, new_start }
    }

    pub fn section_name(&self, offset: usize) -> &'a str {
        let holds = |(start, size): (u64, u64)| (start..start + size).contains(&(offset as u64));
        self.file.sections().find(|it| it.file_range().is_some_and(holds)).map_or("", |it| it.name().unwrap())
    }

    /// A section's addresses.
    pub fn extent(&self, name: &str) -> Range<u64> {
        self.file.section_by_name(name).map_or(0..0, |section| section.address()..section.address() + section.size())
    }

    pub fn is_new_code(&self, address: u64) -> bool {
        let start = self.extent(".hotcold.text").start;
        address >= start && !self.at(address).is_empty()
    }

    pub fn address_of(&self, offset: usize) -> u64 {
        self.loads
            .iter()
            .find(|load| load.1.contains(&offset))
            .map(|load| load.0 + (offset - load.1.start) as u64)
            .unwrap()
    }

    /// From `address` to the end of its segment.
    pub fn at(&self, address: u64) -> &'a [u8] {
        let rest = |(start, place): &(u64, Range<usize>)| {
            self.bytes[place.clone()].get(address.checked_sub(*start)? as usize..)
        };
        self.loads.iter().filter_map(rest).find(|rest| !rest.is_empty()).unwrap_or_default()
    }

    pub fn offset_of(&self, address: u64) -> usize {
        self.at(address).as_ptr().addr() - self.bytes.as_ptr().addr()
    }

    pub fn signed(&self, address: u64) -> i64 {
        self.at(address).first_chunk().map_or(0, |&bytes| i32::from_le_bytes(bytes).into())
    }

    pub fn decode(&self, address: u64) -> Instruction {
        Decoder::with_ip(64, self.at(address), address, 0).decode()
    }

    /// The manifest's records of one kind.
    pub fn records(&self, kind: u64) -> Vec<[u64; 5]> {
        let words = self.file.section_by_name(".hotcold.manifest").unwrap().data().unwrap().as_chunks().0;
        let records = words.as_chunks().0.iter().map(|record| record.map(|word| u32::from_le_bytes(word).into()));
        records.filter(|record: &[u64; 5]| record[0] == kind).collect()
    }

    pub fn tables(&self) -> Vec<Table> {
        let table = |[_, at, base, anchor, entries]: [u64; 5]| {
            let load = self.decode(at);
            let start =
                load.memory_displacement64().wrapping_add(if load.memory_base() == Register::None { 0 } else { base });
            Table { load, entries: start..start + entries * u64::from(load.memory_index_scale()), anchor }
        };
        self.records(DISPATCH).into_iter().map(table).collect()
    }
}

impl Table {
    pub fn targets(&self, image: &Image) -> Vec<u64> {
        let scale = self.load.memory_index_scale();
        let target = |at| match scale {
            4 => self.anchor.wrapping_add_signed(image.signed(at)),
            _ => u64::from_le_bytes(*image.at(at).first_chunk().unwrap()),
        };
        self.entries.clone().step_by(scale as usize).map(target).collect()
    }
}
