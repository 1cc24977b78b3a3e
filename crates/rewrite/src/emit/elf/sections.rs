//! The output's sections, in the order that linkers give them: the loaded ones by address, then the others.
//!
//! Tools rely on it. `patchelf` takes the first sections for those at the file's start, and `strip`
//! removes unloaded sections without changing the section numbers in the dynamic symbols.

use super::headers::Segments;
use super::symbols::Symbols;
use hotcold_binary::elf::{Elf, LE, SECTION_PREFIX, SectionHeader, Symbol, symbol_address};
use hotcold_ids::{AddressRange, InputAddr, OutputAddr};
use object::elf::{self, SectionFlags, SectionType, SymbolSection};
use object::{U32, U64, pod};
use std::borrow::Cow;
use std::ops::Range;

/// A section to add. If the input has one of the same name, a loaded section takes the name, and the old one is
/// renamed. An unloaded section replaces the old one, or removes it if it has no parts.
pub struct NewSection<'a> {
    name: String,
    kind: SectionType,
    flags: u64,
    range: Range<OutputAddr>,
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
        Self { name, kind: elf::SHT_PROGBITS, flags: 0, range: Range::default(), parts: vec![contents.into()] }
    }

    pub fn constants(name: String, range: Range<OutputAddr>) -> Self {
        Self { flags: elf::SHF_ALLOC.0, range, ..Self::unloaded(name, Vec::new()) }
    }

    pub fn code(name: String, range: Range<OutputAddr>) -> Self {
        Self { flags: elf::SHF_ALLOC.0 | elf::SHF_EXECINSTR.0, ..Self::constants(name, range) }
    }

    pub fn zeros(name: String, range: Range<OutputAddr>) -> Self {
        Self { kind: elf::SHT_NOBITS, flags: elf::SHF_ALLOC.0 | elf::SHF_WRITE.0, ..Self::constants(name, range) }
    }

    pub fn of_kind(self, kind: SectionType) -> Self {
        Self { kind, ..self }
    }
}

pub struct Sections<'a> {
    pub headers: Vec<SectionHeader>,
    /// For the unloaded sections, the parts that they are made of.
    pub contents: Vec<Vec<Cow<'a, [u8]>>>,
    pub names_index: usize,
    /// The new number of each of the input's sections, or zero.
    numbers: Vec<u16>,
}

/// The sections while they have the input's numbers, with new ones at the end.
struct Builder<'b, 'a> {
    elf: &'b Elf<'a>,
    segments: &'b Segments,
    out: Sections<'a>,
    names: Vec<u8>,
}

fn is_loaded(header: &SectionHeader) -> bool {
    header.sh_flags.get(LE).0 & elf::SHF_ALLOC.0 != 0
}

impl<'a> Sections<'a> {
    pub fn new(elf: &Elf<'a>, segments: &Segments, new: Vec<NewSection<'a>>, symbols: Symbols<'a>) -> Self {
        let names_index = usize::from(elf.header.e_shstrndx.get(LE).0);
        let out = Self { headers: Vec::new(), contents: Vec::new(), names_index, numbers: Vec::new() };
        let mut builder = Builder { elf, segments, out, names: elf.sections[names_index].bytes.to_vec() };
        builder.keep_old();
        new.into_iter().for_each(|section| builder.add(section));
        let (table, strings) = builder.symbol_table(symbols.added.end);
        builder.out.contents[strings] = vec![symbols.old_strings, symbols.new_strings.into()];
        builder.out.contents[names_index] = vec![std::mem::take(&mut builder.names).into()];

        let mut this = builder.sort();
        let mut entries = symbols.entries;
        for (index, symbol) in entries.iter_mut().enumerate() {
            if symbols.added.contains(&index) {
                symbol.st_shndx.set(LE, this.section_at(symbol.st_value.get(LE)));
                continue;
            }
            let section = elf.sections.get(usize::from(symbol.st_shndx.get(LE).0));
            let address = symbol_address(symbol).filter(|at| section.is_some_and(|s| s.range().contains(at)));
            if let Some(moved) = address.and_then(|address| segments.displacement_of(address.into())) {
                symbol.st_value.set(LE, moved.into());
            }
            this.renumber(symbol);
        }
        let table = usize::from(this.numbers[table]);
        this.contents[table] = vec![pod::bytes_of_slice(&entries).to_vec().into()];
        this.numbers.truncate(elf.sections.len());
        this
    }

    /// Gives a symbol of the input the new number of its section.
    pub fn renumber(&self, symbol: &mut Symbol) {
        match self.numbers.get(usize::from(symbol.st_shndx.get(LE).0)) {
            _ if symbol.st_shndx.get(LE) == elf::SHN_UNDEF => {}
            Some(0) if symbol.st_info.st_type() == elf::STT_SECTION => symbol.st_shndx.set(LE, elf::SHN_ABS),
            Some(0) | None => {}
            Some(&number) => symbol.st_shndx.set(LE, SymbolSection(number)),
        }
    }

    /// What became of a loaded section of the input.
    pub fn header_of(&self, old: usize) -> &SectionHeader {
        &self.headers[usize::from(self.numbers[old])]
    }

    pub fn section_at(&self, address: u64) -> SymbolSection {
        let covers = |header: &SectionHeader| {
            address.wrapping_sub(header.sh_addr.get(LE)) < header.sh_size.get(LE) && is_loaded(header)
        };
        self.headers.iter().rposition(covers).map_or(elf::SHN_ABS, |index| SymbolSection(index as u16))
    }

    /// Puts the unloaded sections one after the other from `offset` on, and returns their end.
    pub fn place_unloaded(&mut self, mut offset: usize, page_bytes: u32) -> usize {
        for (header, parts) in self.headers.iter_mut().zip(&self.contents).filter(|(_, parts)| !parts.is_empty()) {
            offset = offset.next_multiple_of(header.sh_addralign.get(LE).clamp(1, page_bytes.into()) as usize);
            let size: usize = parts.iter().map(|part| part.len()).sum();
            header.sh_offset.set(LE, offset as u64);
            header.sh_size.set(LE, size as u64);
            offset += size;
        }
        offset
    }
}

impl<'a> Builder<'_, 'a> {
    fn keep_old(&mut self) {
        let (segments, last_load) = (self.segments, self.elf.loads.last());
        for section in &self.elf.sections {
            let mut header = *section.header;
            let address = header.sh_addr.get(LE);
            let is_zeros = section.kind == elf::SHT_NOBITS && header.sh_flags.get(LE).0 & elf::SHF_TLS.0 == 0;
            if section.is_static_relocations() {
                // They describe the old code only, and number the symbols as they were.
                header = blank_header();
            } else if let Some(to) = segments.displacement_of(address).filter(|_| !section.range().is_empty()) {
                header.sh_addr.set(LE, to.into());
                header.sh_offset.set(LE, segments.offset_of(to) as u64);
                let grown = segments.grown.iter().find(|grown| grown.0 == section.address);
                header.sh_size.set(LE, section.bytes.len() as u64 + grown.map_or(0, |grown| grown.1 as u64));
            } else if let Some(load) = last_load
                && let Some(address) = InputAddr::checked(address).filter(|at| segments.stored_zeros.contains(at))
                && is_zeros
                && section.is_loaded()
            {
                header.sh_type.set(LE, elf::SHT_PROGBITS);
                header.sh_offset.set(LE, load.offset as u64 + u64::from(address - load.addresses.start));
            }
            let copied = !section.is_loaded() && header.sh_type.get(LE) != elf::SHT_NULL;
            self.out.headers.push(header);
            self.out.contents.push(if copied { vec![section.bytes.into()] } else { Vec::new() });
        }
    }

    fn name(&mut self, name: &str) -> U32<object::LittleEndian> {
        let offset = U32::new(LE, self.names.len() as u32);
        self.names.extend(name.bytes().chain([0]));
        offset
    }

    fn append(&mut self, name: &str, kind: SectionType) -> usize {
        let header = SectionHeader { sh_name: self.name(name), sh_type: U32::new(LE, kind), ..blank_header() };
        self.out.headers.push(header);
        self.out.contents.push(Vec::new());
        self.out.headers.len() - 1
    }

    fn add(&mut self, section: NewSection<'a>) {
        let is_loaded = section.flags & elf::SHF_ALLOC.0 != 0;
        match self.elf.sections.iter().position(|old| old.name == section.name.as_bytes()) {
            Some(old) if !is_loaded && !self.elf.sections[old].is_loaded() => {
                return self.fill(old, section);
            }
            _ if section.parts.is_empty() => return,
            Some(old) => self.out.headers[old].sh_name = self.name(&format!("{SECTION_PREFIX}.old{}", section.name)),
            None => {}
        }
        let index = self.append(&section.name, section.kind);
        let header = &mut self.out.headers[index];
        header.sh_addralign.set(LE, 4);
        if is_loaded {
            header.sh_flags.set(LE, SectionFlags(section.flags));
            header.sh_addr.set(LE, section.range.start.into());
            header.sh_offset.set(LE, self.segments.offset_of(section.range.start) as u64);
            header.sh_size.set(LE, section.range.size() as u64);
            header.sh_addralign.set(LE, 1 << section.range.start.get().trailing_zeros().min(3));
        } else {
            self.fill(index, section);
        }
    }

    fn fill(&mut self, index: usize, section: NewSection<'a>) {
        let header = &mut self.out.headers[index];
        header.sh_flags.set(LE, SectionFlags(header.sh_flags.get(LE).0 & !elf::SHF_COMPRESSED.0 | section.flags));
        if section.parts.is_empty() {
            *header = blank_header();
        } else if section.flags != 0 {
            header.sh_addralign.set(LE, 8);
        }
        self.out.contents[index] = section.parts;
    }

    /// Finds or adds the sections of the symbols and of their names.
    fn symbol_table(&mut self, locals: usize) -> (usize, usize) {
        let (elf, names_index) = (self.elf, self.out.names_index);
        let table = elf.symbols.section.unwrap_or_else(|| self.append(".symtab", elf::SHT_SYMTAB));
        let old_strings = elf.symbols.section.map(|table| elf.sections[table].header.sh_link.get(LE) as usize);
        let old_strings = old_strings.filter(|&strings| {
            strings != names_index
                && elf.sections[strings].kind == elf::SHT_STRTAB
                && !elf.sections[strings].is_loaded()
        });
        let strings = old_strings.unwrap_or_else(|| self.append(".strtab", elf::SHT_STRTAB));
        let header = &mut self.out.headers[table];
        header.sh_type.set(LE, elf::SHT_SYMTAB);
        header.sh_link.set(LE, strings as u32);
        header.sh_info.set(LE, locals as u32);
        header.sh_entsize.set(LE, size_of::<Symbol>() as u64);
        header.sh_addralign.set(LE, 8);
        (table, strings)
    }

    /// Puts the sections in their final order and numbers them, leaving out those that were removed.
    fn sort(self) -> Sections<'a> {
        let Sections { headers, mut contents, names_index, .. } = self.out;
        // What stays keeps its order, which the address of `.tbss` or of an empty section need not show.
        let mut reached = 0;
        let key = |(index, header): (usize, &SectionHeader)| {
            let address = header.sh_addr.get(LE);
            let stays = self.elf.sections.get(index).is_some_and(|old| old.header.sh_addr == header.sh_addr);
            if stays && is_loaded(header) {
                reached = address.max(reached);
            }
            let place = if stays { reached } else { address };
            (header.sh_type.get(LE) != elf::SHT_NULL)
                .then_some((if is_loaded(header) { place } else { u64::MAX }, index))
        };
        let mut order: Vec<_> = headers.iter().enumerate().skip(1).filter_map(key).collect();
        order.sort_unstable();

        let mut numbers = vec![0; headers.len()];
        (1..).zip(&order).for_each(|(number, &(_, index))| numbers[index] = number);
        let number = |old: U32<_>| U32::new(LE, numbers.get(old.get(LE) as usize).map_or(0, |&new| u32::from(new)));
        let renumbered = |&(_, index): &(u64, usize)| {
            let header = headers[index];
            let has_target = [elf::SHT_RELA, elf::SHT_REL].contains(&header.sh_type.get(LE))
                || header.sh_flags.get(LE).0 & elf::SHF_INFO_LINK.0 != 0;
            let sh_info = if has_target { number(header.sh_info) } else { header.sh_info };
            SectionHeader { sh_link: number(header.sh_link), sh_info, ..header }
        };
        Sections {
            headers: [blank_header()].into_iter().chain(order.iter().map(renumbered)).collect(),
            contents: [Vec::new()]
                .into_iter()
                .chain(order.iter().map(|&(_, index)| std::mem::take(&mut contents[index])))
                .collect(),
            names_index: numbers[names_index].into(),
            numbers,
        }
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
