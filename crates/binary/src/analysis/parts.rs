//! Gives the parts that a compiler split off (`f.cold`) back to their functions.
//!
//! A wrong guess costs speed only: jumps between two functions' copies work like any others.

use super::binary::{Binary, Parts};
use super::reference::{Reference, ReferenceKind};
use super::regions::RegionId;
use crate::unwind::{Row, Rows};
use hotcold_ids::Table;
use rayon::prelude::*;

pub fn find(binary: &Binary) -> Parts {
    let regions = &binary.regions;
    let fragment: Vec<bool> = regions.par_ids().map(|region| is_fragment(binary, region)).collect();
    let (mut fragment, mut links) = (Table::<RegionId, _>::from(fragment), Vec::new());
    for jump in binary.references.iter().filter(|reference| reference.kind.is_jump()) {
        let Some((from, to)) = regions.at(jump.from).zip(regions.at(jump.to)) else { continue };
        match (fragment[from], fragment[to]) {
            (false, true) => links.push((to, from)),
            (true, false) if jump.to != regions.range(to).start => links.push((from, to)),
            _ => {}
        }
    }
    for (part, function) in by_labels(binary, &fragment) {
        fragment[part] = true;
        links.push((part, function));
    }
    links.sort_unstable();
    links.dedup();
    let mut parts = Parts { owner: regions.keys().collect(), adopted: Vec::new(), fragment };
    for candidates in links.chunk_by(|a, b| a.0 == b.0) {
        if let [(part, function)] = *candidates {
            parts.owner[part] = function;
            parts.adopted.push((function, part));
        }
    }
    parts.adopted.sort_unstable();
    parts
}

/// Pairs of a part and its function, where the part is the target of a computed goto. No jump may then
/// connect the two, but one takes the address of a label in the other.
fn by_labels(binary: &Binary, fragment: &Table<RegionId, bool>) -> Vec<(RegionId, RegionId)> {
    let regions = &binary.regions;
    let holder_of_label = |address| regions.at(address).filter(|&region| regions.range(region).start != address);
    let link = |taken: &Reference| {
        let function = holder_of_label(taken.to).filter(|&function| !fragment[function])?;
        let part = regions.at(taken.from).filter(|&part| part != function && !binary.facts[part].called)?;
        // Without a name or a frame, a part shows only by standing in a table among the function's labels.
        let is_among_labels = |reference: &Reference| {
            let neighbours =
                [reference.from.saturating_sub(8), reference.from + 8].map(|place| binary.pointer_at(place));
            matches!(reference.kind, ReferenceKind::Pointer | ReferenceKind::Number)
                && neighbours.into_iter().flatten().any(|label| holder_of_label(label) == Some(function))
        };
        let start = regions.range(part).start;
        let is_part = fragment[part] && is_split_off(binary, part)
            || binary.references_into(start.byte()).iter().any(is_among_labels);
        is_part.then_some((part, function))
    };
    binary.references.iter().filter(|reference| reference.kind == ReferenceKind::Taken).filter_map(link).collect()
}

fn is_fragment(binary: &Binary, id: RegionId) -> bool {
    let start = binary.regions.range(id).start;
    let references = || binary.references_into(start.byte()).iter().map(|reference| reference.kind);
    !binary.facts[id].called
        && references().all(|kind| kind != ReferenceKind::Export)
        && (references().all(|kind| kind == ReferenceKind::ConditionalJump) || is_split_off(binary, id))
}

/// Whether its name or its first unwind row shows that a region is no function.
fn is_split_off(binary: &Binary, id: RegionId) -> bool {
    let region = &binary.regions[id];
    let names = binary.elf.name_table();
    let name = region.symbol.map_or(&[][..], |symbol| names.name(&names.entries[symbol as usize]));
    let starts_mid_frame = |offset| {
        let (abi, mut rows) = (&binary.elf.abi().unwinding, Vec::new());
        let read = binary
            .eh_frame
            .entry(offset)
            .and_then(|entry| Rows::default().evaluate(abi, &binary.eh_frame, &entry.fde, &mut rows));
        read.is_ok()
            && rows
                .iter()
                .rfind(|row| row.0 == region.range.start)
                .is_some_and(|row| row.1.cfa != Row::at_entry(abi).cfa)
    };
    name.ends_with(b".cold") || region.fde.is_some_and(starts_mid_frame)
}
