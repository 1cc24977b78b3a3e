//! Which dynamic symbols cover an address of code, so that `dladdr` may name it by them.

use crate::file::{File, LE};
use crate::loader_tables::symbols;
use object::elf;
use object::read::elf::SectionHeader;
use std::ops::Range;

/// By address: each symbol's extent, its name's offset, and the highest end up to it.
struct Extents(Vec<(Range<u64>, u32, u64)>);

impl Extents {
    fn of(file: &File, section: &str) -> Option<Self> {
        let all = symbols(file.section(section)?.data(LE, file.data).ok()?).iter();
        let named = all.filter(|symbol| symbol.st_bind() != elf::STB_LOCAL && symbol.st_type() != elf::STT_TLS);
        let mut extents: Vec<_> = named
            .filter(|symbol| symbol.st_shndx.get(LE) != elf::SHN_UNDEF)
            .map(|symbol| (symbol.st_value.get(LE), symbol.st_size.get(LE), symbol.st_name.get(LE)))
            .map(|(start, size, name)| (start..start.saturating_add(size), name, 0))
            .collect();
        extents.sort_unstable_by_key(|extent| extent.0.start);
        let mut reach = 0;
        for extent in &mut extents {
            reach = extent.0.end.max(reach);
            extent.2 = reach;
        }
        Some(Self(extents))
    }

    fn at(&self, address: u64) -> impl Iterator<Item = u32> {
        let before = self.0[..self.0.partition_point(|extent| extent.0.start <= address)].iter().rev();
        let reaching = before.take_while(move |extent| extent.2 > address);
        reaching.filter(move |extent| extent.0.end > address).map(|extent| extent.1)
    }
}

pub struct Names {
    old: Extents,
    new: Extents,
}

impl Names {
    /// `None` if the output names no new code.
    pub fn of(original: &File, output: &File) -> Option<Self> {
        Some(Self { new: Extents::of(output, ".hotcold.dynsym")?, old: Extents::of(original, ".dynsym")? })
    }

    /// Whether new code has a name of the old code, or neither has any.
    pub fn agree(&self, old: u64, new: u64) -> bool {
        match self.new.at(new).next() {
            Some(name) => self.old.at(old).any(|known| known == name),
            None => self.old.at(old).next().is_none(),
        }
    }
}
