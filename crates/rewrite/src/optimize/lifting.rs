//! Lifts the functions that are to be copied, and accounts for those that cannot be.

use super::counts::{self, Counts};
use super::inline::Inlinable;
use super::{Hot, Options};
use crate::Address;
use crate::error::{Result, SkipReason};
use crate::function::{Destination, Role};
use crate::summary::{Cost, Summary};
use crate::survey::Survey;
use crate::survey::regions::RegionId;
use crate::x86_64::lift::lift;
use hotcold_profile::Profile;
use rayon::prelude::*;
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

pub fn lift_chosen<'a>(
    survey: &Survey<'a>,
    profile: Option<&Profile>,
    options: &Options,
    summary: &mut Summary,
) -> Result<Vec<Hot<'a>>> {
    let counted = profile.iter().flat_map(|profile| {
        profile.arrivals.iter().map(|arrival| arrival.at).chain(profile.edges.iter().map(|edge| edge.from))
    });
    let profiled = counts::functions_at(survey, counted);
    summary.functions_profiled = profiled.len();
    let candidates = if options.all_functions { survey.functions().collect() } else { profiled };
    let (chosen, excluded) = options.selection.apply(survey, candidates)?;
    let lift_one = |&id: &RegionId| {
        let function = lift(survey, id)?;
        let counts = Counts::new(&function, profile);
        let inlinable = options.levers.inline.then(|| Inlinable::find(&function, &counts)).flatten();
        Ok(Hot { function, counts, inlinable })
    };
    let executed = |hot: &Hot| hot.counts.instructions(&hot.function);
    for id in excluded.iter() {
        summary.skip(survey, *id, SkipReason::Excluded, Cost::Counted(lift_one(id).as_ref().map_or(0, executed)));
    }
    let mut functions = Vec::with_capacity(chosen.len());
    let mut failed = BTreeMap::new();
    for (id, result) in chosen.iter().zip(chosen.par_iter().map(lift_one).collect::<Vec<Result<_, SkipReason>>>()) {
        match result {
            Ok(hot) => functions.push(hot),
            Err(_) => drop(failed.insert(*id, 0)),
        }
    }

    // A function that cannot be copied was not counted either, but calls of it were.
    let known: FxHashSet<RegionId> = functions.iter().map(|hot| hot.function.id).chain(excluded).collect();
    let indirect = profile.iter().flat_map(|profile| &profile.indirect).map(|call| (call.to, call.count));
    for (callee, count) in functions.iter().flat_map(direct_calls).chain(indirect) {
        if let Some(id) = survey.callee(callee).map(|region| survey.owner(region)).filter(|id| !known.contains(id)) {
            *failed.entry(id).or_default() += u128::from(count);
        }
    }
    // Nor was one that the options kept from being instrumented.
    let (_, left_out) = options.selection.apply(survey, failed.keys().copied().collect())?;
    let left_out: FxHashSet<RegionId> = left_out.into_iter().collect();
    for (id, calls) in failed {
        if let Some(reason) = lift(survey, id).err().or(left_out.contains(&id).then_some(SkipReason::Excluded)) {
            summary.skip(survey, id, reason, Cost::Calls(calls));
        }
    }
    Ok(functions)
}

/// The targets and counts of the calls and tail calls that ran.
pub fn direct_calls<'h>(hot: &'h Hot) -> impl Iterator<Item = (Address, u64)> + 'h {
    let blocks = hot.function.blocks.iter().enumerate().filter(|&(id, _)| hot.counts.blocks[id] > 0);
    blocks.flat_map(move |(id, block)| {
        let calls = hot.function.sites_in(block.body.clone()).iter().filter_map(move |site| match site.role {
            Role::Call(callee) => Some((callee, hot.counts.blocks[id])),
            _ => None,
        });
        calls.chain(block.exit.destinations().zip(hot.counts.edges[id]).filter_map(|(to, count)| match to {
            Destination::Outside(callee) if count > 0 => Some((callee, count)),
            _ => None,
        }))
    })
}
