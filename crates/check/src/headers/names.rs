//! The names that `dladdr` gives to code, which crash reports and `backtrace_symbols` print.
//!
//! It searches the dynamic symbols for the innermost one that holds the address. The output has more of
//! those, in `.hotcold.dynsym`, which give new code the names of the old.

use super::loader_tables::symbols;
use crate::address::{New, Old};
use crate::file::{File, LE};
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
            .filter(|symbol| ![elf::SHN_UNDEF, elf::SHN_ABS].contains(&symbol.st_shndx.get(LE)))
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

    /// The names that `dladdr` may give for `address`, each with some code around it for which that holds.
    /// There are several if they are aliases, and there is `None` in a gap between symbols.
    fn at(&self, address: u64) -> impl Iterator<Item = (Range<u64>, Option<u32>)> {
        let (before, after) = self.0.split_at(self.0.partition_point(|extent| extent.0.start <= address));
        let (last_start, reach) = before.last().map_or((0, 0), |last| (last.0.start, last.2));
        let next = after.first().map_or(u64::MAX, |next| next.0.start);
        let reaching = before.iter().rev().take_while(move |extent| extent.2 > address);
        let covering = reaching.filter(move |extent| extent.0.end > address);
        let mut innermost = None;
        let aliases = covering.take_while(move |extent| *innermost.get_or_insert(extent.0.start) == extent.0.start);
        let names = aliases.map(move |(extent, name, _)| {
            // Some of the code before `address` may belong to a symbol within this one.
            let start = if extent.start == last_start { last_start } else { address };
            (start..extent.end.min(next), Some(*name))
        });
        names.chain((reach <= address).then_some((reach..next, None)))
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

    /// If `new` has a name of `old`, or neither has any: the code around each for which that holds.
    pub fn agree(&self, old: Old, new: New) -> Option<(Range<Old>, Range<New>)> {
        let (after, name) = self.new.at(new.0).next()?;
        let (before, _) = self.old.at(old.0).find(|before| before.1 == name)?;
        Some((Old(before.start)..Old(before.end), New(after.start)..New(after.end)))
    }
}
