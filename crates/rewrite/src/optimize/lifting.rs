//! Lifts the functions that are to be copied, and finds those that ran but cannot be.

use crate::options::Options;
use hotcold_binary::analysis::RegionId;
use hotcold_binary::cfg::lift;
use hotcold_binary::{Binary, Result, SkipReason};
use hotcold_counts::{Cost, CountedFunction, Counts, Inlinable, functions_with_counts};
use hotcold_profile::Profile;
use rayon::iter::Either;
use rayon::prelude::*;
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

/// What the summary has to be told.
pub struct LeftOut {
    /// How many functions have counts.
    pub profiled: usize,
    pub skipped: Vec<(RegionId, SkipReason, Cost)>,
}

/// The functions come by address.
pub fn lift_chosen<'a>(
    binary: &Binary<'a>,
    profile: Option<&Profile>,
    options: &Options,
) -> Result<(Vec<CountedFunction<'a>>, LeftOut)> {
    let with_counts = profile.map(|profile| functions_with_counts(binary, profile)).unwrap_or_default();
    let mut left_out = LeftOut { profiled: with_counts.len(), skipped: Vec::new() };
    let candidates = if options.all_functions { binary.functions().collect() } else { with_counts };
    let (chosen, excluded) = options.selection.apply(binary, candidates)?;
    let lift_one = |id: RegionId| {
        let function = lift(binary, id).ok()?;
        let counts = Counts::new(&function, profile);
        let inlinable = options.levers.inline.then(|| Inlinable::find(binary.elf.abi(), &function, &counts)).flatten();
        Some(CountedFunction { function, counts, inlinable })
    };
    for &id in &excluded {
        let executed = lift_one(id).map_or(0, |counted| counted.counts.instructions(&counted.function));
        left_out.skipped.push((id, SkipReason::Excluded, Cost::Counted(executed)));
    }
    let (functions, mut failed): (Vec<_>, BTreeMap<_, _>) =
        chosen.into_par_iter().partition_map(|id| lift_one(id).map_or(Either::Right((id, 0)), Either::Left));

    // A function that cannot be copied was not counted either, but calls of it were.
    let known: FxHashSet<RegionId> = functions.iter().map(|counted| counted.function.id).chain(excluded).collect();
    let indirect = profile.iter().flat_map(|profile| &profile.indirect).map(|call| (call.to, call.count));
    for (callee, count) in functions.iter().flat_map(CountedFunction::direct_calls).chain(indirect) {
        if let Some(id) = binary.callee(callee).map(|region| binary.owner(region)).filter(|id| !known.contains(id)) {
            *failed.entry(id).or_default() += u128::from(count);
        }
    }
    // Nor was one that the options kept from being instrumented.
    let (_, unselected) = options.selection.apply(binary, failed.keys().copied().collect())?;
    let unselected: FxHashSet<RegionId> = unselected.into_iter().collect();
    for (id, calls) in failed {
        let reason = lift(binary, id).err().or(unselected.contains(&id).then_some(SkipReason::Excluded));
        left_out.skipped.extend(reason.map(|reason| (id, reason, Cost::Calls(calls))));
    }
    Ok((functions, left_out))
}
