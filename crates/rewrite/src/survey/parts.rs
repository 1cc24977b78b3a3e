//! Gives the parts that a compiler split off (`f.cold`) back to their functions.
//!
//! A wrong guess costs speed only: jumps between two functions' copies work like any others.

use super::regions::{RegionId, name_table};
use super::{Mention, Survey};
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
        let fragment: Vec<bool> =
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

fn is_fragment(survey: &Survey, id: RegionId) -> bool {
    let region = &survey.regions[id as usize];
    if survey.facts[id as usize].called {
        return false;
    }
    let mentions = survey.references_into(region.range.start..region.range.start + 1);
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
    !mentions.iter().any(|mention| mention.kind == Mention::Export)
        && (mentions.iter().all(|mention| mention.kind == Mention::ConditionalJump)
            || name.ends_with(b".cold")
            || region.frame.is_some_and(starts_mid_frame))
}
