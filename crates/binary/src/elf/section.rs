//! One section of the file.

use super::records::{LE, SectionHeader};
use hotcold_ids::InputAddr;
use object::elf::{self, SectionFlags, SectionType};
use std::ops::Range;

/// Begins the names of the sections that hotcold adds.
pub const SECTION_PREFIX: &str = ".hotcold";

pub struct Section<'a> {
    pub header: &'a SectionHeader,
    pub name: &'a [u8],
    pub kind: SectionType,
    /// Zero unless the section is loaded.
    pub address: InputAddr,
    pub bytes: &'a [u8],
}

impl Section<'_> {
    fn has(&self, flag: SectionFlags) -> bool {
        self.header.sh_flags.get(LE).0 & flag.0 != 0
    }

    pub fn is_loaded(&self) -> bool {
        self.has(elf::SHF_ALLOC)
    }

    pub fn is_code(&self) -> bool {
        self.is_loaded() && self.has(elf::SHF_EXECINSTR) && !self.bytes.is_empty()
    }

    pub fn is_plt(&self) -> bool {
        self.name.starts_with(b".plt") || self.name == b".iplt"
    }

    /// Relocations that `--emit-relocs` kept, as opposed to those that the loader applies.
    pub fn is_static_relocations(&self) -> bool {
        self.kind == elf::SHT_RELA && !self.is_loaded()
    }

    /// The addresses of a loaded section's bytes.
    pub fn range(&self) -> Range<InputAddr> {
        self.address.spanning(if self.is_loaded() { self.bytes.len() } else { 0 })
    }
}
