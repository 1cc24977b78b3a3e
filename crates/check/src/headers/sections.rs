//! Pairs the loaded sections of the two files.
//!
//! The rewriter moves a few sections to make room for more program headers, or to let them grow. Only
//! those may have moved that are found through a header alone: the loader's tables, the name of the
//! interpreter, and notes that hold no addresses.

use crate::fault::Fault;
use crate::file::{File, LE, Section, extent};
use object::elf;
use object::read::elf::{ProgramHeader, SectionHeader};
use rustc_hash::FxHashMap;

/// An old section gets this prefix if a new one takes its name.
const RENAMED: &[u8] = b".hotcold.old";
/// The dynamic tags whose value is the address of a table.
pub const TABLE_TAGS: [elf::DynamicTag; 10] = [
    elf::DT_SYMTAB,
    elf::DT_STRTAB,
    elf::DT_HASH,
    elf::DT_GNU_HASH,
    elf::DT_VERSYM,
    elf::DT_VERDEF,
    elf::DT_VERNEED,
    elf::DT_RELA,
    elf::DT_JMPREL,
    elf::DT_RELR,
];

pub struct Pairing<'a> {
    /// Each loaded section of the original, and the output's.
    pub kept: Vec<(&'a Section, &'a Section)>,
    /// The output's number for each loaded section of the original.
    pub numbers: FxHashMap<usize, usize>,
    /// The sections that were added or moved, by address.
    pub placed: Vec<&'a Section>,
}

pub fn has_flag(section: &Section, flag: elf::SectionFlags) -> bool {
    section.sh_flags(LE).0 & flag.0 != 0
}

fn loaded<'f, 'a>(file: &'f File<'a>) -> impl Iterator<Item = (usize, &'a [u8], &'a Section)> + use<'f, 'a> {
    let all = file.sections.iter().enumerate();
    all.filter(|(_, section)| has_flag(section, elf::SHF_ALLOC) && section.sh_type(LE) != elf::SHT_NULL)
        .map(|(index, section)| (index, file.sections.section_name(LE, section).unwrap_or_default(), section))
}

impl<'a> Pairing<'a> {
    pub fn find(old: &File<'a>, new: &File<'a>) -> Result<Self, Fault> {
        let mut unpaired: FxHashMap<&[u8], Vec<(usize, &Section)>> = FxHashMap::default();
        for (index, name, section) in loaded(new) {
            unpaired.entry(name.strip_prefix(RENAMED).unwrap_or(name)).or_default().push((index, section));
        }
        let mut this = Self { kept: Vec::new(), numbers: FxHashMap::default(), placed: Vec::new() };
        for (index, name, before) in loaded(old) {
            let candidates = unpaired.get_mut(name).filter(|candidates| !candidates.is_empty());
            let candidates = candidates.ok_or(Fault::Structure("a section is missing"))?;
            let stayed = candidates.iter().position(|(_, after)| after.sh_addr == before.sh_addr);
            let (number, after) = candidates.remove(stayed.unwrap_or(0));
            if stayed.is_none() {
                may_move(old, before).then_some(()).ok_or(Fault::Changed(before.sh_addr(LE)))?;
                this.placed.push(after);
            }
            this.numbers.insert(index, number);
            this.kept.push((before, after));
        }
        this.placed.extend(unpaired.into_values().flatten().map(|(_, section)| section));
        this.placed.sort_by_key(|section| (section.sh_addr(LE), section.sh_size(LE)));
        match this.kept.iter().all(|&(before, after)| this.is_alike(before, after, old.abi.page_bytes)) {
            true => Ok(this),
            false => Err(Fault::Structure("a section's header was changed")),
        }
    }

    fn is_alike(&self, before: &Section, after: &Section, page_bytes: u64) -> bool {
        let (kind, moved) = (before.sh_type(LE), before.sh_addr != after.sh_addr);
        let is_stored = (kind, after.sh_type(LE)) == (elf::SHT_NOBITS, elf::SHT_PROGBITS);
        let may_grow = moved && [elf::SHT_HASH, elf::SHT_GNU_HASH].contains(&kind);
        let leads_alike = |old: u32, new: u32| self.numbers.get(&(old as usize)).is_none_or(|&to| to == new as usize);
        let has_target = kind == elf::SHT_RELA || kind == elf::SHT_REL || has_flag(before, elf::SHF_INFO_LINK);
        let alignment = before.sh_addralign(LE).clamp(1, page_bytes);
        (after.sh_type(LE) == kind || is_stored)
            && (after.sh_flags, after.sh_addralign, after.sh_entsize)
                == (before.sh_flags, before.sh_addralign, before.sh_entsize)
            && (after.sh_size == before.sh_size || may_grow)
            && (after.sh_offset == before.sh_offset || moved || is_stored)
            && (after.sh_addr(LE) % alignment == before.sh_addr(LE) % alignment || after.sh_addr(LE).is_multiple_of(8))
            && leads_alike(before.sh_link(LE), after.sh_link(LE))
            && if has_target {
                leads_alike(before.sh_info(LE), after.sh_info(LE))
            } else {
                before.sh_info == after.sh_info
            }
    }

    /// The sections that moved, before and after.
    pub fn moved(&self) -> impl Iterator<Item = (&'a Section, &'a Section)> {
        self.kept.iter().copied().filter(|(before, after)| before.sh_addr != after.sh_addr)
    }

    /// Where an address of the original is in the output.
    pub fn follow(&self, address: u64) -> u64 {
        let moved = self.moved().find(|(before, _)| extent(before).contains(&address));
        moved.map_or(address, |(before, after)| after.sh_addr(LE).wrapping_add(address - before.sh_addr(LE)))
    }
}

fn may_move(file: &File, section: &Section) -> bool {
    let is_plain = |note: object::read::elf::Note<_>| match note.name() {
        b"GNU" => [elf::NT_GNU_ABI_TAG, elf::NT_GNU_BUILD_ID, elf::NT_GNU_GOLD_VERSION, elf::NT_GNU_PROPERTY_TYPE_0]
            .contains(&note.n_type(LE)),
        owner => owner == b"FDO" || owner == b"Android",
    };
    let is_pointed_at = || {
        let relocations = file.sections.iter().filter(|table| has_flag(table, elf::SHF_ALLOC));
        let mut relocations = relocations.filter_map(|table| table.rela(LE, file.data).ok()?).flat_map(|table| table.0);
        relocations.any(|relocation| {
            relocation.r_type(LE, false) == file.abi.relative_relocation
                && extent(section).contains(&(relocation.r_addend.get(LE) as u64))
        })
    };
    match section.notes(LE, file.data) {
        _ if file.segment(elf::PT_INTERP).is_some_and(|name| name.p_vaddr(LE) == section.sh_addr(LE)) => true,
        Ok(Some(mut notes)) => notes.all(|note| note.is_ok_and(is_plain)) && !is_pointed_at(),
        _ => TABLE_TAGS.iter().any(|&tag| file.dynamic_value(tag) == Some(section.sh_addr(LE))),
    }
}
