//! Where the functions are, by FDEs and symbols together.

use crate::elf::{Elf, LE, Symbol, is_function};
use crate::unwind::EhFrameSection;
use hotcold_ids::{AddressRange, InputAddr, Table, id};
use object::elf::STB_LOCAL;
use rayon::prelude::*;
use std::ops::{Deref, Range};

id! {
    /// A [`Region`]. A function has the id of the region that holds its entry.
    RegionId
}

/// Lookups start from a table with an entry for so many bytes of code.
const GRANULE: u32 = 256;

/// One stretch of code: a function, or a part that the compiler split off one.
#[derive(Clone)]
pub struct Region {
    pub range: Range<InputAddr>,
    /// The offset of its FDE in `.eh_frame`.
    pub fde: Option<u32>,
    /// An index into [`Elf::name_table`].
    pub symbol: Option<u32>,
    /// Another FDE covers some of it.
    pub overlapped: bool,
}

/// Disjoint, and sorted by address.
pub struct Regions {
    list: Table<RegionId, Region>,
    code_start: InputAddr,
    first_in_granule: Vec<u32>,
    /// The executable sections, apart from the procedure linkage table.
    sections: Vec<Range<InputAddr>>,
    plt: Vec<Range<InputAddr>>,
}

impl Regions {
    pub fn find(elf: &Elf, eh_frame: &EhFrameSection) -> Self {
        let ranges = |plt: bool| {
            let mut found: Vec<_> =
                elf.sections.iter().filter(|s| s.is_code() && s.is_plt() == plt).map(|s| s.range()).collect();
            found.sort_by_key(|range| range.start);
            found
        };
        let sections = ranges(false);
        let in_section = |range: &Range<InputAddr>| {
            let section = sections.get(sections.partition_point(|section| section.end <= range.start));
            section.is_some_and(|section| section.start <= range.start && range.end <= section.end)
        };
        // At one address, an FDE comes first and then the best name.
        let mut found: Vec<(u8, Region)> = Vec::new();
        let region = |range, fde, symbol| Region { range, fde, symbol, overlapped: false };
        found.extend(eh_frame.fdes.iter().map(|(range, offset)| (0, region(range.clone(), Some(*offset), None))));
        // Under KCFI, the hash of a function's type lies before it, as a function of its own.
        let names = elf.name_table();
        let is_code = |symbol: &Symbol| is_function(symbol) && !names.name_starts_with(symbol, b"__cfi_");
        for (index, symbol, start) in names.defined().filter(|(_, symbol, _)| is_code(symbol)) {
            let end = start.saturating_add(symbol.st_size.get(LE).try_into().unwrap_or(u32::MAX));
            found.push((1 + u8::from(symbol.st_info.st_bind() == STB_LOCAL), region(start..end, None, Some(index))));
        }
        found.retain(|(_, region)| in_section(&region.range));
        found.par_sort_by_key(|(rank, region)| (region.range.start, *rank));

        let mut list: Vec<Region> = Vec::new();
        for (_, mut next) in found {
            match list.last_mut().filter(|last| next.range.start < last.range.end) {
                None if next.range.is_empty() => {}
                None => list.push(next),
                Some(last) if next.fde.is_none() => {
                    last.symbol = last.symbol.or(next.symbol.filter(|_| next.range.start == last.range.start));
                }
                Some(last) if last.range.start == next.range.start => last.overlapped = true,
                Some(last) => {
                    next.overlapped = last.fde.is_some();
                    last.overlapped |= next.overlapped;
                    last.range.end = next.range.start;
                    list.push(next);
                }
            }
        }
        let mut next = 0;
        let first_in_granule = (elf.code.every(GRANULE as usize))
            .map(|start| {
                next += list[next..].iter().take_while(|region| region.range.end <= start).count();
                next as u32
            })
            .collect();
        Self { list: list.into(), code_start: elf.code.start, first_in_granule, plt: ranges(true), sections }
    }

    pub fn par_ids(&self) -> impl IndexedParallelIterator<Item = RegionId> + use<> {
        (0..self.len()).into_par_iter().map(RegionId::from)
    }

    pub fn range(&self, region: RegionId) -> Range<InputAddr> {
        self.list[region].range.clone()
    }

    pub fn at(&self, address: InputAddr) -> Option<RegionId> {
        let first = *self.first_in_granule.get((address.distance_after(self.code_start)? / GRANULE) as usize)?;
        let (id, region) =
            (first..).zip(&self.list.raw[first as usize..]).find(|(_, region)| address < region.range.end)?;
        (region.range.start <= address).then_some(RegionId::new(id))
    }

    pub fn starting_at(&self, address: InputAddr) -> Option<RegionId> {
        self.at(address).filter(|&region| self.range(region).start == address)
    }

    pub fn touching(&self, range: Range<InputAddr>) -> Range<RegionId> {
        let first = self.list.partition_point(|region| region.range.end <= range.start);
        first..self.list.partition_point(|region| region.range.start < range.end)
    }

    /// Whether `address` lies in an executable section, or at its end. Data may lie between two.
    pub fn is_code(&self, address: InputAddr) -> bool {
        self.sections
            .get(self.sections.partition_point(|section| section.end < address))
            .is_some_and(|section| section.start <= address)
    }

    pub fn is_plt(&self, address: InputAddr) -> bool {
        self.plt.iter().any(|range| range.contains(&address))
    }

    /// The code that lies in no region.
    pub fn gaps(&self) -> Vec<Range<InputAddr>> {
        let mut gaps = Vec::new();
        for section in &self.sections {
            let mut start = section.start;
            for region in self.list[self.touching(section.clone())].iter().map(|region| &region.range) {
                gaps.push(start..region.start);
                start = region.end;
            }
            gaps.push(start..section.end);
        }
        gaps.retain(|gap| !gap.is_empty());
        gaps
    }
}

impl Deref for Regions {
    type Target = Table<RegionId, Region>;

    fn deref(&self) -> &Self::Target {
        &self.list
    }
}
