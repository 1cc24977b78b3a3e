//! The original's loaded bytes must be in the output, changed only where there is a cause that is verified.

use crate::address::Old;
use crate::fault::Fault;
use crate::file::{File, LE};
use crate::headers::sections::Pairing;
use crate::headers::{loader_tables, segments};
use crate::isa::{Isa, Operation};
use crate::pair::Pair;
use object::elf;
use object::read::elf::ProgramHeader;
use std::ops::Range;

pub fn check<A: Isa>(pair: &Pair<A>) -> Result<(), Fault> {
    let (old, new) = (&pair.old, &pair.new);
    let pairing = Pairing::find(old, new)?;
    let mut excused = vec![segments::check(old, new, &pairing)?];
    excused.extend(loader_tables::check(old, new, &pairing)?);
    excused.extend(excused_ranges(pair)?);
    excused.extend(loader_ends(pair)?);
    excused.sort_unstable_by_key(|range| range.start);

    // The segments are known to be right, so those that begin before the original's end are its own.
    let last = old.loads().last().ok_or(Fault::Unreadable("original"))?;
    let zeros = last.p_vaddr(LE).saturating_add(last.p_filesz(LE))..last.p_vaddr(LE).saturating_add(last.p_memsz(LE));
    for load in new.loads().filter(|load| load.p_vaddr(LE) < zeros.end) {
        let (start, offset) = (load.p_vaddr(LE), load.p_offset(LE) as usize);
        let bytes = load.data(LE, new.data).map_err(|_| Fault::Changed(start))?;
        let (after, stored_zeros) = bytes.split_at(bytes.len().min(zeros.start.saturating_sub(start) as usize));
        let header = size_of_val(old.header).saturating_sub(offset).min(after.len());
        let before = old.data.get(offset + header..offset + after.len()).ok_or(Fault::Changed(start))?;
        compare(start + header as u64, before, &after[header..], &excused)?;
        if let Some(index) = stored_zeros.iter().position(|&byte| byte != 0) {
            return Err(Fault::Changed(zeros.start + index as u64));
        }
    }
    Ok(())
}

/// glibc's loader takes `_end` for the end of its mapping, so each load of that address must give the output's end.
fn loader_ends<A: Isa>(pair: &Pair<A>) -> Result<Vec<Range<u64>>, Fault> {
    let (old, new) = (&pair.old, &pair.new);
    let names = old.dynamic_value(elf::DT_STRTAB).zip(old.dynamic_value(elf::DT_STRSZ));
    let names = names.and_then(|(start, size)| old.bytes_at(start).get(..size as usize)).unwrap_or_default();
    let stands_alone = old.dynamic_value(elf::DT_NEEDED).is_none() && old.header.e_entry.get(LE) != 0;
    if !stands_alone || !names.split(|&byte| byte == 0).any(|name| name == b"_rtld_global") {
        return Ok(Vec::new());
    }
    let end = |file: &File| file.loads().last().map_or(0, |last| last.p_vaddr(LE).wrapping_add(last.p_memsz(LE)));
    let new_end = end(new).next_multiple_of(A::ABI.page_bytes);
    let verify = |at: Old| match new.decode(at.in_output()).address_field() {
        Some((address, field)) if address == new_end => Ok(field),
        _ => Err(Fault::Changed(at.0)),
    };
    let places = old.code().flat_map(|(start, bytes)| start..start + bytes.len() as u64).map(Old);
    places.filter(|&at| old.decode(at).address_field().is_some_and(|field| field.0 == end(old))).map(verify).collect()
}

/// The bytes of the forwarding jumps, whose targets the walk checks, and those of the redirected branches,
/// checked here.
fn excused_ranges<A: Isa>(pair: &Pair<A>) -> Result<Vec<Range<u64>>, Fault> {
    let (old, new, manifest) = (&pair.old, &pair.new, &pair.manifest);
    let mut ranges = Vec::new();
    for &at in &manifest.forwards {
        // A forwarding jump must follow the marker of an entrance that has one.
        if old.bytes_at(at.0).starts_with(A::ABI.marker)
            || ranges.last().is_some_and(|last: &Range<u64>| last.end > at.0)
        {
            return Err(Fault::Changed(at.0));
        }
        ranges.push(at.0..at.0 + A::ABI.forward_bytes);
    }
    let mut reached = (Old(0), Old(0));
    for &(at, block) in &manifest.branches {
        // The branches of one block are listed in order, so it is decoded once.
        let mut address = if reached.0 == block && reached.1 <= at { reached.1 } else { block };
        while address < at && old.decode(address).is_valid() {
            address = old.decode(address).end();
        }
        reached = (block, at);
        let (before, after) = (old.decode(at), new.decode(at.in_output()));
        let field = before.target_field().filter(|_| address == at && pair.same_place(before.target(), after.target()));
        ranges.push(field.ok_or(Fault::Changed(at.0))?);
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
