//! What relocations say about the addresses in a file.

use super::file::Elf;
use super::records::{LE, records};
use super::section::Section;
use super::symbols::symbol_address;
use hotcold_ids::InputAddr;
use hotcold_isa::DynamicRelocation;
use object::LittleEndian;
use object::elf::{self, RelocationType};
use rustc_hash::FxHashMap;

type Rela = elf::Rela64<LittleEndian>;

/// A word that the loader sets to an address in this file.
#[derive(Clone, Copy)]
pub struct Pointer {
    pub place: InputAddr,
    pub value: InputAddr,
    pub source: Source,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// A fixed distance from where the file is loaded.
    Stored,
    /// A dynamic symbol, which another file may override.
    Symbol,
    /// A symbol plus an offset, or a resolver that the loader calls.
    Derived,
}

#[derive(Default)]
pub struct DynamicRelocations {
    /// Sorted by place.
    pub pointers: Vec<Pointer>,
    /// The dynamic symbol that each slot of the global offset table receives.
    pub slots: FxHashMap<InputAddr, u32>,
    /// The other places that the loader fills from a dynamic symbol, with that symbol. Sorted.
    by_symbol: Vec<(InputAddr, u32)>,
}

impl DynamicRelocations {
    pub fn read(elf: &Elf) -> Self {
        let mut found = Self::default();
        for section in elf.sections.iter().filter(|section| section.is_loaded()) {
            match section.kind {
                elf::SHT_RELA => found.read_explicit(elf, section),
                elf::SHT_RELR => found.read_packed(elf, section),
                _ => {}
            }
        }
        found.pointers.sort_by_key(|pointer| pointer.place);
        found.by_symbol.sort_unstable();
        found
    }

    /// The dynamic symbol whose address the loader puts at `place`.
    pub fn symbol_at(&self, place: InputAddr) -> Option<u32> {
        let found = || self.by_symbol.binary_search_by_key(&place, |pair| pair.0).ok();
        self.slots.get(&place).copied().or_else(|| Some(self.by_symbol[found()?].1))
    }

    /// The address in this file that a word holds once it is loaded, unless another file overrides it.
    pub fn value_at(&self, elf: &Elf, place: InputAddr) -> Option<InputAddr> {
        let by_symbol = || symbol_address(elf.exports.entries.get(*self.slots.get(&place)? as usize)?);
        let stored = || InputAddr::checked(u64::from_le_bytes(elf.read(place)?)).filter(|_| !elf.position_independent);
        self.pointer_at(place).map(|pointer| pointer.value).or_else(by_symbol).or_else(stored)
    }

    /// Whether the loader changes the field at `place`.
    pub fn changes(&self, place: InputAddr) -> bool {
        self.symbol_at(place).is_some() || self.pointer_at(place).is_some()
    }

    pub fn pointer_at(&self, place: InputAddr) -> Option<&Pointer> {
        self.pointers.binary_search_by_key(&place, |pointer| pointer.place).ok().map(|index| &self.pointers[index])
    }

    fn read_explicit(&mut self, elf: &Elf, section: &Section) {
        for rela in records::<Rela>(section.bytes) {
            let Some(place) = InputAddr::checked(rela.r_offset.get(LE)) else { continue };
            let (addend, symbol) = (rela.r_addend.get(LE) as u64, rela.r_sym(LE, false));
            let (value, source) = match elf.arch.dynamic_relocation(rela.r_type(LE, false)) {
                Some(DynamicRelocation::Relative) => (addend, Source::Stored),
                Some(DynamicRelocation::Resolver) => (addend, Source::Derived),
                Some(DynamicRelocation::Slot) => {
                    self.slots.insert(place, symbol);
                    continue;
                }
                Some(DynamicRelocation::Derived) => {
                    self.by_symbol.push((place, symbol));
                    continue;
                }
                Some(DynamicRelocation::Word) => {
                    self.by_symbol.push((place, symbol));
                    let Some(symbol) = elf.exports.entries.get(symbol as usize) else { continue };
                    let Some(base) = symbol_address(symbol) else { continue };
                    (addend.wrapping_add(base.into()), if addend == 0 { Source::Symbol } else { Source::Derived })
                }
                None => continue,
            };
            self.pointers.extend(InputAddr::checked(value).map(|value| Pointer { place, value, source }));
        }
    }

    /// Reads `SHT_RELR`. An even word is a place, and an odd one is a bitmap of the 63 places that follow. The places need
    /// not be in order: one that is out of step with its neighbours may lie within an earlier bitmap's span.
    fn read_packed(&mut self, elf: &Elf, section: &Section) {
        let mut next = 0u64;
        for word in section.bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)) {
            let (first, bitmap, span) = if word & 1 == 0 { (word, 1, 8) } else { (next, word >> 1, 63 * 8) };
            for place in (0..63)
                .filter(|bit| bitmap >> bit & 1 == 1)
                .filter_map(|bit| InputAddr::checked(first.saturating_add(bit * 8)))
            {
                let value = elf.read(place).map(u64::from_le_bytes).and_then(InputAddr::checked);
                self.pointers.extend(value.map(|value| Pointer { place, value, source: Source::Stored }));
            }
            next = first.saturating_add(span);
        }
    }
}

/// A relocation that the linker applied and, under `--emit-relocs`, kept.
pub struct Applied {
    pub place: InputAddr,
    pub kind: RelocationType,
    rela: Rela,
}

impl Applied {
    /// The symbol's address plus the addend.
    pub fn target(&self, elf: &Elf) -> Option<InputAddr> {
        let base = symbol_address(elf.symbols.entries.get(self.rela.r_sym(LE, false) as usize)?)?;
        InputAddr::checked(u64::from(base).wrapping_add_signed(self.rela.r_addend.get(LE)))
    }
}

/// Each loaded section for which relocations were kept, with them.
pub fn applied<'e, 'a>(
    elf: &'e Elf<'a>,
) -> impl Iterator<Item = (&'e Section<'a>, impl Iterator<Item = Applied> + use<'a>)> {
    elf.sections.iter().filter(|section| section.is_static_relocations()).filter_map(|section| {
        let target = elf.sections.get(section.header.sh_info.get(LE) as usize).filter(|target| target.is_loaded())?;
        let relocations = records::<Rela>(section.bytes).iter();
        Some((
            target,
            relocations.map(|&rela| Applied {
                place: InputAddr::new(rela.r_offset.get(LE) as u32),
                kind: rela.r_type(LE, false),
                rela,
            }),
        ))
    })
}
