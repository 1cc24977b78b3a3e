//! Works out the summary of a rewrite. Nothing here has a say in the output.

use super::lifting::LeftOut;
use crate::emit::Assembled;
use crate::passes::{Context, Tally};
use crate::summary::add_copies;
use hotcold_binary::SkipReason;
use hotcold_binary::cfg::Role;
use hotcold_counts::{Calls, Cost, CountedFunction, Summary, coverage};
use hotcold_profile::Profile;
use rustc_hash::FxHashMap;

pub struct Outcome<'o> {
    /// The profile before its samples were turned into counts.
    pub given: Option<&'o Profile>,
    pub left_out: LeftOut,
    /// One for each of the context's copied functions.
    pub tallies: &'o [&'o Tally],
    pub functions: &'o [Assembled],
}

pub fn summarize(context: &Context, Outcome { given, left_out, tallies, functions }: Outcome) -> Summary {
    let (binary, executed) =
        (context.binary, |counted: &CountedFunction| counted.counts.instructions(&counted.function));
    let mut summary = Summary {
        functions_profiled: left_out.profiled,
        executed_in_copies: context.copied.iter().map(executed).sum(),
        calls: calls_of_copies(context, tallies),
        ..Summary::default()
    };
    summary.executed_instructions = summary.executed_in_copies;
    left_out.skipped.into_iter().for_each(|(id, reason, cost)| summary.skip(binary, id, reason, cost));
    for staying in context.staying {
        summary.skip(binary, staying.function.id, SkipReason::NoGain, Cost::Counted(executed(staying)));
        summary.calls += calls_of_staying(context, staying);
    }
    add_copies(&mut summary, binary, functions);
    if let Some((profile, counted)) = given.zip(context.profile) {
        let lifted: Vec<_> = context.copied.iter().chain(context.staying).collect();
        let copied: Vec<_> = context.copied.iter().map(|copied| copied.function.id).collect();
        let (samples, instrumented) = (&context.options.samples[..], context.options.instrumented.as_deref());
        let evidence = coverage::Evidence { profile, counted, samples, instrumented, lifted: &lifted };
        coverage::assess(binary, evidence, &copied, &mut summary);
    }
    summary
}

fn calls_of_copies(context: &Context, tallies: &[&Tally]) -> Calls {
    let mut inlined = FxHashMap::<_, u128>::default();
    for &(callee, count) in tallies.iter().flat_map(|tally| &tally.inlined) {
        *inlined.entry(callee).or_default() += u128::from(count);
    }
    let mut calls = Calls::default();
    for (CountedFunction { function, counts, .. }, tally) in context.copied.iter().zip(tallies) {
        // Where a function was inlined, its callers have counted the bounces of that part.
        let entries = u128::from(counts.entries(function)).max(1);
        let inlined = inlined.get(&function.address()).map_or(0, |&count| count.min(entries));
        calls += Calls { bouncing: tally.calls.bouncing - tally.bouncing_in_part * inlined / entries, ..tally.calls };
    }
    calls
}

/// The calls of a function that stays are neither promoted nor inlined.
fn calls_of_staying(context: &Context, CountedFunction { function, counts, .. }: &CountedFunction) -> Calls {
    let mut calls = Calls::default();
    for (block, &count) in function.blocks.iter().zip(&counts.blocks) {
        let sites = function.sites_in(block.body.clone()).iter();
        let made = sites.filter(|site| matches!(site.role, Role::Call(_) | Role::Indirect(_))).count();
        calls.total += u128::from(count) * made as u128;
        let bouncing = context.recorded_in(block.body.clone()).iter().filter(|call| context.is_copied(call.to));
        calls.bouncing += bouncing.map(|call| u128::from(call.count)).sum::<u128>();
    }
    calls
}
