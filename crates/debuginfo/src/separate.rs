//! Writes a separate debug file for a new program, as `objcopy --only-keep-debug` would leave it.

use crate::file::{File, LE};
use crate::new_section::NewSection;
use object::elf::{self, SectionFlags, SectionHeader64, Sym64, SymbolSection};
use object::{LittleEndian, pod};
use std::borrow::Cow;
use std::path::Path;

type Header = SectionHeader64<LittleEndian>;

pub struct SymbolTable<'s> {
    /// Their sections are numbered as in the old debug file, or are undefined and found by address.
    pub entries: Vec<Sym64<LittleEndian>>,
    pub locals: usize,
    pub strings: [&'s [u8]; 2],
}

/// The contents of `.gnu_debuglink`, whose last four bytes are for the debug file's checksum.
pub fn link_to(debug_file: &Path) -> Vec<u8> {
    let mut link = debug_file.file_name().unwrap_or_default().as_encoded_bytes().to_vec();
    link.resize((link.len() + 1).next_multiple_of(4) + 4, 0);
    link
}

struct Layout {
    out: Vec<u8>,
    headers: Vec<Header>,
    names: Vec<u8>,
}

impl Layout {
    fn add(&mut self, name: &[u8], mut header: Header, parts: &[Cow<[u8]>]) -> u32 {
        header.sh_name.set(LE, self.names.len() as u32);
        self.names.extend(name.iter().chain(&[0]));
        let start = self.out.len().next_multiple_of(8);
        self.out.resize(start, 0);
        parts.iter().for_each(|part| self.out.extend_from_slice(part));
        header.sh_offset.set(LE, start as u64);
        if header.sh_type.get(LE) != elf::SHT_NOBITS {
            header.sh_size.set(LE, (self.out.len() - start) as u64);
        }
        self.headers.push(header);
        self.headers.len() as u32 - 1
    }
}

/// `old` is the debug file of the program that `program` was made from.
pub fn debug_file(program: &[u8], old: &File, new: &[NewSection], symbols: SymbolTable) -> Option<Vec<u8>> {
    write(program, old, Some(new), symbols)
}

/// A debug file with nothing but symbols, whose sections are numbered as in `old`.
pub fn symbols_file(program: &[u8], old: &File, symbols: SymbolTable) -> Option<Vec<u8>> {
    write(program, old, None, symbols)
}

/// With `new`, the file has those sections, and the other unloaded ones of `old`.
fn write(program: &[u8], old: &File, new: Option<&[NewSection]>, mut symbols: SymbolTable) -> Option<Vec<u8>> {
    let file = File::parse(program)?;
    let (mut header, blank) = (*file.header, *file.sections.first()?.header);
    let segments = program.get(header.e_phoff.get(LE) as usize..)?;
    let mut segments =
        pod::slice_from_bytes::<elf::ProgramHeader64<_>>(segments, header.e_phnum.get(LE).into()).ok()?.0.to_vec();
    let mut layout = Layout {
        out: vec![0; size_of_val(&header) + size_of_val(&segments[..])],
        headers: vec![blank],
        names: vec![0],
    };
    let of_kind = |kind, alignment| {
        let mut header = blank;
        header.sh_type.set(LE, kind);
        header.sh_addralign.set(LE, alignment);
        header
    };

    // binutils takes a section's symbols from here only if it has the same place in both files.
    let loaded = &file.sections[..=file.sections.iter().rposition(|section| section.is_loaded())?];
    for section in &loaded[1..] {
        let (mut header, is_note) = (*section.header, section.header.sh_type.get(LE) == elf::SHT_NOTE);
        header.sh_type.set(LE, if is_note { elf::SHT_NOTE } else { elf::SHT_NOBITS });
        header.sh_link.set(LE, 0);
        header.sh_info.set(LE, 0);
        header.sh_flags.set(LE, SectionFlags(header.sh_flags.get(LE).0 & !elf::SHF_INFO_LINK.0));
        layout.add(section.name, header, &[if is_note { section.bytes } else { &[] }.into()]);
    }
    // The segments keep their addresses, by which tools place the symbols, and lose their contents.
    segments.retain(|segment| segment.p_type.get(LE) == elf::PT_LOAD);
    for segment in &mut segments {
        segment.p_offset.set(LE, segment.p_vaddr.get(LE) % segment.p_align.get(LE).max(1));
        segment.p_filesz.set(LE, 0);
    }

    let is_kept = |section: &&crate::file::Section| {
        let is_new = new.is_none_or(|new| new.iter().any(|new| new.name.as_bytes() == section.name));
        let is_plain = [elf::SHT_PROGBITS, elf::SHT_NOTE].contains(&section.header.sh_type.get(LE));
        // Trace probes are in the program, with those of the copies.
        is_plain
            && !is_new
            && !section.is_loaded()
            && ![&b".gnu_debuglink"[..], b".note.stapsdt"].contains(&section.name)
    };
    for section in old.sections.iter().filter(is_kept) {
        layout.add(section.name, *section.header, &[section.bytes.into()]);
    }
    for section in new.into_iter().flatten().filter(|section| !section.parts.is_empty()) {
        let mut header = of_kind(elf::SHT_PROGBITS, if section.is_compressed { 8 } else { 1 });
        header.sh_flags.set(LE, SectionFlags(elf::SHF_COMPRESSED.0 * u64::from(section.is_compressed)));
        layout.add(section.name.as_bytes(), header, &section.parts);
    }

    let number = |found: Option<usize>| found.map_or(elf::SHN_ABS, |index| SymbolSection(index as u16));
    // A section that has given its name to a new one has a prefix.
    let renumber = |old: &crate::file::Section| {
        let is_it = |name: &[u8]| name == old.name || name.strip_prefix(b".hotcold.old") == Some(old.name);
        number(loaded.iter().position(|new| new.is_loaded() && is_it(new.name)))
    };
    let numbers: Vec<_> = old.sections.iter().map(renumber).collect();
    for symbol in &mut symbols.entries {
        let value = symbol.st_value.get(LE);
        let covers = |header: &Header| value.wrapping_sub(header.sh_addr.get(LE)) < header.sh_size.get(LE);
        let section = match symbol.st_shndx.get(LE) {
            elf::SHN_UNDEF if symbol.st_size.get(LE) > 0 && value != 0 => {
                number(loaded.iter().rposition(|new| new.is_loaded() && covers(new.header)))
            }
            old @ elf::SHN_UNDEF => old,
            old => numbers.get(usize::from(old.0)).copied().unwrap_or(old),
        };
        symbol.st_shndx.set(LE, section);
    }
    let mut table = of_kind(elf::SHT_SYMTAB, 8);
    table.sh_link.set(LE, layout.add(b".strtab", of_kind(elf::SHT_STRTAB, 1), &symbols.strings.map(Cow::from)));
    table.sh_info.set(LE, symbols.locals as u32);
    table.sh_entsize.set(LE, size_of::<Sym64<LittleEndian>>() as u64);
    layout.add(b".symtab", table, &[pod::bytes_of_slice(&symbols.entries).into()]);
    let names = [&layout.names[..], b".shstrtab\0"].concat();
    let names = layout.add(b".shstrtab", of_kind(elf::SHT_STRTAB, 1), &[names.into()]);

    let Layout { mut out, headers, .. } = layout;
    out.resize(out.len().next_multiple_of(8), 0);
    header.e_shoff.set(LE, out.len() as u64);
    header.e_shnum.set(LE, u16::try_from(headers.len()).ok().filter(|&count| count < 0xff00)?);
    header.e_shstrndx.set(LE, SymbolSection(names as u16));
    header.e_phoff.set(LE, size_of_val(&header) as u64);
    header.e_phnum.set(LE, segments.len() as u16);
    out.extend(pod::bytes_of_slice(&headers));
    let start = [pod::bytes_of(&header), pod::bytes_of_slice(&segments)].concat();
    out[..start.len()].copy_from_slice(&start);
    Some(out)
}
