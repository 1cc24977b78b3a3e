//! Where the functions are, by frame descriptions and symbols together.

use crate::Address;
use crate::elf::{Elf, LE, Symbol, SymbolTable};
use crate::unwind::frames::FrameSection;
use object::elf::{STB_LOCAL, STT_FUNC, STT_GNU_IFUNC};
use rayon::prelude::*;
use std::ops::{Deref, Range};

pub type RegionId = u32;

/// Lookups start from a table with an entry for so many bytes of code.
const GRANULE: u32 = 256;

/// One stretch of code: a function, or a part that the compiler split off one.
#[derive(Clone)]
pub struct Region {
    pub range: Range<Address>,
    /// The offset of its description in `.eh_frame`.
    pub frame: Option<u32>,
    /// An index into [`name_table`].
    pub symbol: Option<u32>,
    /// Another frame description covers some of it.
    pub overlapped: bool,
}

/// Disjoint, and sorted by address.
pub struct Regions {
    list: Vec<Region>,
    code_start: Address,
    first_in_granule: Vec<RegionId>,
    /// The executable sections, apart from the procedure linkage table.
    sections: Vec<Range<Address>>,
    plt: Vec<Range<Address>>,
}

/// The table that names functions.
pub fn name_table<'a>(elf: &Elf<'a>) -> SymbolTable<'a> {
    if elf.symbols.section.is_some() { elf.symbols } else { elf.exports }
}

pub fn is_function(symbol: &Symbol) -> bool {
    matches!(symbol.st_info.st_type(), STT_FUNC | STT_GNU_IFUNC)
}

impl Regions {
    pub fn find(elf: &Elf, frames: &FrameSection) -> Self {
        let ranges = |plt: bool| {
            let mut found: Vec<_> =
                elf.sections.iter().filter(|s| s.is_code() && s.is_plt() == plt).map(|s| s.range()).collect();
            found.sort_by_key(|range| range.start);
            found
        };
        let sections = ranges(false);
        let in_section = |range: &Range<Address>| {
            let section = sections.get(sections.partition_point(|section| section.end <= range.start));
            section.is_some_and(|section| section.start <= range.start && range.end <= section.end)
        };
        // At one address, a description comes first and then the best name.
        let mut found: Vec<(u8, Region)> = Vec::new();
        let region = |range, frame, symbol| Region { range, frame, symbol, overlapped: false };
        found.extend(frames.described.iter().map(|(range, offset)| (0, region(range.clone(), Some(*offset), None))));
        // Under KCFI, the hash of a function's type lies before it, as a function of its own.
        let names = name_table(elf);
        let is_code = |symbol: &Symbol| is_function(symbol) && !names.name_starts_with(symbol, b"__cfi_");
        for (index, symbol, start) in names.defined().filter(|(_, symbol, _)| is_code(symbol)) {
            let end = start.saturating_add(symbol.st_size.get(LE).try_into().unwrap_or(Address::MAX));
            found.push((1 + u8::from(symbol.st_info.st_bind() == STB_LOCAL), region(start..end, None, Some(index))));
        }
        found.retain(|(_, region)| in_section(&region.range));
        found.par_sort_by_key(|(rank, region)| (region.range.start, *rank));

        let mut list: Vec<Region> = Vec::new();
        for (_, mut next) in found {
            match list.last_mut().filter(|last| next.range.start < last.range.end) {
                None if next.range.is_empty() => {}
                None => list.push(next),
                Some(last) if next.frame.is_none() => {
                    last.symbol = last.symbol.or(next.symbol.filter(|_| next.range.start == last.range.start));
                }
                Some(last) if last.range.start == next.range.start => last.overlapped = true,
                Some(last) => {
                    next.overlapped = last.frame.is_some();
                    last.overlapped |= next.overlapped;
                    last.range.end = next.range.start;
                    list.push(next);
                }
            }
        }
        let mut next = 0;
        let first_in_granule = (elf.code.clone().step_by(GRANULE as usize))
            .map(|start| {
                next += list[next..].iter().take_while(|region| region.range.end <= start).count();
                next as RegionId
            })
            .collect();
        Self { list, code_start: elf.code.start, first_in_granule, plt: ranges(true), sections }
    }

    pub fn range(&self, region: RegionId) -> Range<Address> {
        self.list[region as usize].range.clone()
    }

    pub fn at(&self, address: Address) -> Option<RegionId> {
        let first = *self.first_in_granule.get((address.checked_sub(self.code_start)? / GRANULE) as usize)?;
        let (id, region) =
            (first..).zip(&self.list[first as usize..]).find(|(_, region)| address < region.range.end)?;
        (region.range.start <= address).then_some(id)
    }

    pub fn starting_at(&self, address: Address) -> Option<RegionId> {
        self.at(address).filter(|&region| self.range(region).start == address)
    }

    pub fn touching(&self, range: Range<Address>) -> Range<RegionId> {
        let first = self.list.partition_point(|region| region.range.end <= range.start);
        first as RegionId..self.list.partition_point(|region| region.range.start < range.end) as RegionId
    }

    /// Whether `address` lies in an executable section, or at its end. Data may lie between two.
    pub fn is_code(&self, address: Address) -> bool {
        self.sections
            .get(self.sections.partition_point(|section| section.end < address))
            .is_some_and(|section| section.start <= address)
    }

    pub fn is_plt(&self, address: Address) -> bool {
        self.plt.iter().any(|range| range.contains(&address))
    }

    /// The code that lies in no region.
    pub fn gaps(&self) -> Vec<Range<Address>> {
        let mut gaps = Vec::new();
        for section in &self.sections {
            let mut start = section.start;
            for region in self.touching(section.clone()).map(|region| self.range(region)) {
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
    type Target = [Region];

    fn deref(&self) -> &[Region] {
        &self.list
    }
}
