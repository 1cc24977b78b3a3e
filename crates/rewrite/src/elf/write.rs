//! Puts the output file together:
//!
//! ```text
//! the input's loaded bytes | new segments | unloaded sections | section headers | payload
//! ```
//!
//! Sections keep their numbers, and every new byte lies in one, so that `strip` can do its work.

pub use super::headers::{PAGE_BYTES, Room, Segments};

use super::edit::Editor;
use super::symbols::Symbols;
use super::{Elf, FileHeader, LE, SectionHeader, Symbol};
use crate::error::{Error, Result};
use crate::{Address, SECTION_PREFIX};
use memmap2::MmapMut;
use object::elf::{self, SectionFlags, SectionType, SymbolSection};
use object::{U32, U64, pod};
use rayon::prelude::*;
use std::borrow::Cow;
use std::ops::Range;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

const COPY_BYTES: usize = 4 << 20;
const DISPLACEABLE_TAGS: [elf::DynamicTag; 7] =
    [elf::DT_HASH, elf::DT_GNU_HASH, elf::DT_SYMTAB, elf::DT_STRTAB, elf::DT_VERSYM, elf::DT_VERNEED, elf::DT_VERDEF];

/// A loaded one takes its name from an old section. An unloaded one replaces it, or if it has no parts, removes it.
pub struct NewSection<'a> {
    name: String,
    kind: SectionType,
    flags: u64,
    range: Range<Address>,
    parts: Vec<Cow<'a, [u8]>>,
}

impl<'a> From<hotcold_debuginfo::NewSection<'a>> for NewSection<'a> {
    fn from(section: hotcold_debuginfo::NewSection<'a>) -> Self {
        let flags = if section.is_compressed { elf::SHF_COMPRESSED.0 } else { 0 };
        Self { flags, parts: section.parts, ..Self::unloaded(section.name.into(), Vec::new()) }
    }
}

impl NewSection<'_> {
    pub fn unloaded(name: String, contents: Vec<u8>) -> Self {
        Self { name, kind: elf::SHT_PROGBITS, flags: 0, range: 0..0, parts: vec![contents.into()] }
    }

    pub fn constants(name: String, range: Range<Address>) -> Self {
        Self { flags: elf::SHF_ALLOC.0, range, ..Self::unloaded(name, Vec::new()) }
    }

    pub fn code(name: String, range: Range<Address>) -> Self {
        Self { flags: elf::SHF_ALLOC.0 | elf::SHF_EXECINSTR.0, ..Self::constants(name, range) }
    }

    pub fn zeros(name: String, range: Range<Address>) -> Self {
        Self { kind: elf::SHT_NOBITS, flags: elf::SHF_ALLOC.0 | elf::SHF_WRITE.0, ..Self::constants(name, range) }
    }
}

/// How much of the input's start the output keeps. A payload is found by its old offset or from
/// the file's end, so it stays in both places.
pub fn kept_bytes(elf: &Elf) -> usize {
    if elf.payload().is_empty() { elf.loaded_end() } else { elf.data.len() }
}

pub struct Output<'o, 'a> {
    elf: &'o Elf<'a>,
    segments: &'o Segments,
    headers: Vec<SectionHeader>,
    /// For the unloaded sections, the parts that they are made of.
    contents: Vec<Vec<Cow<'a, [u8]>>>,
    names: Vec<u8>,
    names_index: usize,
    headers_offset: usize,
}

impl<'o, 'a> Output<'o, 'a> {
    pub fn new(
        elf: &'o Elf<'a>,
        segments: &'o Segments,
        loaded: Vec<NewSection<'a>>,
        unloaded: Vec<NewSection<'a>>,
        symbols: Symbols<'a>,
    ) -> Self {
        let names_index = usize::from(elf.header.e_shstrndx.get(LE).0);
        let names = elf.sections[names_index].bytes.to_vec();
        let mut output =
            Self { elf, segments, headers: Vec::new(), contents: Vec::new(), names, names_index, headers_offset: 0 };
        output.keep_old_sections();
        loaded.into_iter().chain(unloaded).for_each(|section| output.add(section));
        output.add_symbols(symbols);
        output.contents[names_index] = vec![std::mem::take(&mut output.names).into()];

        let mut offset = segments.offset_of(segments.code.end);
        for (header, parts) in output.headers.iter_mut().zip(&output.contents).filter(|(_, parts)| !parts.is_empty()) {
            offset = offset.next_multiple_of(header.sh_addralign.get(LE).clamp(1, PAGE_BYTES.into()) as usize);
            let size: usize = parts.iter().map(|part| part.len()).sum();
            header.sh_offset.set(LE, offset as u64);
            header.sh_size.set(LE, size as u64);
            offset += size;
        }
        output.headers_offset = offset.next_multiple_of(8);
        output
    }

    fn keep_old_sections(&mut self) {
        for section in &self.elf.sections {
            let mut header = *section.header;
            if section.is_static_relocations() {
                // They describe the old code only, and number the symbols as they were.
                header = blank_header();
            } else if let Some(address) =
                self.segments.displacement_of(header.sh_addr.get(LE)).filter(|_| section.is_loaded())
            {
                header.sh_addr.set(LE, address.into());
                header.sh_offset.set(LE, self.segments.offset_of(address) as u64);
            }
            let copied = !section.is_loaded() && header.sh_type.get(LE) != elf::SHT_NULL;
            self.headers.push(header);
            self.contents.push(if copied { vec![section.bytes.into()] } else { Vec::new() });
        }
    }

    fn name(&mut self, name: &str) -> U32<object::LittleEndian> {
        let offset = U32::new(LE, self.names.len() as u32);
        self.names.extend(name.bytes().chain([0]));
        offset
    }

    fn append(&mut self, name: &str, kind: SectionType) -> usize {
        let header = SectionHeader { sh_name: self.name(name), sh_type: U32::new(LE, kind), ..blank_header() };
        self.headers.push(header);
        self.contents.push(Vec::new());
        self.headers.len() - 1
    }

    fn add(&mut self, section: NewSection<'a>) {
        let is_loaded = section.flags & elf::SHF_ALLOC.0 != 0;
        match self.elf.sections.iter().position(|old| old.name == section.name.as_bytes()) {
            Some(old) if !is_loaded && !self.elf.sections[old].is_loaded() => {
                return self.fill(old, section);
            }
            _ if section.parts.is_empty() => return,
            Some(old) => self.headers[old].sh_name = self.name(&format!("{SECTION_PREFIX}.old{}", section.name)),
            None => {}
        }
        let index = self.append(&section.name, section.kind);
        let header = &mut self.headers[index];
        header.sh_addralign.set(LE, 4);
        if is_loaded {
            header.sh_flags.set(LE, SectionFlags(section.flags));
            header.sh_addr.set(LE, section.range.start.into());
            header.sh_offset.set(LE, self.segments.offset_of(section.range.start.min(self.segments.code.end)) as u64);
            header.sh_size.set(LE, section.range.len() as u64);
            header.sh_addralign.set(LE, 1 << section.range.start.trailing_zeros().min(3));
        } else {
            self.fill(index, section);
        }
    }

    fn fill(&mut self, index: usize, section: NewSection<'a>) {
        let header = &mut self.headers[index];
        header.sh_flags.set(LE, SectionFlags(header.sh_flags.get(LE).0 & !elf::SHF_COMPRESSED.0 | section.flags));
        if section.parts.is_empty() {
            *header = blank_header();
        } else if section.flags != 0 {
            header.sh_addralign.set(LE, 8);
        }
        self.contents[index] = section.parts;
    }

    fn section_at(&self, address: u64) -> SymbolSection {
        let covers = |header: &SectionHeader| {
            address.wrapping_sub(header.sh_addr.get(LE)) < header.sh_size.get(LE)
                && header.sh_flags.get(LE).0 & elf::SHF_ALLOC.0 != 0
        };
        SymbolSection(self.headers.iter().rposition(covers).unwrap_or(0) as u16)
    }

    fn add_symbols(&mut self, mut symbols: Symbols<'a>) {
        for index in symbols.added.clone().chain(std::mem::take(&mut symbols.moved)) {
            let symbol = &mut symbols.entries[index];
            symbol.st_shndx.set(LE, self.section_at(symbol.st_value.get(LE)));
        }
        for symbol in &mut symbols.entries {
            let moved = super::symbol_address(symbol).and_then(|address| self.segments.displacement_of(address.into()));
            if let Some(address) = moved.filter(|&address| self.section_at(address.into()) == symbol.st_shndx.get(LE)) {
                symbol.st_value.set(LE, address.into());
            }
        }
        let table = self.elf.symbols.section.unwrap_or_else(|| self.append(".symtab", elf::SHT_SYMTAB));
        let own_strings = |strings: &usize| *strings != self.names_index && !self.elf.sections[*strings].is_loaded();
        let old_strings = self
            .elf
            .symbols
            .section
            .map(|table| self.elf.sections[table].header.sh_link.get(LE) as usize)
            .filter(own_strings);
        let strings = old_strings.unwrap_or_else(|| self.append(".strtab", elf::SHT_STRTAB));
        let header = &mut self.headers[table];
        header.sh_link.set(LE, strings as u32);
        header.sh_info.set(LE, symbols.added.end as u32);
        header.sh_entsize.set(LE, size_of::<Symbol>() as u64);
        header.sh_addralign.set(LE, 8);
        self.contents[table] = vec![pod::bytes_of_slice(&symbols.entries).to_vec().into()];
        self.contents[strings] = vec![symbols.old_strings.into(), symbols.new_strings.into()];
    }

    /// `edit` changes the old bytes, and `fill` writes the new segments.
    pub fn write(self, edit: impl FnOnce(&mut Editor), fill: impl FnOnce(&mut [u8])) -> Result<MmapMut> {
        let (elf, segments) = (self.elf, self.segments);
        let tail = [pod::bytes_of_slice(&self.headers), elf.payload()];
        let mut image =
            MmapMut::map_anon(self.headers_offset + tail[0].len() + tail[1].len()).map_err(|_| Error::OutOfMemory)?;
        put(&mut image, 0, [&elf.data[..kept_bytes(elf)]]);
        for (header, parts) in self.headers.iter().zip(&self.contents) {
            put(&mut image, header.sh_offset.get(LE) as usize, parts.iter().map(|part| &part[..]));
        }
        put(&mut image, self.headers_offset, tail);

        let mut editor = Editor { elf, image: &mut image };
        edit(&mut editor);
        for tag in DISPLACEABLE_TAGS {
            if let Some(address) = elf.dynamic_value(tag).and_then(|address| segments.displacement_of(address)) {
                editor.set_dynamic(tag, address);
            }
        }
        let displaced = &segments.room.displaced;
        if let Some(from) = elf.offset_of(displaced.start) {
            image.copy_within(from..from + displaced.len(), segments.offset_of(segments.displaced_to));
        }
        fill(&mut image);
        self.renew_build_id(&mut image);

        let program_headers = segments.program_headers(elf);
        let mut header: FileHeader = *elf.header;
        header.e_phnum.set(LE, program_headers.len() as u16);
        header.e_phoff.set(LE, segments.table_offset(elf));
        header.e_shnum.set(LE, self.headers.len() as u16);
        header.e_shoff.set(LE, self.headers_offset as u64);
        put(&mut image, header.e_phoff.get(LE) as usize, [pod::bytes_of_slice(&program_headers)]);
        put(&mut image, 0, [pod::bytes_of(&header)]);
        Ok(image)
    }

    /// Tools pair a file with symbols by its build id, and the original's do not cover the new code.
    fn renew_build_id(&self, image: &mut [u8]) {
        const ID_OFFSET: usize = 16;
        let Some(index) = self.elf.sections.iter().position(|section| section.name == b".note.gnu.build-id") else {
            return;
        };
        let Some((&[_, _, _, _, a, b, c, d, ..], old)) =
            self.elf.sections[index].bytes.split_first_chunk::<ID_OFFSET>()
        else {
            return;
        };
        let code = self.segments.offset_of(self.segments.code.start);
        let hash = xxh3_128_with_seed(&image[code..][..self.segments.code.len()], xxh3_64(old)).to_le_bytes();
        let id = &mut image[self.headers[index].sh_offset.get(LE) as usize + ID_OFFSET..]
            [..old.len().min(u32::from_le_bytes([a, b, c, d]) as usize)];
        id.iter_mut().zip(hash.iter().cycle()).for_each(|(byte, change)| *byte ^= change);
    }
}

fn blank_header() -> SectionHeader {
    let (small, large) = (U32::new(LE, 0), U64::new(LE, 0));
    SectionHeader {
        sh_name: small,
        sh_type: U32::new(LE, elf::SHT_NULL),
        sh_flags: U64::new(LE, SectionFlags(0)),
        sh_addr: large,
        sh_offset: large,
        sh_size: large,
        sh_link: small,
        sh_info: small,
        sh_addralign: large,
        sh_entsize: large,
    }
}

fn put<'p>(image: &mut [u8], mut offset: usize, parts: impl IntoIterator<Item = &'p [u8]>) {
    for part in parts {
        image[offset..][..part.len()]
            .par_chunks_mut(COPY_BYTES)
            .zip(part.par_chunks(COPY_BYTES))
            .for_each(|(out, bytes)| out.copy_from_slice(bytes));
        offset += part.len();
    }
}
