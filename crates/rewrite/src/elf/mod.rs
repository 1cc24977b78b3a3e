//! A validated view of the input file. Once it is parsed, no header points outside the file.

pub mod code_names;
pub mod edit;
pub mod headers;
pub mod loader;
pub mod probes;
pub mod relocations;
pub mod room;
pub mod sections;
pub mod symbols;
pub mod write;

use crate::error::{Error, Result};
use crate::{ADDRESS_LIMIT, Address};
use object::elf::{self, ProgramType, SectionFlags, SectionType};
use object::{LittleEndian, pod};
use std::ops::Range;

pub const LE: LittleEndian = LittleEndian;
pub type FileHeader = elf::FileHeader64<LittleEndian>;
pub type ProgramHeader = elf::ProgramHeader64<LittleEndian>;
pub type SectionHeader = elf::SectionHeader64<LittleEndian>;
pub type Symbol = elf::Sym64<LittleEndian>;
pub type Dynamic = elf::Dyn64<LittleEndian>;

/// Leaves room for the sections that are added.
const SECTION_LIMIT: usize = 60_000;
const SEGMENT_LIMIT: usize = 256;

/// The tables that the loader finds through the dynamic section, by the tag of their address and their type of section.
const LOADER_TABLES: [(elf::DynamicTag, SectionType); 10] = [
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
    pub header: &'a FileHeader,
    pub segments: &'a [ProgramHeader],
    pub sections: Vec<Section<'a>>,
    pub position_independent: bool,
    pub dynamic: &'a [Dynamic],
    pub dynamic_address: Address,
    pub symbols: SymbolTable<'a>,
    pub exports: SymbolTable<'a>,
    /// From the first executable section to the end of the last.
    pub code: Range<Address>,
    pub loads: Vec<Load<'a>>,
    relro: Range<u64>,
    /// The global offset table, apart from the slots of the PLT.
    got: Range<Address>,
}

pub struct Load<'a> {
    pub addresses: Range<Address>,
    pub offset: usize,
    pub bytes: &'a [u8],
    readable: bool,
    writable: bool,
}

pub struct Section<'a> {
    pub header: &'a SectionHeader,
    pub name: &'a [u8],
    pub kind: SectionType,
    /// Zero unless the section is loaded.
    pub address: Address,
    pub bytes: &'a [u8],
}

impl Section<'_> {
    fn has(&self, flag: SectionFlags) -> bool {
        self.header.sh_flags.get(LE).0 & flag.0 != 0
    }

    pub fn is_loaded(&self) -> bool {
        self.has(elf::SHF_ALLOC)
    }

    pub fn is_code(&self) -> bool {
        self.is_loaded() && self.has(elf::SHF_EXECINSTR) && !self.bytes.is_empty()
    }

    pub fn is_plt(&self) -> bool {
        self.name.starts_with(b".plt") || self.name == b".iplt"
    }

    /// Relocations that `--emit-relocs` kept, as opposed to those that the loader applies.
    pub fn is_static_relocations(&self) -> bool {
        self.kind == elf::SHT_RELA && !self.is_loaded()
    }

    /// The addresses of a loaded section's bytes.
    pub fn range(&self) -> Range<Address> {
        self.address..self.address + if self.is_loaded() { self.bytes.len() as Address } else { 0 }
    }
}

#[derive(Clone, Copy, Default)]
pub struct SymbolTable<'a> {
    pub section: Option<usize>,
    pub entries: &'a [Symbol],
    pub strings: &'a [u8],
}

impl<'a> SymbolTable<'a> {
    pub fn name(&self, symbol: &Symbol) -> &'a [u8] {
        string_at(self.strings, symbol.st_name.get(LE))
    }

    /// Whether a symbol's name begins so, without looking for its end.
    pub fn name_starts_with(&self, symbol: &Symbol, prefix: &[u8]) -> bool {
        self.strings.get(symbol.st_name.get(LE) as usize..).is_some_and(|name| name.starts_with(prefix))
    }

    /// Index, entry and address of each symbol that this file defines at an address.
    pub fn defined(&self) -> impl Iterator<Item = (u32, &'a Symbol, Address)> + use<'a> {
        (0..).zip(self.entries).filter_map(|(index, symbol)| Some((index, symbol, symbol_address(symbol)?)))
    }
}

pub fn symbol_address(symbol: &Symbol) -> Option<Address> {
    let in_section = (1..0xff00).contains(&symbol.st_shndx.get(LE).0) && symbol.st_info.st_type() != elf::STT_TLS;
    to_address(symbol.st_value.get(LE)).filter(|_| in_section)
}

pub fn to_address(value: u64) -> Option<Address> {
    (value < ADDRESS_LIMIT).then_some(value as Address)
}

fn string_at(strings: &[u8], offset: u32) -> &[u8] {
    let rest = strings.get(offset as usize..).unwrap_or_default();
    &rest[..memchr::memchr(0, rest).unwrap_or(rest.len())]
}

fn slice<'a>(data: &'a [u8], offset: u64, size: u64, cause: &'static str) -> Result<&'a [u8]> {
    data.get(offset as usize..).and_then(|rest| rest.get(..size as usize)).ok_or(Error::Damaged(cause))
}

/// As many whole records as `bytes` holds.
pub fn records<T: pod::Pod>(bytes: &[u8]) -> &[T] {
    pod::slice_from_bytes(bytes, bytes.len() / size_of::<T>()).map_or(&[], |(records, _)| records)
}

impl<'a> Elf<'a> {
    pub fn parse(data: &'a [u8]) -> Result<Self> {
        let header = parse_header(data)?;
        let table =
            |offset: u64, count: u16, size: usize, cause| slice(data, offset, u64::from(count) * size as u64, cause);
        let segments: &[ProgramHeader] = records(table(
            header.e_phoff.get(LE),
            header.e_phnum.get(LE),
            size_of::<ProgramHeader>(),
            "the program headers lie past its end",
        )?);
        let section_headers = records(table(
            header.e_shoff.get(LE),
            header.e_shnum.get(LE),
            size_of::<SectionHeader>(),
            "the section headers lie past its end",
        )?);
        if segments.len() > SEGMENT_LIMIT || section_headers.len() > SECTION_LIMIT {
            return Err(Error::Limit("more than 256 segments or 60,000 sections"));
        }
        let mut elf = Self {
            data,
            header,
            segments,
            sections: Vec::new(),
            position_independent: header.e_type.get(LE) == elf::ET_DYN,
            dynamic: &[],
            dynamic_address: 0,
            symbols: SymbolTable::default(),
            exports: SymbolTable::default(),
            code: 0..0,
            loads: parse_loads(data, segments)?,
            relro: 0..0,
            got: 0..0,
        };
        elf.sections = elf.parse_sections(section_headers)?;
        elf.got = elf.section(".got").map_or(0..0, Section::range);
        elf.symbols = elf.symbol_table(elf::SHT_SYMTAB);
        elf.exports = elf.symbol_table(elf::SHT_DYNSYM);
        let code = elf.sections.iter().filter(|section| section.is_code()).map(Section::range);
        elf.code =
            code.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).ok_or(Error::Refused("it holds no code"))?;
        if elf.code.start < size_of::<FileHeader>() as Address {
            return Err(Error::Refused("its code starts at address zero"));
        }
        if let Some(relro) = elf.segment(elf::PT_GNU_RELRO) {
            elf.relro = relro.p_vaddr.get(LE)..relro.p_vaddr.get(LE).saturating_add(relro.p_memsz.get(LE));
        }
        if let Some(address) = elf.segment(elf::PT_DYNAMIC).and_then(|dynamic| to_address(dynamic.p_vaddr.get(LE))) {
            let entries: &[Dynamic] = records(elf.bytes_at(address));
            elf.dynamic = &entries[..entries.iter().take_while(|entry| entry.d_tag.get(LE) != elf::DT_NULL).count()];
            elf.dynamic_address = address;
        }
        Ok(elf)
    }

    fn parse_sections(&self, headers: &'a [SectionHeader]) -> Result<Vec<Section<'a>>> {
        if headers.is_empty() {
            return Err(Error::Refused("it has no section headers, as with packed files"));
        }
        let contents = |header: &SectionHeader| match header.sh_type.get(LE) {
            elf::SHT_NOBITS | elf::SHT_NULL => Ok(&[][..]),
            _ => slice(self.data, header.sh_offset.get(LE), header.sh_size.get(LE), "a section lies past its end"),
        };
        let names = headers
            .get(usize::from(self.header.e_shstrndx.get(LE).0))
            .filter(|names| names.sh_type.get(LE) == elf::SHT_STRTAB);
        let names = contents(names.ok_or(Error::Damaged("the section names are missing"))?)?;
        let mut sections = Vec::with_capacity(headers.len());
        for header in headers {
            let name = string_at(names, header.sh_name.get(LE));
            let mut section =
                Section { header, name, kind: header.sh_type.get(LE), address: 0, bytes: contents(header)? };
            if section.is_loaded() && !section.bytes.is_empty() {
                let mapped = |&address: &Address| {
                    self.offset_of(address) == Some(header.sh_offset.get(LE) as usize)
                        && self.bytes_at(address).len() >= section.bytes.len()
                };
                section.address = to_address(header.sh_addr.get(LE))
                    .filter(mapped)
                    .ok_or(Error::Damaged("a section lies outside its segment"))?;
            }
            sections.push(section);
        }
        let mut extents: Vec<_> = sections
            .iter()
            .filter(|s| !s.bytes.is_empty())
            .map(|s| (s.header.sh_offset.get(LE), s.bytes.len() as u64))
            .collect();
        extents.sort_unstable();
        if extents.windows(2).any(|pair| pair[0].0 + pair[0].1 > pair[1].0) {
            return Err(Error::Damaged("two sections overlap"));
        }
        Ok(sections)
    }

    fn symbol_table(&self, kind: SectionType) -> SymbolTable<'a> {
        let table = || {
            let index =
                self.sections.iter().position(|s| s.kind == kind && s.is_loaded() == (kind == elf::SHT_DYNSYM))?;
            let strings = self.sections.get(self.sections[index].header.sh_link.get(LE) as usize)?;
            let entries = records(self.sections[index].bytes);
            (!entries.is_empty()).then_some(SymbolTable { section: Some(index), entries, strings: strings.bytes })
        };
        table().unwrap_or_default()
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

    fn load_at(&self, address: Address) -> Option<&Load<'a>> {
        self.loads.iter().find(|load| load.addresses.contains(&address))
    }

    /// The file's bytes from `address` to the end of its segment.
    pub fn bytes_at(&self, address: Address) -> &'a [u8] {
        self.load_at(address)
            .and_then(|load| load.bytes.get((address - load.addresses.start) as usize..))
            .unwrap_or_default()
    }

    /// The bytes of a range that lies in one section.
    pub fn bytes(&self, range: Range<Address>) -> &'a [u8] {
        &self.bytes_at(range.start)[..range.len()]
    }

    pub fn read<const N: usize>(&self, address: Address) -> Option<[u8; N]> {
        self.bytes_at(address).first_chunk().copied()
    }

    pub fn offset_of(&self, address: Address) -> Option<usize> {
        let load = self.load_at(address)?;
        let within = (address - load.addresses.start) as usize;
        (within < load.bytes.len()).then_some(load.offset + within)
    }

    /// Whether the program cannot change the byte at `address` once it is relocated.
    pub fn is_constant(&self, address: Address) -> bool {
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
    pub fn watchable_code(&self) -> Range<Address> {
        const READ_BYTES: Address = 9;
        let is_readable = self.loads.iter().all(|load| load.readable);
        if is_readable { self.code.start..self.code.end - READ_BYTES } else { 0..0 }
    }

    pub fn is_got(&self, address: Address) -> bool {
        self.got.contains(&address)
    }

    /// Whether a linker may have given `etext` this value: it ends the code, or the segment that holds it.
    pub fn is_end_of_text(&self, address: Address) -> bool {
        let ends_segment = || self.load_at(self.code.end - 1).is_some_and(|load| load.addresses.end == address);
        let starts_data = || self.sections.iter().any(|section| section.range().contains(&address));
        address >= self.code.end && (address == self.code.end || ends_segment()) && !starts_data()
    }

    pub fn memory_end(&self) -> Address {
        self.loads.last().map_or(0, |load| load.addresses.end)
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

fn parse_header(data: &[u8]) -> Result<&FileHeader> {
    if !data.starts_with(&elf::ELFMAG) {
        return Err(Error::NotElf);
    }
    let header: &FileHeader = records(data).first().ok_or(Error::Damaged("the ELF header is cut short"))?;
    let other = match header.e_machine.get(LE) {
        _ if header.e_ident.data != elf::ELFDATA2LSB => "a big-endian processor".into(),
        elf::EM_X86_64 if header.e_ident.class == elf::ELFCLASS64 => String::new(),
        elf::EM_X86_64 | elf::EM_386 => "32-bit x86".into(),
        elf::EM_AARCH64 => "AArch64".into(),
        elf::EM_ARM => "32-bit Arm".into(),
        elf::EM_RISCV => "RISC-V".into(),
        machine => format!("ELF machine {}", machine.0),
    };
    if !other.is_empty() {
        return Err(Error::Architecture(other));
    }
    if !matches!(header.e_type.get(LE), elf::ET_EXEC | elf::ET_DYN) {
        return Err(Error::Refused("it is an object file, a kernel module or a core dump, not a linked program"));
    }
    if usize::from(header.e_phentsize.get(LE)) != size_of::<ProgramHeader>()
        || (header.e_shnum.get(LE) != 0 && usize::from(header.e_shentsize.get(LE)) != size_of::<SectionHeader>())
    {
        return Err(Error::Damaged("its headers have the wrong size"));
    }
    Ok(header)
}

fn parse_loads<'a>(data: &'a [u8], segments: &[ProgramHeader]) -> Result<Vec<Load<'a>>> {
    let mut loads: Vec<Load> = Vec::new();
    for segment in segments.iter().filter(|segment| segment.p_type.get(LE) == elf::PT_LOAD) {
        let (start, size) = (segment.p_vaddr.get(LE), segment.p_memsz.get(LE));
        if start >> 63 == 1 {
            return Err(Error::Refused("it is a kernel"));
        }
        let end = to_address(start.saturating_add(size)).ok_or(Error::Limit("it has addresses above 2 GiB"))?;
        let bytes = slice(data, segment.p_offset.get(LE), segment.p_filesz.get(LE), "a segment lies past its end")?;
        if bytes.len() as u64 > size || loads.last().is_some_and(|last| u64::from(last.addresses.end) > start) {
            return Err(Error::Damaged("its segments overlap"));
        }
        let flags = segment.p_flags.get(LE).0;
        let writable = flags & elf::PF_W.0 != 0;
        if writable && flags & elf::PF_X.0 != 0 {
            return Err(Error::Refused("its code is writable, so it may change itself"));
        }
        loads.push(Load {
            addresses: start as Address..end,
            offset: segment.p_offset.get(LE) as usize,
            bytes,
            readable: flags & elf::PF_R.0 != 0,
            writable,
        });
    }
    Ok(loads)
}
