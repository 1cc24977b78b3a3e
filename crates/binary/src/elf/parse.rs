//! Reads a file's headers, and turns down one that is damaged or of the wrong kind.

use super::file::{Elf, Load};
use super::records::{Dynamic, FileHeader, LE, ProgramHeader, SectionHeader, records, string_at};
use super::section::Section;
use super::symbols::SymbolTable;
use crate::error::{Error, Result};
use hotcold_ids::InputAddr;
use hotcold_isa::Arch;
use object::elf::{self, SectionType};
use std::ops::Range;

/// Leaves room for the sections that are added.
const SECTION_LIMIT: usize = 60_000;
const SEGMENT_LIMIT: usize = 256;

fn slice<'a>(data: &'a [u8], offset: u64, size: u64, cause: &'static str) -> Result<&'a [u8]> {
    data.get(offset as usize..).and_then(|rest| rest.get(..size as usize)).ok_or(Error::Damaged(cause))
}

impl<'a> Elf<'a> {
    pub fn parse(data: &'a [u8]) -> Result<Self> {
        let (header, arch) = parse_header(data)?;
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
            arch,
            header,
            segments,
            sections: Vec::new(),
            position_independent: header.e_type.get(LE) == elf::ET_DYN,
            dynamic: &[],
            dynamic_address: InputAddr::ZERO,
            symbols: SymbolTable::default(),
            exports: SymbolTable::default(),
            code: Range::default(),
            loads: parse_loads(data, segments)?,
            relro: 0..0,
            got: Range::default(),
        };
        elf.sections = elf.parse_sections(section_headers)?;
        elf.got = elf.section(".got").map(Section::range).unwrap_or_default();
        elf.symbols = elf.symbol_table(elf::SHT_SYMTAB);
        elf.exports = elf.symbol_table(elf::SHT_DYNSYM);
        let code = elf.sections.iter().filter(|section| section.is_code()).map(Section::range);
        elf.code =
            code.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).ok_or(Error::Refused("it holds no code"))?;
        if (elf.code.start.get() as usize) < size_of::<FileHeader>() {
            return Err(Error::Refused("its code starts at address zero"));
        }
        if let Some(relro) = elf.segment(elf::PT_GNU_RELRO) {
            elf.relro = relro.p_vaddr.get(LE)..relro.p_vaddr.get(LE).saturating_add(relro.p_memsz.get(LE));
        }
        if let Some(address) =
            elf.segment(elf::PT_DYNAMIC).and_then(|dynamic| InputAddr::checked(dynamic.p_vaddr.get(LE)))
        {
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
            let mut section = Section {
                header,
                name,
                kind: header.sh_type.get(LE),
                address: InputAddr::ZERO,
                bytes: contents(header)?,
            };
            if section.is_loaded() && !section.bytes.is_empty() {
                let mapped = |&address: &InputAddr| {
                    self.offset_of(address) == Some(header.sh_offset.get(LE) as usize)
                        && self.bytes_at(address).len() >= section.bytes.len()
                };
                section.address = InputAddr::checked(header.sh_addr.get(LE))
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
}

fn parse_header(data: &[u8]) -> Result<(&FileHeader, Arch)> {
    if !data.starts_with(&elf::ELFMAG) {
        return Err(Error::NotElf);
    }
    let header: &FileHeader = records(data).first().ok_or(Error::Damaged("the ELF header is cut short"))?;
    let is_usual = header.e_ident.data == elf::ELFDATA2LSB && header.e_ident.class == elf::ELFCLASS64;
    let arch = Arch::of(header.e_machine.get(LE)).filter(|_| is_usual);
    let arch = arch.ok_or_else(|| Error::Architecture(processor_name(header)))?;
    if !matches!(header.e_type.get(LE), elf::ET_EXEC | elf::ET_DYN) {
        return Err(Error::Refused("it is an object file, a kernel module or a core dump, not a linked program"));
    }
    if usize::from(header.e_phentsize.get(LE)) != size_of::<ProgramHeader>()
        || (header.e_shnum.get(LE) != 0 && usize::from(header.e_shentsize.get(LE)) != size_of::<SectionHeader>())
    {
        return Err(Error::Damaged("its headers have the wrong size"));
    }
    Ok((header, arch))
}

fn parse_loads<'a>(data: &'a [u8], segments: &[ProgramHeader]) -> Result<Vec<Load<'a>>> {
    let mut loads: Vec<Load> = Vec::new();
    for segment in segments.iter().filter(|segment| segment.p_type.get(LE) == elf::PT_LOAD) {
        let (start, size) = (segment.p_vaddr.get(LE), segment.p_memsz.get(LE));
        if start >> 63 == 1 {
            return Err(Error::Refused("it is a kernel"));
        }
        let end = InputAddr::checked(start.saturating_add(size)).ok_or(Error::Limit("it has addresses above 2 GiB"))?;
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
            addresses: InputAddr::new(start as u32)..end,
            offset: segment.p_offset.get(LE) as usize,
            bytes,
            readable: flags & elf::PF_R.0 != 0,
            writable,
        });
    }
    Ok(loads)
}

/// For a file that is not supported.
fn processor_name(header: &FileHeader) -> String {
    match header.e_machine.get(LE) {
        _ if header.e_ident.data != elf::ELFDATA2LSB => "a big-endian processor".into(),
        elf::EM_X86_64 | elf::EM_386 => "32-bit x86".into(),
        elf::EM_AARCH64 => "AArch64".into(),
        elf::EM_ARM => "32-bit Arm".into(),
        elf::EM_RISCV => "RISC-V".into(),
        machine => format!("ELF machine {}", machine.0),
    }
}
