//! The few addresses that tell something of a function which refers to them.

use crate::elf::Elf;
use crate::elf::relocations::DynamicRelocations;
use hotcold_ids::{AddressRange, InputAddr};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Landmark {
    /// `__executable_start`, or `__ehdr_start`.
    ImageStart,
    /// `edata` or `end`.
    DataEnd,
    /// `_DYNAMIC`.
    DynamicSection,
    /// The slot or the PLT entry of a function that tells, for a program counter, where its function starts.
    StartFinder,
    /// The slot or the PLT entry of `sigaction`, or in a static program the function itself.
    Sigaction,
}

fn by_name(name: &[u8]) -> Option<Landmark> {
    match name {
        b"_Unwind_FindEnclosingFunction" | b"_Unwind_GetRegionStart" | b"dladdr" | b"dladdr1" => {
            Some(Landmark::StartFinder)
        }
        b"sigaction" => Some(Landmark::Sigaction),
        _ => None,
    }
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
        let imported = |symbol: u32| by_name(elf.exports.name(elf.exports.entries.get(symbol as usize)?));
        let slots = relocations.slots.iter().filter_map(|(&slot, &symbol)| Some((slot, imported(symbol)?)));
        let slots = Self(slots.collect());
        let tables = elf.sections.iter().filter(|section| !slots.0.is_empty() && section.is_code() && section.is_plt());
        let stubs = tables.flat_map(|table| table.range().every(elf.abi().plt_alignment));
        all.extend(stubs.filter_map(|stub| Some((stub, slots.at(elf.arch.stub_slot(elf.bytes_at(stub), stub)?)?))));
        all.extend(slots.0);
        if elf.is_static() {
            let names = elf.name_table();
            let own = names.defined().filter(|symbol| by_name(names.name(symbol.1)) == Some(Landmark::Sigaction));
            all.extend(own.map(|symbol| (symbol.2, Landmark::Sigaction)));
        }
        Self(all)
    }

    pub fn at(&self, address: InputAddr) -> Option<Landmark> {
        self.0.iter().find(|landmark| landmark.0 == address).map(|landmark| landmark.1)
    }
}
