//! Gives the parts that a compiler split off (`f.cold`) back to their functions.
//!
//! A wrong guess costs speed only: jumps between two functions' copies work like any others.

use super::regions::{RegionId, name_table};
use super::{Mention, Reference, Survey};
use crate::unwind::rows::{Row, Rows};
use rayon::prelude::*;

#[derive(Default)]
pub struct Parts {
    pub owner: Vec<RegionId>,
    /// Pairs of a function and a part of it, sorted.
    pub adopted: Vec<(RegionId, RegionId)>,
    pub fragment: Vec<bool>,
}

impl Parts {
    pub fn find(survey: &Survey) -> Self {
        let regions = &survey.regions;
        let mut fragment: Vec<bool> =
            (0..regions.len() as RegionId).into_par_iter().map(|region| is_fragment(survey, region)).collect();
        let mut links = Vec::new();
        for jump in survey.references.iter().filter(|r| matches!(r.kind, Mention::Jump | Mention::ConditionalJump)) {
            let Some((from, to)) = regions.at(jump.from).zip(regions.at(jump.to)) else { continue };
            match (fragment[from as usize], fragment[to as usize]) {
                (false, true) => links.push((to, from)),
                (true, false) if jump.to != regions.range(to).start => links.push((from, to)),
                _ => {}
            }
        }
        for (part, function) in by_labels(survey, &fragment) {
            fragment[part as usize] = true;
            links.push((part, function));
        }
        links.sort_unstable();
        links.dedup();
        let mut parts = Self { owner: (0..regions.len() as RegionId).collect(), adopted: Vec::new(), fragment };
        for candidates in links.chunk_by(|a, b| a.0 == b.0) {
            if let [(part, function)] = *candidates {
                parts.owner[part as usize] = function;
                parts.adopted.push((function, part));
            }
        }
        parts.adopted.sort_unstable();
        parts
    }
}

/// Pairs of a part and its function, where the part is the target of a computed goto. No jump may then
/// connect the two, but one takes the address of a label in the other.
fn by_labels(survey: &Survey, fragment: &[bool]) -> Vec<(RegionId, RegionId)> {
    let regions = &survey.regions;
    let holder_of_label = |address| regions.at(address).filter(|&region| regions.range(region).start != address);
    let link = |taken: &Reference| {
        let function = holder_of_label(taken.to).filter(|&function| !fragment[function as usize])?;
        let part = regions.at(taken.from).filter(|&part| part != function && !survey.facts[part as usize].called)?;
        // Without a name or a frame, a part shows only by standing in a table among the function's labels.
        let is_among_labels = |mention: &Reference| {
            let neighbours = [mention.from.wrapping_sub(8), mention.from + 8].map(|place| survey.pointer_at(place));
            matches!(mention.kind, Mention::Pointer | Mention::Number)
                && neighbours.into_iter().flatten().any(|label| holder_of_label(label) == Some(function))
        };
        let start = regions.range(part).start;
        let is_part = fragment[part as usize] && is_split_off(survey, part)
            || survey.references_into(start..start + 1).iter().any(is_among_labels);
        is_part.then_some((part, function))
    };
    survey.references.iter().filter(|reference| reference.kind == Mention::Taken).filter_map(link).collect()
}

fn is_fragment(survey: &Survey, id: RegionId) -> bool {
    let start = survey.regions.range(id).start;
    let mentions = || survey.references_into(start..start + 1).iter().map(|mention| mention.kind);
    !survey.facts[id as usize].called
        && mentions().all(|kind| kind != Mention::Export)
        && (mentions().all(|kind| kind == Mention::ConditionalJump) || is_split_off(survey, id))
}

/// Whether its name or its first unwind row shows that a region is no function.
fn is_split_off(survey: &Survey, id: RegionId) -> bool {
    let region = &survey.regions[id as usize];
    let names = name_table(&survey.elf);
    let name = region.symbol.map_or(&[][..], |symbol| names.name(&names.entries[symbol as usize]));
    let starts_mid_frame = |offset| {
        let mut rows = Vec::new();
        let read = survey
            .frames
            .entry(offset)
            .and_then(|entry| Rows::default().evaluate(&survey.frames, &entry.description, &mut rows));
        read.is_ok()
            && rows.iter().rfind(|row| row.0 == region.range.start).is_some_and(|row| row.1.cfa != Row::AT_CALL.cfa)
    };
    name.ends_with(b".cold") || region.frame.is_some_and(starts_mid_frame)
}
