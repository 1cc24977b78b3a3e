//! The parsed file, and what can be looked up in it by address or by name.

use super::records::{Dynamic, FileHeader, LE, ProgramHeader, SectionHeader};
use super::section::Section;
use super::symbols::SymbolTable;
use hotcold_ids::{AddressRange, InputAddr};
use hotcold_isa::{Abi, Arch};
use object::elf::{self, ProgramType, SectionType};
use std::ops::Range;

/// The tables that the loader finds through the dynamic section, by the tag of their address and their type of section.
pub const LOADER_TABLES: [(elf::DynamicTag, SectionType); 10] = [
    (elf::DT_HASH, elf::SHT_HASH),
    (elf::DT_GNU_HASH, elf::SHT_GNU_HASH),
    (elf::DT_SYMTAB, elf::SHT_DYNSYM),
    (elf::DT_STRTAB, elf::SHT_STRTAB),
    (elf::DT_VERSYM, elf::SHT_GNU_VERSYM),
    (elf::DT_VERNEED, elf::SHT_GNU_VERNEED),
    (elf::DT_VERDEF, elf::SHT_GNU_VERDEF),
    (elf::DT_RELA, elf::SHT_RELA),
    (elf::DT_JMPREL, elf::SHT_RELA),
    (elf::DT_RELR, elf::SHT_RELR),
];

pub struct Elf<'a> {
    pub data: &'a [u8],
    pub arch: Arch,
    pub header: &'a FileHeader,
    pub segments: &'a [ProgramHeader],
    pub sections: Vec<Section<'a>>,
    pub position_independent: bool,
    pub dynamic: &'a [Dynamic],
    pub dynamic_address: InputAddr,
    pub symbols: SymbolTable<'a>,
    /// The dynamic symbols, with those that are imported.
    pub exports: SymbolTable<'a>,
    /// From the first executable section to the end of the last.
    pub code: Range<InputAddr>,
    pub loads: Vec<Load<'a>>,
    /// What the loader makes constant once it has relocated it.
    pub(super) relro: Range<u64>,
    /// The global offset table, apart from the slots of the PLT.
    pub(super) got: Range<InputAddr>,
}

/// A segment that is loaded.
pub struct Load<'a> {
    pub addresses: Range<InputAddr>,
    pub offset: usize,
    pub bytes: &'a [u8],
    pub(super) readable: bool,
    pub(super) writable: bool,
}

impl<'a> Elf<'a> {
    pub fn abi(&self) -> &'static Abi {
        self.arch.abi()
    }

    /// The table that names functions.
    pub fn name_table(&self) -> SymbolTable<'a> {
        if self.symbols.section.is_some() { self.symbols } else { self.exports }
    }

    pub fn segment(&self, kind: ProgramType) -> Option<&'a ProgramHeader> {
        self.segments.iter().find(|segment| segment.p_type.get(LE) == kind)
    }

    pub fn section(&self, name: &str) -> Option<&Section<'a>> {
        self.sections.iter().find(|section| section.name == name.as_bytes())
    }

    pub fn dynamic_value(&self, tag: elf::DynamicTag) -> Option<u64> {
        self.dynamic.iter().find(|entry| entry.d_tag.get(LE) == tag).map(|entry| entry.d_val.get(LE))
    }

    /// Whether the loader finds a section through the dynamic section, and reads it as a table of its own.
    pub fn is_loader_table(&self, section: &Section) -> bool {
        let leads_here =
            |&(tag, kind): &(_, _)| kind == section.kind && self.dynamic_value(tag) == Some(section.address.into());
        // One run of relocations may span several sections.
        let is_whole = |(start, size)| {
            let (Some(start), Some(size)) = (self.dynamic_value(start), self.dynamic_value(size)) else { return true };
            let (run, own) = (start..start.saturating_add(size), section.address.into()..section.range().end.into());
            run == own || run.end <= own.start || own.end <= run.start
        };
        let runs = [(elf::DT_RELA, elf::DT_RELASZ), (elf::DT_JMPREL, elf::DT_PLTRELSZ), (elf::DT_RELR, elf::DT_RELRSZ)];
        !section.range().is_empty() && LOADER_TABLES.iter().any(leads_here) && runs.into_iter().all(is_whole)
    }

    fn load_at(&self, address: InputAddr) -> Option<&Load<'a>> {
        self.loads.iter().find(|load| load.addresses.contains(&address))
    }

    /// The file's bytes from `address` to the end of its segment.
    pub fn bytes_at(&self, address: InputAddr) -> &'a [u8] {
        self.load_at(address)
            .and_then(|load| load.bytes.get((address - load.addresses.start) as usize..))
            .unwrap_or_default()
    }

    /// The bytes of a range that lies in one section.
    pub fn bytes(&self, range: Range<InputAddr>) -> &'a [u8] {
        &self.bytes_at(range.start)[..range.size()]
    }

    pub fn read<const N: usize>(&self, address: InputAddr) -> Option<[u8; N]> {
        self.bytes_at(address).first_chunk().copied()
    }

    pub fn offset_of(&self, address: InputAddr) -> Option<usize> {
        let load = self.load_at(address)?;
        let within = (address - load.addresses.start) as usize;
        (within < load.bytes.len()).then_some(load.offset + within)
    }

    /// Whether the program cannot change the byte at `address` once it is relocated.
    pub fn is_constant(&self, address: InputAddr) -> bool {
        self.load_at(address).is_some_and(|load| !load.writable || self.relro.contains(&address.into()))
    }

    /// Whether the file takes any of these symbols from another.
    pub fn imports_any(&self, names: &[&str]) -> bool {
        let mut imports = self.exports.entries.iter().filter(|symbol| symbol.st_shndx.get(LE) == elf::SHN_UNDEF);
        imports.any(|symbol| names.iter().any(|name| self.exports.name(symbol) == name.as_bytes()))
    }

    /// Whether it was linked with all that it calls, so that imports tell nothing of it.
    pub fn is_static(&self) -> bool {
        self.dynamic_value(elf::DT_NEEDED).is_none()
    }

    /// The addresses of code from which the first bytes of a function can be read at run time.
    pub fn watchable_code(&self) -> Range<InputAddr> {
        const READ_BYTES: u32 = 9;
        let is_readable = self.loads.iter().all(|load| load.readable);
        if is_readable { self.code.start..self.code.end - READ_BYTES } else { Range::default() }
    }

    pub fn is_got(&self, address: InputAddr) -> bool {
        self.got.contains(&address)
    }

    /// Whether a linker may have given `etext` this value: it ends the code, or the segment that holds it.
    pub fn is_end_of_text(&self, address: InputAddr) -> bool {
        let ends_segment = || self.load_at(self.code.end - 1).is_some_and(|load| load.addresses.end == address);
        let starts_data = || self.sections.iter().any(|section| section.range().contains(&address));
        address >= self.code.end && (address == self.code.end || ends_segment()) && !starts_data()
    }

    pub fn memory_end(&self) -> InputAddr {
        self.loads.last().map_or(InputAddr::ZERO, |load| load.addresses.end)
    }

    /// What follows the ELF data, as in self-extracting archives.
    pub fn payload(&self) -> &'a [u8] {
        let section_ends = self
            .sections
            .iter()
            .filter(|s| !s.bytes.is_empty())
            .map(|s| s.header.sh_offset.get(LE) as usize + s.bytes.len());
        let headers_end = self.header.e_shoff.get(LE) as usize + self.sections.len() * size_of::<SectionHeader>();
        &self.data[section_ends.fold(headers_end.max(self.loaded_end()), usize::max)..]
    }

    /// The end in the file of all that is loaded.
    pub fn loaded_end(&self) -> usize {
        self.loads.iter().map(|load| load.offset + load.bytes.len()).max().unwrap_or(0)
    }
}
