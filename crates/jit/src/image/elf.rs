//! Writes an image's ELF file.

use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use object::elf::*;

use crate::link::Class;
use crate::program::{PAGE, allocate};

const HEADER_SIZE: u64 = 64;
const PROGRAM_HEADER_SIZE: u64 = 56;
/// The size of a symbol, and also of a relocation.
const ENTRY_SIZE: u64 = 24;
/// Room for the dynamic section.
const DYNAMIC_ROOM: u64 = 4 * PAGE;

/// Appends numbers in the file's byte order.
macro_rules! put {
    ($out:expr, $($field:expr),+) => {{ $($out.extend_from_slice(&$field.to_le_bytes());)+ }};
}

/// A range of addresses that is handed out from its start. Zeros at the end take no room in the file.
#[derive(Default)]
pub struct Segment {
    pub start: u64,
    free: Range<u64>,
    bytes: Vec<u8>,
}

impl Segment {
    pub fn new(start: u64, capacity: u64) -> Self {
        Self { start, free: start..start.saturating_add(capacity), bytes: Vec::new() }
    }

    pub fn used(&self) -> Range<u64> {
        self.start..self.free.start.next_multiple_of(PAGE)
    }

    fn limit(&self) -> u64 {
        self.free.end.next_multiple_of(PAGE)
    }
}

pub struct Symbol {
    pub name: Vec<u8>,
    pub kind: SymbolType,
    /// `None` for an import.
    pub value: Option<u64>,
    pub size: u64,
    /// An import's library, as an index into [`File::needed`], and the name of its version.
    pub version: Option<(usize, &'static [u8])>,
}

impl Symbol {
    pub fn defined(name: &[u8], kind: SymbolType, value: u64, size: u64) -> Self {
        Self { name: name.to_vec(), kind, value: Some(value), size, version: None }
    }
}

#[derive(Default)]
pub struct ThreadLocals {
    pub start: u64,
    pub initialized: u64,
    pub size: u64,
    pub alignment: u64,
}

#[derive(Default)]
pub struct File {
    /// Code, constants, variables, large variables, and large constants that are zero.
    pub segments: [Segment; 5],
    pub session: Range<u64>,
    pub unwind_table: Range<u64>,
    /// The runtime's own, for debuggers.
    pub eh_frame: Range<u64>,
    pub thread_locals: ThreadLocals,
    pub preinit_array: Range<u64>,
    /// The dynamic loader and the entry point of an executable.
    pub start: Option<(OsString, u64)>,
    pub needed: Vec<OsString>,
    pub dynamic_symbols: Vec<Symbol>,
    pub debug_symbols: Vec<Symbol>,
    dynamic: Range<u64>,
    relocations: Vec<u8>,
    alignment: u64,
}

pub const FAR: usize = 3;
pub const FAR_ZEROS: usize = 4;

#[derive(Default)]
struct Strings(Vec<u8>);

impl Strings {
    fn add(&mut self, text: &[u8]) -> u32 {
        // The offset zero stands for no name.
        self.0.push(0);
        let offset = self.0.len() as u32;
        self.0.extend(text);
        offset
    }

    fn finish(mut self) -> Vec<u8> {
        self.0.push(0);
        self.0
    }
}

/// A range of addresses, of which the file has the first `file_size` bytes.
#[derive(Clone, Default)]
struct Part {
    addresses: Range<u64>,
    offset: u64,
    file_size: u64,
}

impl Part {
    fn within(&self, addresses: Range<u64>) -> Self {
        let offset = self.offset + (addresses.start - self.addresses.start);
        Self { offset, file_size: addresses.end - addresses.start, addresses }
    }

    /// Appends bytes to the file.
    fn append(out: &mut Vec<u8>, bytes: &[u8], addresses: Range<u64>, alignment: u64) -> Self {
        out.resize(out.len().next_multiple_of(alignment as usize), 0);
        out.extend(bytes);
        Self { addresses, offset: (out.len() - bytes.len()) as u64, file_size: bytes.len() as u64 }
    }
}

impl File {
    /// Takes the capacity of each [`Class`].
    pub fn new(capacities: [u64; 3]) -> Self {
        let (mut file, mut start) = (Self { alignment: PAGE, ..Self::default() }, PAGE);
        for (segment, capacity) in file.segments.iter_mut().zip(capacities) {
            *segment = Segment::new(start, capacity + DYNAMIC_ROOM);
            start = segment.limit();
        }
        file.reserve_session(start..start, [0; 2]);
        file
    }

    /// Large variables follow the session.
    pub fn reserve_session(&mut self, session: Range<u64>, [far, far_zeros]: [u64; 2]) {
        self.segments[FAR] = Segment::new(session.end, far);
        self.segments[FAR_ZEROS] = Segment::new(self.segments[FAR].limit(), far_zeros);
        self.session = session;
    }

    pub fn allocate(&mut self, segment: usize, size: u64, alignment: u64) -> Result<u64, String> {
        self.alignment = self.alignment.max(alignment);
        allocate(&mut self.segments[segment].free, size, alignment)
    }

    fn segment_at(&self, address: u64) -> usize {
        self.segments.iter().rposition(|segment| segment.start <= address).unwrap_or(0)
    }

    /// Allocated memory, which is zero at first.
    pub fn bytes(&mut self, address: u64, size: usize) -> &mut [u8] {
        let segment = &mut self.segments[self.segment_at(address)];
        let offset = (address - segment.start) as usize;
        if segment.bytes.len() < offset + size {
            segment.bytes.resize(offset + size, 0);
        }
        &mut segment.bytes[offset..][..size]
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) {
        self.bytes(address, bytes.len()).copy_from_slice(bytes);
    }

    pub fn add_constant(&mut self, bytes: &[u8]) -> Result<u64, String> {
        let address = self.allocate(Class::Constants as usize, bytes.len() as u64, 8)?;
        self.write(address, bytes);
        Ok(address)
    }

    /// Gives its address, which the program may ask for as `_DYNAMIC`.
    pub fn reserve_dynamic_section(&mut self, most_libraries: usize) -> Result<u64, String> {
        const OTHER_ENTRIES: usize = 24;
        let zeros = vec![0; 16 * (most_libraries + OTHER_ENTRIES)];
        self.dynamic = self.add_constant(&zeros).map(|start| start..start + zeros.len() as u64)?;
        Ok(self.dynamic.start)
    }

    /// `symbol` counts the dynamic symbols from one. The loader applies relocations in this order.
    pub fn relocate(&mut self, at: u64, kind: RelocationType, symbol: u32, addend: u64) {
        put!(self.relocations, at, kind.0, symbol, addend);
    }

    /// Gives the file, and the offset in it of the constants' segment less its address.
    pub fn finish(mut self) -> (Vec<u8>, u64) {
        let tables_start = self.segments[FAR_ZEROS].used().end;
        let (tables, dynamic, names) = self.dynamic_tables(tables_start);
        self.bytes(self.dynamic.start, self.dynamic.clone().count())[..dynamic.len()].copy_from_slice(&dynamic);
        let dynamic = self.dynamic.clone();

        let mut out = vec![0; PAGE as usize];
        let loaded =
            self.segments.each_ref().map(|segment| Part::append(&mut out, &segment.bytes, segment.used(), PAGE));
        let tables = Part::append(&mut out, &tables, tables_start..tables_start + tables.len() as u64, PAGE);
        let [code, constants, data, far, far_zeros] = &loaded;
        let first_page = Part { addresses: 0..PAGE, offset: 0, file_size: PAGE };
        let unbacked = |addresses: &Range<u64>| Part { addresses: addresses.clone(), ..Part::default() };
        let interpreter = self.start.as_ref().map_or(Vec::new(), |(path, _)| [path.as_bytes(), b"\0"].concat());
        let interpreter_part = first_page.within(PAGE - interpreter.len() as u64..PAGE);
        out[interpreter_part.offset as usize..][..interpreter.len()].copy_from_slice(&interpreter);
        let locals = &self.thread_locals;
        let locals_part = match locals.size {
            0 => Part::default(),
            size => Part { file_size: locals.initialized, ..constants.within(locals.start..locals.start + size) },
        };

        let (read, write) = (PF_R.0, PF_R.0 | PF_W.0);
        let mut headers = vec![
            (PT_INTERP, read, interpreter_part.clone(), 1),
            (PT_LOAD, read, first_page.clone(), self.alignment),
            (PT_LOAD, read | PF_X.0, code.clone(), PAGE),
            (PT_LOAD, write, constants.clone(), PAGE),
            (PT_LOAD, write, data.clone(), PAGE),
            // So the unwinder takes compiled code for a part of this file, and looks in its table.
            (PT_LOAD, read, unbacked(&self.session), PAGE),
            (PT_LOAD, write, far.clone(), PAGE),
            (PT_LOAD, read, far_zeros.clone(), PAGE),
            (PT_LOAD, read, tables.clone(), PAGE),
            (PT_DYNAMIC, write, constants.within(dynamic.clone()), 8),
            (PT_TLS, read, locals_part, locals.alignment),
            (PT_GNU_EH_FRAME, read, unbacked(&self.unwind_table), 4),
            (PT_GNU_RELRO, read, constants.clone(), 1),
        ];
        headers.retain(|(_, _, part, _)| !part.addresses.is_empty());
        headers.push((PT_GNU_STACK, write, Part::default(), 16));
        let headers_end = HEADER_SIZE + PROGRAM_HEADER_SIZE * (headers.len() as u64 + 1);
        headers.insert(0, (PT_PHDR, read, first_page.within(HEADER_SIZE..headers_end), 8));

        let extras = [interpreter_part, constants.within(dynamic), tables.within(names)];
        let (sections_offset, sections) = self.append_sections(&mut out, &loaded, extras);

        let mut start = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
        let entry = self.start.as_ref().map_or(0, |&(_, entry)| entry);
        put!(start, ET_DYN.0, EM_X86_64.0, 1u32, entry, HEADER_SIZE, sections_offset, 0u32, HEADER_SIZE as u16);
        put!(start, PROGRAM_HEADER_SIZE as u16, headers.len() as u16, 64u16, sections, sections - 1);
        for (kind, flags, Part { addresses, offset, file_size }, alignment) in headers {
            let size = addresses.end - addresses.start;
            put!(start, kind.0, flags, offset, addresses.start, addresses.start, file_size, size, alignment);
        }
        out[..start.len()].copy_from_slice(&start);
        (out, constants.offset.wrapping_sub(constants.addresses.start))
    }

    /// Gives the tables that are to lie at `start`, the dynamic section, and where its names are.
    fn dynamic_tables(&self, start: u64) -> (Vec<u8>, Vec<u8>, Range<u64>) {
        let mut names = Strings::default();
        let needed: Vec<u32> = self.needed.iter().map(|path| names.add(path.as_bytes())).collect();
        let symbols = self.symbol_table(&self.dynamic_symbols, &mut names);

        // A bucket holds its last symbol, and each symbol's chain entry the one before.
        let count = self.dynamic_symbols.len() + 1;
        let (mut buckets, mut chains) = (vec![0u32; count | 1], vec![0u32; count]);
        for (index, symbol) in self.dynamic_symbols.iter().enumerate().filter(|(_, symbol)| symbol.value.is_some()) {
            let bucket = &mut buckets[hash(&symbol.name) as usize % (count | 1)];
            chains[index + 1] = std::mem::replace(bucket, index as u32 + 1);
        }
        let sizes = [buckets.len() as u32, count as u32];
        let hashes: Vec<u8> = sizes.iter().chain(&buckets).chain(&chains).flat_map(|word| word.to_le_bytes()).collect();

        // Versions count from 2. Each gets a `Verneed` with one `Vernaux`.
        let mut versions: Vec<_> = self.dynamic_symbols.iter().filter_map(|symbol| symbol.version).collect();
        versions.sort_unstable();
        versions.dedup();
        let (mut indices, mut needs) = (vec![0; 2], Vec::new());
        for symbol in &self.dynamic_symbols {
            put!(indices, symbol.version.map_or(1, |own| versions.partition_point(|&other| other < own) as u16 + 2));
        }
        for (index, &(library, name)) in versions.iter().enumerate() {
            put!(needs, 1u16, 1u16, needed[library], 16u32, if index + 1 < versions.len() { 32u32 } else { 0 });
            put!(needs, hash(name), 0u16, index as u16 + 2, names.add(name), 0u32);
        }

        let (names, mut tables) = (names.finish(), Vec::new());
        let mut add = |bytes: &[u8]| start + Part::append(&mut tables, bytes, 0..0, 8).offset;
        let names_start = add(&names);
        let mut entries: Vec<(DynamicTag, u64)> = needed.iter().map(|&name| (DT_NEEDED, name.into())).collect();
        entries.extend([(DT_STRTAB, names_start), (DT_STRSZ, names.len() as u64), (DT_HASH, add(&hashes))]);
        entries.extend([(DT_SYMTAB, add(&symbols)), (DT_SYMENT, ENTRY_SIZE), (DT_RELAENT, ENTRY_SIZE)]);
        entries.extend([(DT_RELA, add(&self.relocations)), (DT_RELASZ, self.relocations.len() as u64)]);
        if !versions.is_empty() {
            let count = versions.len() as u64;
            entries.extend([(DT_VERSYM, add(&indices)), (DT_VERNEED, add(&needs)), (DT_VERNEEDNUM, count)]);
        }
        if !self.preinit_array.is_empty() {
            let Range { start, end } = self.preinit_array;
            entries.extend([(DT_PREINIT_ARRAY, start), (DT_PREINIT_ARRAYSZ, end - start)]);
        }
        entries.extend(self.start.iter().flat_map(|_| [(DT_DEBUG, 0), (DT_FLAGS_1, DF_1_PIE.0 as _)]));
        let mut dynamic = Vec::new();
        entries.into_iter().chain([(DT_NULL, 0)]).for_each(|(tag, value)| put!(dynamic, tag.0, value));
        (tables, dynamic, names_start..names_start + names.len() as u64)
    }

    /// Section `n + 1` is segment `n`. Imports are weak, as some serve only code that may never exist.
    fn symbol_table(&self, symbols: &[Symbol], names: &mut Strings) -> Vec<u8> {
        let mut table = vec![0; ENTRY_SIZE as usize];
        for symbol in symbols {
            let (binding, section) = match symbol.value {
                Some(value) => (STB_GLOBAL, self.segment_at(value) as u16 + 1),
                None => (STB_WEAK, 0),
            };
            let info = binding.0 << 4 | symbol.kind.0;
            put!(table, names.add(&symbol.name), info, 0u8, section, symbol.value.unwrap_or(0), symbol.size);
        }
        table
    }

    /// Only debuggers read these. They get no section of dynamic symbols, or a breakpoint on a
    /// function would also stop at its stub. Gives the headers' offset and their number.
    fn append_sections(&self, out: &mut Vec<u8>, loaded: &[Part; 5], extras: [Part; 3]) -> (u64, u16) {
        const DYNSTR: u32 = 9;
        const STRTAB: u32 = 11;
        let ([code, constants, data, far, far_zeros], [interpreter, dynamic, dynamic_names]) = (loaded.clone(), extras);
        // Sections must not overlap. The runtime's constants come first, and then the dynamic section.
        let eh_frame = if self.eh_frame.is_empty() { Part::default() } else { constants.within(self.eh_frame.clone()) };
        let constants = constants.within(dynamic.addresses.end..constants.addresses.start + constants.file_size);
        let mut names = Strings::default();
        let symbols = Part::append(out, &self.symbol_table(&self.debug_symbols, &mut names), 0..0, 8);
        let (read, write) = (SHF_ALLOC.0, SHF_ALLOC.0 | SHF_WRITE.0);
        let sections = [
            (".text", SHT_PROGBITS, read | SHF_EXECINSTR.0, code, 0, 0),
            (".data.rel.ro", SHT_PROGBITS, write, constants, 0, 0),
            (".data", SHT_PROGBITS, write, data, 0, 0),
            (".ldata", SHT_PROGBITS, write, far, 0, 0),
            (".lrodata", SHT_PROGBITS, read, far_zeros, 0, 0),
            (".eh_frame", SHT_PROGBITS, read, eh_frame, 0, 0),
            (".interp", SHT_PROGBITS, read, interpreter, 0, 0),
            (".dynamic", SHT_DYNAMIC, write, dynamic, DYNSTR, 16),
            (".dynstr", SHT_STRTAB, read, dynamic_names, 0, 0),
            (".symtab", SHT_SYMTAB, 0, symbols, STRTAB, ENTRY_SIZE),
        ];
        let mut sections: Vec<_> =
            sections.into_iter().map(|section| (names.add(section.0.as_bytes()), section)).collect();
        let name = names.add(b".strtab");
        sections.push((name, ("", SHT_STRTAB, 0, Part::append(out, &names.finish(), 0..0, 1), 0, 0)));
        let (offset, count) = (Part::append(out, &[0; 64], 0..0, 8).offset, sections.len() as u16 + 1);
        for (name, (_, kind, flags, part, link, entry_size)) in sections {
            let first_global = u32::from(kind == SHT_SYMTAB);
            put!(out, name, kind.0, flags, part.addresses.start, part.offset, part.file_size);
            put!(out, link, first_global, 1u64, entry_size);
        }
        (offset, count)
    }
}
