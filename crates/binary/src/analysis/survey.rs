//! The steps by which a [`Binary`] is made from a file.

use super::binary::{Binary, Parts};
use super::landmarks::Landmark;
use super::regions::Regions;
use super::scan::{Scan, scan};
use super::{data, hazards, inspect, parts, personality, refusals};
use crate::elf::relocations::DynamicRelocations;
use crate::elf::{Elf, probes};
use crate::error::Result;
use crate::unwind::EhFrameSection;
use hotcold_ids::Table;
use rayon::prelude::*;

impl<'a> Binary<'a> {
    pub fn parse(data: &'a [u8]) -> Result<Self> {
        let elf = Elf::parse(data)?;
        refusals::check(&elf)?;
        let (eh_frame, relocations) = rayon::join(|| EhFrameSection::read(&elf), || DynamicRelocations::read(&elf));
        let eh_frame = eh_frame?;
        let regions = Regions::find(&elf, &eh_frame);
        let (Scan { facts, mut references, mut data_starts, landmarks }, in_data) =
            rayon::join(|| scan(&elf, &regions, &relocations), || data::references(&elf, &relocations));
        references.extend(in_data);
        if !data::apply_static_relocations(&elf, &mut references) {
            data::recognize_return_addresses(&elf, &regions, &mut references);
        }
        data_starts.par_sort_unstable();
        data_starts.dedup();
        let (probes, parts, pinned) = (probes::read(&elf), Parts::default(), Table::new());
        let mut binary = Self {
            elf,
            eh_frame,
            relocations,
            regions,
            facts,
            probes,
            references,
            data_starts,
            landmarks,
            parts,
            pinned,
        };

        // Each of these steps builds on those before it.
        let landing_pads = personality::foreign_landing_pads(&binary);
        binary.references.extend(landing_pads);
        binary.references.par_sort_unstable();
        binary.parts = parts::find(&binary);
        for region in binary.regions.keys() {
            binary.facts[region].reads_return_address =
                binary.facts[region].reads_return_address && inspect::touches_return_address(&binary, region);
        }
        binary.pinned = hazards::find(&binary)?;
        Ok(binary)
    }

    /// Whether a program looks its own dynamic symbols up by hand, and so would meet any that are added.
    pub fn walks_own_symbols(&self) -> bool {
        let tags = [object::elf::DT_SYMTAB, object::elf::DT_GNU_HASH].map(|tag| tag.0 as u64);
        let users = self.users_of(Landmark::DynamicSection);
        // Loaders do so too, to relocate themselves.
        !self.elf.is_static() && users.into_iter().any(|user| inspect::compares_with_any(self, user, &tags))
    }
}
