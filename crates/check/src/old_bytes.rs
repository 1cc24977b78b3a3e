//! The original's loaded bytes must be in the output, changed only where the manifest gives a cause.

use crate::file::LE;
use crate::manifest::FORWARD_BYTES;
use crate::walk::same_place;
use crate::{Fault, Pair};
use object::elf;
use object::read::elf::{ProgramHeader, SectionHeader};
use std::ops::Range;

const END_BRANCH: &[u8] = b"\xf3\x0f\x1e\xfa";
const LOADER_TABLES: [elf::DynamicTag; 7] =
    [elf::DT_SYMTAB, elf::DT_STRTAB, elf::DT_HASH, elf::DT_GNU_HASH, elf::DT_VERSYM, elf::DT_VERDEF, elf::DT_VERNEED];

pub fn check(pair: &Pair) -> Result<(), Fault> {
    let (old, new) = (&pair.old, &pair.new);
    let mut excused = excused_ranges(pair)?;
    excused.sort_unstable_by_key(|range| range.start);
    let mut displaced = Vec::new();
    for (index, before) in
        old.sections.iter().enumerate().filter(|(_, section)| section.sh_flags(LE).0 & elf::SHF_ALLOC.0 != 0)
    {
        let after =
            new.sections.section(object::SectionIndex(index)).map_err(|_| Fault::Structure("a section is missing"))?;
        let start = before.sh_addr(LE);
        if after.sh_addr(LE) != start {
            if before.sh_type(LE) == elf::SHT_PROGBITS
                && old.segment(elf::PT_INTERP).is_none_or(|interpreter| interpreter.p_vaddr(LE) != start)
            {
                return Err(Fault::Changed(start));
            }
            displaced.push((start..start.saturating_add(before.sh_size(LE)), after.sh_addr(LE)));
        }
        let is_build_id = old.sections.section_name(LE, before) == Ok(b".note.gnu.build-id");
        if before.sh_type(LE) != elf::SHT_DYNAMIC && !is_build_id {
            let bytes = before.data(LE, old.data).map_err(|_| Fault::Unreadable("original"))?;
            compare(start, bytes, new.bytes_at(after.sh_addr(LE)), &excused)?;
        }
    }
    let displace = |address: u64| {
        displaced
            .iter()
            .find(|(range, _)| range.contains(&address))
            .map_or(address, |(range, to)| to.wrapping_add(address - range.start))
    };

    let same_entries = old.dynamic.len() == new.dynamic.len()
        && old.dynamic.iter().zip(new.dynamic).all(|(before, after)| {
            let (value, changed) = (before.d_val.get(LE), after.d_val.get(LE));
            let tag = before.d_tag.get(LE);
            after.d_tag.get(LE) == tag
                && (tag == elf::DT_INIT
                    || changed == if LOADER_TABLES.contains(&tag) { displace(value) } else { value })
        });
    let same_segments = old
        .segments
        .iter()
        .filter(|segment| !matches!(segment.p_type(LE), elf::PT_PHDR | elf::PT_NOTE | elf::PT_GNU_EH_FRAME))
        .all(|before| {
            let address =
                if before.p_type(LE) == elf::PT_LOAD { before.p_vaddr(LE) } else { displace(before.p_vaddr(LE)) };
            let extent = |segment: &elf::ProgramHeader64<_>| {
                (segment.p_type(LE), segment.p_flags(LE), segment.p_filesz(LE), segment.p_memsz(LE))
            };
            new.segments.iter().any(|after| extent(after) == extent(before) && after.p_vaddr(LE) == address)
        });
    match (same_entries, same_segments && old.header.e_entry == new.header.e_entry) {
        (false, _) => Err(Fault::Structure("the dynamic section was changed")),
        (_, false) => Err(Fault::Structure("a program header or the entry point was changed")),
        _ => Ok(()),
    }
}

/// Verifies each changed field, and returns where the bytes may differ.
fn excused_ranges(pair: &Pair) -> Result<Vec<Range<u64>>, Fault> {
    let (old, new, manifest) = (&pair.old, &pair.new, &pair.manifest);
    let mut ranges = Vec::new();
    for &at in &manifest.forwards {
        if old.bytes_at(at).starts_with(END_BRANCH) || ranges.last().is_some_and(|last: &Range<u64>| last.end > at) {
            return Err(Fault::Changed(at));
        }
        ranges.push(at..at + FORWARD_BYTES);
    }
    let mut reached = (0, 0);
    for &(at, block) in &manifest.branches {
        // The branches of one block are listed in order, so it is decoded once.
        let mut address = if reached.0 == block && reached.1 <= at { reached.1 } else { block };
        while address < at && !old.decode(address).is_invalid() {
            address = old.decode(address).next_ip();
        }
        reached = (block, at);
        let (before, after) = (old.decode(at), new.decode(at));
        let is_long = before.is_call_near() || before.is_jmp_near() || before.is_jcc_near();
        if address != at || !is_long || !same_place(pair, before.near_branch_target(), after.near_branch_target()) {
            return Err(Fault::Changed(at));
        }
        ranges.push(before.next_ip() - 4..before.next_ip());
    }
    Ok(ranges)
}

fn compare(start: u64, before: &[u8], after: &[u8], excused: &[Range<u64>]) -> Result<(), Fault> {
    let after = after.get(..before.len()).ok_or(Fault::Changed(start))?;
    let offset = |address: u64| (address.saturating_sub(start) as usize).min(before.len());
    let within = excused[excused.partition_point(|range| range.start < start)..]
        .iter()
        .map(|range| offset(range.start)..offset(range.end));
    let mut done = 0;
    for gap in within.take_while(|gap| gap.start < before.len()).chain(std::iter::once(before.len()..before.len())) {
        let range = done..gap.start.max(done);
        if before[range.clone()] != after[range.clone()] {
            return Err(Fault::Changed(
                start.wrapping_add(range.clone().find(|&index| before[index] != after[index]).unwrap_or(done) as u64),
            ));
        }
        done = done.max(gap.end);
    }
    Ok(())
}
