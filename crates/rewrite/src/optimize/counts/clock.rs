//! Counts from clock samples.
//!
//! A sample shows that its block ran, but most blocks that run get none. So static estimates
//! decide each branch until enough samples speak against them, and the functions that sampled code
//! calls get counts although they were never seen.

use super::network::Network;
use super::{Counts, functions_at, sum};
use crate::function::{Block, Function, Role};
use crate::optimize::{Hot, direct_calls};
use crate::survey::regions::RegionId;
use crate::survey::{Survey, within};
use crate::x86_64::lift::lift;
use hotcold_flow::inference::Evidence;
use hotcold_profile::{Fingerprint, Profile, Sample};
use rayon::prelude::*;
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

/// A block of one instruction with one sample gets this flow, which leaves room for fractions.
const FLOW_PER_SAMPLE: f64 = 2048.0;
/// So a sample stands for 65,536 instructions, about what runs between two at the usual rates.
const COUNT_PER_FLOW: u64 = 32;
/// What a block, a function's entry and a call take beyond their instructions.
const BLOCK_COST: f64 = 2.0;
const ENTRY_COST: f64 = 4.0;
const CALL_COST: f64 = 4.0;
/// The most instructions that a callee without samples is taken to run.
const UNSEEN_CALLEE_COST: f64 = 30.0;
/// In instructions and in samples: see [`hotcold_flow::inference::Prior`].
const DETOUR_COST: f64 = 4.0;
const PRIOR_SAMPLES: f64 = 0.5;
/// Callees without samples are followed this deep, while they get so many calls.
const CALLEE_DEPTH: u64 = 3;
const LEAST_CALLS: u64 = 64;

struct Clock<'c, 'a> {
    survey: &'c Survey<'a>,
    input: Fingerprint,
    samples: &'c [Sample],
    sampled: FxHashSet<RegionId>,
}

pub fn infer(survey: &Survey, profile: &Profile) -> Profile {
    let sampled = functions_at(survey, profile.samples.iter().map(|sample| sample.at));
    let mut known: FxHashSet<RegionId> = sampled.iter().copied().collect();
    let clock = Clock { survey, input: profile.input, samples: &profile.samples, sampled: known.clone() };
    let mut wave: Vec<(RegionId, u64)> = sampled.into_iter().map(|id| (id, 0)).collect();
    let mut parts = Vec::new();
    for _ in 0..=CALLEE_DEPTH {
        let results: Vec<_> = wave.par_iter().filter_map(|&(id, calls)| clock.function(id, calls)).collect();
        let mut callees = BTreeMap::new();
        for (part, calls) in results {
            parts.push(part);
            for (callee, count) in calls.into_iter().filter(|call| !known.contains(&call.0)) {
                let calls: &mut u64 = callees.entry(callee).or_default();
                *calls = calls.saturating_add(count);
            }
        }
        wave = callees.into_iter().filter(|&(_, calls)| calls >= LEAST_CALLS).collect();
        known.extend(wave.iter().map(|callee| callee.0));
    }
    sum(profile.input, parts)
}

impl Clock<'_, '_> {
    /// A function's counts and its calls. One without samples is taken to be called `calls` times.
    fn function(&self, id: RegionId, calls: u64) -> Option<(Profile, Vec<(RegionId, u64)>)> {
        let function = lift(self.survey, id).ok()?;
        let mut network = Network::new(&function);
        for (id, block) in (0..).zip(&function.blocks) {
            let samples = within(self.samples, block.body.start..block.last.end, |sample| sample.at);
            let seen = samples.iter().map(|sample| sample.count as f64).sum();
            let cost = self.cost(&function, block) + if id == function.entry { ENTRY_COST } else { 0.0 };
            *network.block(id) = Evidence { seen, exposure: cost / FLOW_PER_SAMPLE };
        }
        if calls > 0 {
            let entry = network.block(function.entry);
            entry.seen += 1.0;
            entry.exposure += COUNT_PER_FLOW as f64 / calls as f64;
        }
        let mut profile = Profile::new(self.input);
        network.record(&network.infer(DETOUR_COST / FLOW_PER_SAMPLE, PRIOR_SAMPLES), COUNT_PER_FLOW, &mut profile);
        profile.normalize();
        let hot = Hot { counts: Counts::new(&function, Some(&profile)), function, inlinable: None };
        let calls = direct_calls(&hot).filter_map(|(to, count)| Some((self.callee(to)?, count)));
        Some((profile, calls.collect()))
    }

    fn callee(&self, target: crate::Address) -> Option<RegionId> {
        self.survey.callee(target).map(|region| self.survey.owner(region))
    }

    /// The time in which a sample could show that a block runs, in instructions.
    fn cost(&self, function: &Function, block: &Block) -> f64 {
        let calls = function.sites_in(block.body.clone()).iter().map(|site| match site.role {
            Role::Call(target) => {
                // A callee without samples speaks against the call too.
                let unseen = self.callee(target).filter(|callee| !self.sampled.contains(callee));
                let length = unseen.map_or(0, |callee| self.survey.facts[callee as usize].instructions);
                CALL_COST + f64::from(length).min(UNSEEN_CALLEE_COST)
            }
            Role::Indirect(_) => CALL_COST,
            _ => 0.0,
        });
        f64::from(block.instructions) + BLOCK_COST + calls.sum::<f64>()
    }
}
