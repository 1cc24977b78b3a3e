//! References to code addresses outside instructions.

use super::reference::{Reference, ReferenceKind, is_text_or_mask};
use super::regions::Regions;
use crate::elf::relocations::{self, DynamicRelocations, Source};
use crate::elf::{Elf, LE, Section};
use hotcold_ids::{InputAddr, within};
use hotcold_isa::StaticRelocation;
use object::elf;
use rustc_hash::FxHashSet;

/// Sections that pair places in the code with something else: patch sites, fault fix-ups, stack maps.
const TABLES: [&str; 11] = [
    "ex_table",
    "extable",
    "fixup",
    "jump_table",
    "rseq",
    "patchable_function_entries",
    "mcount_loc",
    "xray_",
    "llvm_stackmaps",
    "llvm_faultmaps",
    "altinstr",
];

fn is_table(section: &Section) -> bool {
    TABLES.iter().any(|word| memchr::memmem::find(section.name, word.as_bytes()).is_some())
}

fn holds_data(section: &Section) -> bool {
    let unwinding = section.name.starts_with(b".eh_frame")
        || section.name.starts_with(b".gcc_except_table")
        || section.name == b".sframe";
    matches!(section.kind, elf::SHT_PROGBITS | elf::SHT_INIT_ARRAY | elf::SHT_FINI_ARRAY | elf::SHT_PREINIT_ARRAY)
        && section.is_loaded()
        && !section.is_code()
        && !unwinding
        // Only a kernel looks its KCFI traps up.
        && section.name != b".kcfi_traps"
}

/// A section that the program named, and so may walk by its bounds.
fn is_custom(section: &Section) -> bool {
    let usual = [
        ".rodata",
        ".data",
        ".got",
        ".init_array",
        ".fini_array",
        ".preinit_array",
        ".tdata",
        ".interp",
        ".lrodata",
        ".ldata",
        ".ctors",
        ".dtors",
        ".bolt",
        ".debug",
        ".rustc",
    ];
    !usual.iter().any(|name| section.name.starts_with(name.as_bytes()))
}

/// The values of a section's aligned words of `N` bytes, with their addresses.
fn words<const N: usize>(section: &Section) -> impl Iterator<Item = (InputAddr, [u8; N])> {
    let start = section.address.align_up(N as u32);
    let bytes = section.bytes.get((start - section.address) as usize..).unwrap_or_default();
    (start.get()..).step_by(N).map(InputAddr::new).zip(bytes.as_chunks().0.iter().copied())
}

pub fn references(elf: &Elf, relocations: &DynamicRelocations) -> Vec<Reference> {
    let mut found = Vec::new();
    let mut add = |to: u64, from, kind, field| {
        let is_of_code =
            |to: &InputAddr| elf.code.contains(to) || kind == ReferenceKind::Pointer && elf.is_end_of_text(*to);
        found.extend(InputAddr::checked(to).filter(is_of_code).map(|to| Reference { to, from, kind, field }));
    };
    for pointer in relocations.pointers.iter().filter(|pointer| pointer.source != Source::Symbol) {
        add(pointer.value.into(), pointer.place, ReferenceKind::Pointer, None);
    }
    for (_, _, address) in elf.exports.defined() {
        add(address.into(), InputAddr::ZERO, ReferenceKind::Export, None);
    }
    let called_by_loader =
        [Some(elf.header.e_entry.get(LE)), elf.dynamic_value(elf::DT_INIT), elf.dynamic_value(elf::DT_FINI)];
    for address in called_by_loader.into_iter().flatten() {
        add(address, InputAddr::ZERO, ReferenceKind::Export, None);
    }
    for section in elf.sections.iter().filter(|section| holds_data(section)) {
        let listed = is_table(section);
        if !elf.position_independent {
            // Without relocations to tell, what a program lists in a section of its own is taken for an address.
            let is_own_list = is_custom(section) && !elf.sections.iter().any(Section::is_static_relocations);
            let is_got = section.name.starts_with(b".got");
            for (place, word) in words(section) {
                let word = u64::from_le_bytes(word);
                let kind = if listed {
                    ReferenceKind::Listed
                } else if is_got || is_own_list && !is_text_or_mask(InputAddr::new(word as u32)) {
                    ReferenceKind::Pointer
                } else {
                    ReferenceKind::Number
                };
                add(word, place, kind, Some(place));
            }
        } else if listed {
            for pointer in within(&relocations.pointers, section.range(), |pointer| pointer.place) {
                add(pointer.value.into(), pointer.place, ReferenceKind::Listed, None);
            }
        }
        if listed || is_custom(section) {
            let relocated = |place: InputAddr| relocations.pointer_at(place.align_down(8)).is_some();
            let distances = words(section).filter(|&(place, word)| word != [0; 4] && !relocated(place));
            let targets: Vec<_> =
                distances.map(|(place, word)| (place, place.wrapping_add_signed(i32::from_le_bytes(word)))).collect();
            // In other data, such as an embedded file, only a few words lead into the code by chance.
            if listed || targets.iter().filter(|(_, to)| elf.code.contains(to)).count() * 3 >= targets.len() {
                targets.into_iter().for_each(|(place, to)| add(to.into(), place, ReferenceKind::Listed, None));
            }
        }
    }
    found
}

/// Numbers close together that each lead right behind a call are a table of return addresses.
pub fn recognize_return_addresses(elf: &Elf, regions: &Regions, references: &mut [Reference]) {
    const NEARBY: u64 = 64;
    let follows_call = |address: InputAddr| {
        let start = address.saturating_sub(elf.abi().costs.call);
        let callee =
            elf.bytes_at(start).get(..(address - start) as usize).and_then(|code| elf.arch.last_call(code, address));
        callee.is_some_and(|callee| regions.starting_at(callee).is_some() || regions.is_plt(callee))
    };
    let is_label = |address: InputAddr| regions.starting_at(address).is_none();
    let mut found: Vec<_> = references
        .iter_mut()
        .filter(|reference| {
            reference.kind == ReferenceKind::Number && follows_call(reference.to) && is_label(reference.to)
        })
        .collect();
    for table in found
        .chunk_by_mut(|a, b| a.from.signed_distance_from(b.from).unsigned_abs() <= NEARBY && a.to != b.to)
        .filter(|table| table.len() > 1 && !table.iter().all(|reference| is_text_or_mask(reference.to)))
    {
        table.iter_mut().for_each(|reference| reference.kind = ReferenceKind::Pointer);
    }
}

/// Uses the relocations that `--emit-relocs` kept to tell addresses from numbers, and to add the
/// references that no scan can see. Returns whether the file has them.
pub fn apply_static_relocations(elf: &Elf, references: &mut Vec<Reference>) -> bool {
    let mut has_relocations = false;
    let mut absolute = Vec::new();
    for (section, applied) in relocations::applied(elf).filter(|(section, _)| section.is_code() || holds_data(section))
    {
        has_relocations |= section.name == b".text";
        let is_code = section.is_code();
        for relocation in applied {
            let is_absolute = match elf.arch.static_relocation(relocation.kind) {
                Some(StaticRelocation::Address) if !elf.position_independent => true,
                Some(StaticRelocation::ShortDistance) if !is_code => false,
                Some(StaticRelocation::LongDistance) => false,
                _ => continue,
            };
            if let Some(to) = relocation.target(elf).filter(|to| elf.code.contains(to)) {
                match is_absolute {
                    true => absolute.push((relocation.place, to)),
                    false => references.push(Reference {
                        to,
                        from: relocation.place,
                        kind: ReferenceKind::Distance,
                        field: None,
                    }),
                }
            }
        }
    }
    let mut unmatched: FxHashSet<_> = absolute.iter().copied().collect();
    for reference in references.iter_mut() {
        if let Some(place) = reference.field
            && unmatched.remove(&(place, reference.to))
        {
            reference.kind = match reference.kind {
                ReferenceKind::Immediate => ReferenceKind::Taken,
                ReferenceKind::Number => ReferenceKind::Pointer,
                other => other,
            };
        }
    }
    references.extend(unmatched.into_iter().map(|(from, to)| Reference {
        to,
        from,
        kind: ReferenceKind::Distance,
        field: None,
    }));
    has_relocations
}
