//! Links one relocatable x86-64 object into an image, or into the memory of a running one.

use object::elf::{self, FileHeader64, SectionHeader64, Sym64};
use object::read::elf::{FileHeader, Rela, SectionHeader, SectionTable, Sym, SymbolTable};
use object::{LittleEndian as LE, SectionIndex, SymbolIndex};
use rustc_hash::FxHashMap;

use crate::program::Place;

type Elf = FileHeader64<LE>;

#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Code,
    Constants,
    Data,
}

/// Where an object goes.
pub trait Target {
    fn resolve(&mut self, name: &str) -> Result<Place, String>;
    fn write(&mut self, address: u64, bytes: &[u8]);
    /// What to store at `at` so that it comes to hold the absolute address of `place + addend`.
    fn pointer(&mut self, at: u64, place: Place, addend: u64) -> Result<u64, String>;
    /// Makes a GOT cell for an address in the image.
    fn cell(&mut self, place: Place) -> Result<u64, String>;
}

pub struct Definition<'a> {
    pub name: std::borrow::Cow<'a, str>,
    pub address: u64,
    pub size: u64,
    pub is_local: bool,
    pub is_weak: bool,
    pub is_hidden: bool,
}

pub struct Object<'a> {
    bytes: &'a [u8],
    sections: SectionTable<'a, Elf>,
    symbols: SymbolTable<'a, Elf>,
    /// Of each section that has been placed.
    addresses: Vec<Option<u64>>,
    commons: FxHashMap<usize, u64>,
}

fn malformed(error: object::Error) -> String {
    format!("the code generator's object is malformed: {error}")
}

impl<'a> Object<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, String> {
        let sections = Elf::parse(bytes).and_then(|header| header.sections(LE, bytes)).map_err(malformed)?;
        let symbols = sections.symbols(LE, bytes, elf::SHT_SYMTAB).map_err(malformed)?;
        Ok(Self { bytes, addresses: vec![None; sections.len()], sections, symbols, commons: FxHashMap::default() })
    }

    /// More than linking it takes of any one segment.
    pub fn footprint(&self) -> u64 {
        let sections = self.sections.iter().map(|section| section.sh_size(LE) + section.sh_addralign(LE));
        let commons = self.symbols.iter().filter(|symbol| symbol.is_common(LE));
        sections.chain(commons.map(|symbol| symbol.st_size(LE) + symbol.st_value(LE))).sum::<u64>()
            + 32 * self.symbols.len() as u64
    }

    fn name(&self, section: &SectionHeader64<LE>) -> &'a [u8] {
        self.sections.section_name(LE, section).unwrap_or_default()
    }

    /// The address of a section, if it has been placed, and its bytes.
    pub fn section(&self, name: &str) -> Option<(Option<u64>, &'a [u8])> {
        let (index, section) = self.sections.section_by_name(LE, name.as_bytes())?;
        Some((self.addresses[index.0], section.data(LE, self.bytes).ok()?))
    }

    /// `allocate` takes a class, a section's name, a size and an alignment.
    pub fn place(
        &mut self,
        mut allocate: impl FnMut(Class, &[u8], u64, u64) -> Result<u64, String>,
    ) -> Result<(), String> {
        for (index, section) in self.sections.enumerate() {
            let (name, has) = (self.name(section), |flag| section.sh_flags(LE).contains(flag));
            // These are writable only so that a loader can relocate them.
            let is_relocated = name.starts_with(b".data.rel.ro") || name.starts_with(b".data.DW.ref.");
            let class = match () {
                () if !has(elf::SHF_ALLOC) => continue,
                () if has(elf::SHF_TLS) => return Err("a thread-local defined in assembly is not supported".into()),
                () if has(elf::SHF_EXECINSTR) => Class::Code,
                () if has(elf::SHF_WRITE) && !is_relocated && !self.holds_only_caught_types(index) => Class::Data,
                () => Class::Constants,
            };
            self.addresses[index.0] = Some(allocate(class, name, section.sh_size(LE), section.sh_addralign(LE))?);
        }
        for (index, symbol) in self.symbols.enumerate().filter(|(_, symbol)| symbol.is_common(LE)) {
            self.commons.insert(index.0, allocate(Class::Data, b"", symbol.st_size(LE), symbol.st_value(LE))?);
        }
        Ok(())
    }

    /// The code generator puts the pointers by which an LSDA names types into `.data`, where they
    /// would take a page for each function.
    fn holds_only_caught_types(&self, data: SectionIndex) -> bool {
        let is_inside = |index| {
            let symbol = self.symbols.symbol(index);
            symbol.and_then(|symbol| self.symbols.symbol_section(LE, symbol, index)) == Ok(Some(data))
        };
        let mut users = self.sections.iter().filter(|section| {
            let relocations = section.rela(LE, self.bytes).ok().flatten().map_or(&[][..], |(all, _)| all);
            relocations.iter().any(|relocation| is_inside(SymbolIndex(relocation.r_sym(LE, false) as usize)))
        });
        self.section(".gcc_except_table").is_some()
            && users.all(|user| self.name(user) == b".rela.gcc_except_table")
            && !self.symbols.enumerate().any(|(index, symbol)| !symbol.is_local() && is_inside(index))
    }

    fn address_of(&self, index: SymbolIndex, symbol: &Sym64<LE>) -> Option<u64> {
        match self.symbols.symbol_section(LE, symbol, index).ok()? {
            Some(section) => Some((*self.addresses.get(section.0)?)? + symbol.st_value(LE)),
            None => self.commons.get(&index.0).copied(),
        }
    }

    fn symbol_name(&self, symbol: &Sym64<LE>) -> std::borrow::Cow<'a, str> {
        String::from_utf8_lossy(self.symbols.symbol_name(LE, symbol).unwrap_or_default())
    }

    pub fn definitions(&self) -> impl Iterator<Item = Definition<'a>> {
        self.symbols.enumerate().filter(|(_, symbol)| symbol.st_name(LE) != 0).filter_map(|(index, symbol)| {
            Some(Definition {
                address: self.address_of(index, symbol)?,
                name: self.symbol_name(symbol),
                size: symbol.st_size(LE),
                is_local: symbol.is_local(),
                is_weak: symbol.is_weak(),
                is_hidden: symbol.st_visibility() == elf::STV_HIDDEN,
            })
        })
    }

    /// The symbols that stand for numbers, as `.set` makes them.
    pub fn numbers(&self) -> impl Iterator<Item = (std::borrow::Cow<'a, str>, u64)> {
        let numbers = self.symbols.iter().filter(|symbol| symbol.is_absolute(LE) && symbol.st_type() != elf::STT_FILE);
        numbers.map(|symbol| (self.symbol_name(symbol), symbol.st_value(LE)))
    }

    /// Relocates and writes the sections. Gives the start and the FDE of each piece of code.
    pub fn write(&self, target: &mut impl Target) -> Result<Vec<(u64, u64)>, String> {
        let mut contents = Vec::with_capacity(self.sections.len());
        for (section, address) in self.sections.iter().zip(&self.addresses) {
            let bytes = if address.is_some() { section.data(LE, self.bytes).map_err(malformed)? } else { &[] };
            contents.push(bytes.to_vec());
        }
        let mut cells = FxHashMap::default();
        for section in self.sections.iter() {
            let Some((relocations, _)) = section.rela(LE, self.bytes).map_err(malformed)? else { continue };
            let SectionIndex(patched) = section.info_link(LE);
            let Some(&Some(start)) = self.addresses.get(patched) else { continue };
            for relocation in relocations {
                let offset = relocation.r_offset(LE);
                let (value, size) = self.evaluate(relocation, start + offset, target, &mut cells)?;
                let field = contents[patched].get_mut(offset as usize..offset as usize + size);
                field.ok_or("a relocation lies outside its section")?.copy_from_slice(&value.to_le_bytes()[..size]);
            }
        }
        let mut frames = Vec::new();
        for ((section, address), bytes) in self.sections.iter().zip(&self.addresses).zip(&contents) {
            if let Some(address) = address.filter(|_| !bytes.is_empty()) {
                target.write(address, bytes);
                if self.name(section) == b".eh_frame" {
                    frames.extend(frames_in(bytes, address));
                }
            }
        }
        frames.sort_unstable();
        Ok(frames)
    }

    /// A relocation's value and its size in bytes.
    fn evaluate(
        &self,
        relocation: &elf::Rela64<LE>,
        at: u64,
        target: &mut impl Target,
        cells: &mut FxHashMap<usize, u64>,
    ) -> Result<(u64, usize), String> {
        let (kind, addend) = (relocation.r_type(LE, false), relocation.r_addend(LE) as u64);
        let index = SymbolIndex(relocation.r_sym(LE, false) as usize);
        if kind == elf::R_X86_64_NONE {
            return Ok((0, 0));
        }
        let symbol = self.symbols.symbol(index).map_err(malformed)?;
        let place = match self.address_of(index, symbol) {
            Some(address) => Place::Near(address),
            None => target.resolve(&self.symbol_name(symbol))?,
        };
        let unsupported = || format!("the relocation {kind:?} against `{}` is not supported", self.symbol_name(symbol));
        let destination = match (kind, place) {
            (elf::R_X86_64_64, _) => return Ok((target.pointer(at, place, addend)?, 8)),
            (elf::R_X86_64_PC32 | elf::R_X86_64_PLT32 | elf::R_X86_64_PC64, Place::Imported { stub, .. }) => stub,
            (elf::R_X86_64_PC32 | elf::R_X86_64_PLT32 | elf::R_X86_64_PC64, _) => place.address(),
            (elf::R_X86_64_GOTTPOFF | elf::R_X86_64_TLSGD, Place::ThreadLocal { cell }) => Some(cell),
            (elf::R_X86_64_GOTPCREL | elf::R_X86_64_GOTPCRELX | elf::R_X86_64_REX_GOTPCRELX, _) => Some(match place {
                Place::Imported { cell, .. } => cell,
                _ if cells.contains_key(&index.0) => cells[&index.0],
                _ => *cells.entry(index.0).or_insert(target.cell(place)?),
            }),
            _ => None,
        };
        let distance = destination.ok_or_else(unsupported)?.wrapping_add(addend).wrapping_sub(at);
        if kind == elf::R_X86_64_PC64 {
            return Ok((distance, 8));
        }
        i32::try_from(distance as i64).map(|_| (distance, 4)).map_err(|_| unsupported())
    }

    /// A copy for a debugger, whose section headers say where the sections are.
    pub fn located_at(&self, base: u64) -> Vec<u8> {
        let mut copy = self.bytes.to_vec();
        for (section, address) in self.sections.iter().zip(&self.addresses) {
            let field = (&raw const section.sh_addr) as usize - self.bytes.as_ptr() as usize;
            copy[field..][..8].copy_from_slice(&address.map_or(0, |address| base + address).to_le_bytes());
        }
        copy
    }
}

/// Walks a relocated `.eh_frame`. Each entry starts with its length and, unless it is a CIE, with a
/// nonzero word. In position-independent code an FDE then has the distance to its code.
fn frames_in(bytes: &[u8], address: u64) -> impl Iterator<Item = (u64, u64)> {
    let word = |at: usize| Some(i32::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
    let entries = std::iter::successors(Some(0), move |&at| Some(at + 4 + word(at)? as u32 as usize));
    entries.filter(move |&at| word(at + 4).is_some_and(|id| id != 0)).filter_map(move |at| {
        let fde = address + at as u64;
        Some(((fde + 8).wrapping_add_signed(word(at + 8)?.into()), fde))
    })
}
