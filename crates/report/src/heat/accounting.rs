//! The summary of an output that is read back: what it holds, and why it lacks the rest.

use super::copies::OutputFile;
use super::functions::Functions;
use hotcold_binary::SkipReason;
use hotcold_binary::analysis::RegionId;
use hotcold_counts::{Cost, CountedFunction, Skipped, Summary};
use hotcold_ids::InputAddr;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// Every function that has no copy either is skipped, with a reason, or is known not to have run.
pub fn account(
    functions: &Functions,
    output: &OutputFile,
    unknown: Vec<(RegionId, SkipReason)>,
    reasons: &[Skipped],
    is_sampled: bool,
) -> Summary {
    let binary = functions.binary;
    let given: FxHashMap<InputAddr, SkipReason> =
        reasons.iter().map(|skipped| (skipped.address, skipped.reason)).collect();
    let named = |id: RegionId| given.get(&binary.regions.range(id).start).copied();
    let mut summary = Summary {
        functions_found: binary.functions().count(),
        functions_profiled: functions.lifted.iter().filter(|hot| hot.counts.ran()).count(),
        functions_rewritten: output.fragments.len(),
        ..Summary::default()
    };
    for CountedFunction { function, counts, .. } in &functions.lifted {
        let instructions = counts.instructions(function);
        if output.fragments.contains_key(&function.id) {
            summary.executed_in_copies += instructions;
            summary.executed_instructions += instructions;
        } else {
            summary.skip(
                binary,
                function.id,
                named(function.id).unwrap_or(SkipReason::NotInOutput),
                Cost::Counted(instructions),
            );
        }
    }
    let mut uncounted: BTreeMap<RegionId, (SkipReason, u128)> = unknown
        .into_iter()
        .map(|(id, found)| (id, (named(id).filter(|_| found == SkipReason::NotCounted).unwrap_or(found), 0)))
        .collect();
    // A function that counted code called and that has no counts was kept out of the training.
    let indirect = functions.profile.indirect.iter().map(|call| (call.to, call.count));
    for (callee, count) in functions.lifted.iter().flat_map(CountedFunction::direct_calls).chain(indirect) {
        if let Some(id) = binary.callee(callee).map(|region| binary.owner(region))
            && functions.by_id(id).is_none()
            && (!is_sampled || named(id).is_some() || uncounted.contains_key(&id))
        {
            uncounted.entry(id).or_insert((named(id).unwrap_or(SkipReason::NotCounted), 0)).1 += u128::from(count);
        }
    }
    for (id, (reason, calls)) in uncounted.into_iter().filter(|(id, _)| !output.fragments.contains_key(id)) {
        summary.skip(binary, id, reason, Cost::Calls(calls));
    }
    summary
}
