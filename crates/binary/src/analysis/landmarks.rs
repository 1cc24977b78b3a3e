//! The few addresses outside the code that tell something of a function which refers to them.

use crate::elf::Elf;
use crate::elf::relocations::DynamicRelocations;
use hotcold_ids::{AddressRange, InputAddr};

/// These tell, for a program counter, where its function starts.
const START_FINDERS: [&[u8]; 4] = [b"_Unwind_FindEnclosingFunction", b"_Unwind_GetRegionStart", b"dladdr", b"dladdr1"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Landmark {
    /// `__executable_start`, or `__ehdr_start`.
    ImageStart,
    /// `edata` or `end`.
    DataEnd,
    /// `_DYNAMIC`.
    DynamicSection,
    /// The slot or the PLT entry of a function that finds starts.
    StartFinder,
}

pub struct Landmarks(Vec<(InputAddr, Landmark)>);

impl Landmarks {
    pub fn of(elf: &Elf, relocations: &DynamicRelocations) -> Self {
        let mut all = Vec::from_iter(elf.loads.first().map(|first| (first.addresses.start, Landmark::ImageStart)));
        if let Some(last) = elf.loads.last() {
            all.extend(
                [last.addresses.start + last.bytes.len() as u32, last.addresses.end]
                    .map(|end| (end, Landmark::DataEnd)),
            );
        }
        all.extend((!elf.dynamic.is_empty()).then_some((elf.dynamic_address, Landmark::DynamicSection)));
        let finds_starts = |symbol: u32| {
            elf.exports.entries.get(symbol as usize).is_some_and(|it| START_FINDERS.contains(&elf.exports.name(it)))
        };
        let slots: Vec<InputAddr> =
            relocations.slots.iter().filter(|slot| finds_starts(*slot.1)).map(|slot| *slot.0).collect();
        let tables = elf.sections.iter().filter(|section| !slots.is_empty() && section.is_code() && section.is_plt());
        let stubs = tables.flat_map(|table| table.range().every(elf.abi().plt_alignment));
        let stubs = stubs
            .filter(|&stub| elf.arch.stub_slot(elf.bytes_at(stub), stub).is_some_and(|slot| slots.contains(&slot)));
        all.extend(stubs.chain(slots.iter().copied()).map(|address| (address, Landmark::StartFinder)));
        Self(all)
    }

    pub fn at(&self, address: InputAddr) -> Option<Landmark> {
        self.0.iter().find(|landmark| landmark.0 == address).map(|landmark| landmark.1)
    }
}
