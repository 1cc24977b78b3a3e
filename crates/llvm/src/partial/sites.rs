//! Choosing the calls at which a guard is inlined.

use hotcold_flow::frequency::{ENTRY, scale};
use hotcold_ir::{Block, Call, Cfg, Function, Instruction, Module, Place};
use rustc_hash::{FxHashMap, FxHashSet};

use super::candidate::Candidate;
use crate::heat::Heat;
use crate::movable::{self, Untouchable};
use crate::options::Options;
use crate::report::Report;
use crate::shim::{self, Host};
use crate::size;

/// Bytes that even the smallest module may grow by.
const LEAST_BUDGET: i64 = 192;
/// A module with less code pays for its guards, but not for the new functions, which would leave it nothing.
const SMALL_MODULE: i64 = 4096;

pub struct Site {
    pub call: Call,
    pub candidate: usize,
    /// Calls in the profile, or else for each run of the caller, in units of 1 / [`ENTRY`].
    runs: u64,
}

pub fn choose(
    module: Module,
    host: Host,
    candidates: &[Candidate],
    heat: &Heat,
    options: &Options,
    report: &mut Report,
) -> Vec<Site> {
    let mut sites = possible(module, host, candidates, heat, options, report);
    if options.force || sites.is_empty() {
        return sites;
    }
    let module_size = size::of_module(module);
    let least = if options.guard_growth == 0 { 0 } else { LEAST_BUDGET };
    let mut budget = size::thousandths(module_size, options.guard_growth).max(least);
    let body_cost = |function| if module_size < SMALL_MODULE { 0 } else { size::of_new_function(function) };
    sites.sort_by_cached_key(|site| {
        let candidate = &candidates[site.candidate];
        std::cmp::Reverse(u128::from(site.runs) * candidate.saving as u128 / candidate.size.max(1) as u128)
    });
    let all_runs = runs_by_candidate(&sites, candidates.len());
    let mut is_split = vec![false; candidates.len()];
    sites.retain(|site| {
        let candidate = &candidates[site.candidate];
        let body = if is_split[site.candidate] { 0 } else { body_cost(candidate.function) };
        let fits = candidate.size + body <= budget;
        if fits {
            budget -= candidate.size + body;
            is_split[site.candidate] = true;
        } else {
            refuse(site.call, "OverBudget", "calls that gain more have used up guard-growth", report);
        }
        fits
    });
    let inlined = runs_by_candidate(&sites, candidates.len());
    sites.retain(|site| {
        let pays = outweighs_toll(&candidates[site.candidate], inlined[site.candidate], all_runs[site.candidate], heat);
        if !pays {
            refuse(site.call, "Toll", "the split would cost its other callers more than this saves", report);
        }
        pays
    });
    sites
}

fn runs_by_candidate(sites: &[Site], candidates: usize) -> Vec<u64> {
    let mut runs = vec![0u64; candidates];
    sites.iter().for_each(|site| runs[site.candidate] = runs[site.candidate].saturating_add(site.runs));
    runs
}

/// Calls that are not inlined pay for the split and gain nothing. Without a profile, these are the
/// rest of the `possible` ones, and one more for callers in other modules and through pointers.
fn outweighs_toll(candidate: &Candidate, inlined: u64, possible: u64, heat: &Heat) -> bool {
    let function = candidate.function;
    let others = match heat.profile.entry_count(function) {
        Some(calls) => calls.saturating_mul(ENTRY).saturating_sub(inlined),
        None if function.is_discardable() && function.is_only_called() => possible - inlined,
        None => (possible - inlined).saturating_add(ENTRY),
    };
    i128::from(inlined) * i128::from(candidate.saving) > i128::from(others) * i128::from(candidate.toll)
}

fn refuse(call: Call, name: &'static str, reason: &str, report: &mut Report) {
    report.missed(name, *call, || {
        let callee = String::from_utf8_lossy(call.called().name());
        format!("the guard of {callee} is not inlined into {}: {reason}", call.block().function().display_name())
    });
}

fn possible(
    module: Module,
    host: Host,
    candidates: &[Candidate],
    heat: &Heat,
    options: &Options,
    report: &mut Report,
) -> Vec<Site> {
    let numbers: FxHashMap<Function, usize> = candidates.iter().map(|candidate| candidate.function).zip(0..).collect();
    let callers: FxHashSet<Function> =
        numbers.keys().flat_map(|callee| callee.calls()).map(|call| call.block().function()).collect();
    let mut sites = Vec::new();
    for caller in module.definitions().into_iter().filter(|caller| callers.contains(caller)) {
        let cfg = Cfg::new(caller);
        let cold = heat.cold_blocks(&cfg);
        let is_fragile = heat.profile.entry_count(caller).is_none() && movable::is_interpreter(&cfg);
        let frequencies = cfg.frequencies(&cfg.loops(), |node| cold[node as usize]);
        let own_body: Option<FxHashSet<Block>> =
            numbers.get(&caller).map(|&own| candidates[own].body.iter().copied().collect());
        let caller_is_off_limits = movable::check_function(caller).is_err();
        let caller_is_cold = caller.has("cold") || heat.is_error_routine(caller);
        for call in caller.instructions().filter_map(Instruction::as_call) {
            let Some((&callee, &candidate)) = call.callee().and_then(|callee| numbers.get_key_value(&callee)) else {
                continue;
            };
            let node = cfg.node(call.block());
            let count = heat.profile.entry_count(caller).map(|calls| scale(calls, frequencies.block(node)));
            let is_cold =
                cold[node as usize] || caller_is_cold || count.is_some_and(|count| heat.profile.is_cold_count(count));
            if caller_is_off_limits {
                refuse(call, "CallerLeftAlone", "the caller is left alone", report);
            } else if !call.matches(callee)
                || call.is_must_tail()
                || call.has_special_bundle()
                || movable::is_bound_to_site(call)
                || call.has_own(Place::Function, "noinline")
                || !shim::can_inline(host, caller, callee)
            {
                refuse(call, "Incompatible", "the call or the caller's attributes forbid it", report);
            } else if own_body.as_ref().is_some_and(|body| !body.contains(&call.block())) {
                refuse(call, "InsideGuard", "the call is part of a guard itself", report);
            } else if !options.force && (is_cold || caller.has("optsize")) {
                refuse(call, "ColdCall", "the call is cold or is compiled for size", report);
            } else if !options.force && is_fragile {
                refuse(call, "Interpreter", &Untouchable::Interpreter.to_string(), report);
            } else {
                let runs = count.map_or(frequencies.block(node), |count| count.saturating_mul(ENTRY));
                sites.push(Site { call, candidate, runs });
            }
        }
    }
    sites
}
