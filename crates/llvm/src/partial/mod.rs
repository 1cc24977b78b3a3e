//! The pass `hotcold-partial-inline`: callers run a function's early-return tests themselves.
//!
//! The function keeps its name, its address and its guard; the rest becomes `f.body`. What is left
//! is small, and is inlined like any other function.

mod candidate;
mod sites;

use hotcold_ir::{Function, Module};
use rustc_hash::FxHashSet;

use crate::extract::{self, Request};
use crate::heat::Heat;
use crate::options::Options;
use crate::report::Report;
use crate::shim::{self, Host};
use crate::{size, spent};
use candidate::Candidate;
use sites::Site;

pub fn run(module: Module, host: Host, options: &Options, report: &mut Report) {
    let heat = Heat::new(module, options);
    let mut candidates = Vec::new();
    for function in module.definitions().into_iter().filter(|function| function.calls().next().is_some()) {
        match Candidate::find(function, &heat, options) {
            Ok(candidate) => candidates.extend(candidate),
            Err(reason) => report.missed("LeftAlone", function.entry().landmark(), || {
                format!("the guard of {} is not inlined: {reason}", function.display_name())
            }),
        }
    }
    let sites = sites::choose(module, host, &candidates, &heat, options, report);

    // Every function is split before any guard is inlined, so recursion cannot feed the pass.
    let mut inlined = vec![0; candidates.len()];
    sites.iter().for_each(|site| inlined[site.candidate] += 1);
    let chosen: Vec<(&Candidate, i64)> = candidates.iter().zip(inlined).filter(|&(_, calls)| calls > 0).collect();
    chosen.iter().for_each(|&(candidate, calls)| split(candidate, calls, report));

    let mut changed = Vec::new();
    for Site { call, candidate, .. } in sites {
        let (caller, callee) = (call.block().function(), candidates[candidate].function);
        report.done("Inlined", *call, || {
            format!("the guard of {} is inlined into {}", callee.display_name(), caller.display_name())
        });
        if shim::inline(call) {
            changed.push(caller);
        }
    }
    let mut seen = FxHashSet::default();
    changed.into_iter().filter(|&caller| seen.insert(caller)).for_each(|caller| shim::clean_up(host, caller));
    for function in chosen.iter().map(|(candidate, _)| candidate.function) {
        if function.is_internal() && !function.is_in_comdat() && function.users().next().is_none() {
            function.erase();
        }
    }
}

fn added_bytes(Candidate { function, size, .. }: &Candidate, inlined_calls: i64) -> i64 {
    let disappears = function.is_discardable() && function.users().count() as i64 == inlined_calls;
    inlined_calls * size + if disappears { -size } else { size::of_new_function(*function) }
}

fn split(candidate: &Candidate, inlined_calls: i64, report: &mut Report) {
    let function: Function = candidate.function;
    let request =
        Request { blocks: candidate.body.clone(), name: [function.name(), b".body"].concat(), keeps_positions: true };
    // The body joins no comdat: callers in this module need it whichever copy of the guard is kept.
    for part in extract::extract(function, vec![request], |block| candidate.copied.contains(&block)) {
        shim::adopt_debug_info(part.function, function);
        spent::note(part.function, added_bytes(candidate, inlined_calls));
        if let Some(count) = function.entry_count() {
            part.function.set_entry_count(count - hotcold_flow::frequency::scale(count, candidate.early).min(count));
        }
        report.done("Split", *part.call, || {
            format!(
                "{} is split into a guard of about {} bytes and {}",
                function.display_name(),
                candidate.size,
                part.function.display_name()
            )
        });
    }
}
