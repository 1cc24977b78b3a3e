//! Counts from clock samples.
//!
//! A sample shows that its block ran, but most blocks that run get none. So static estimates
//! decide each branch until enough samples speak against them, and the functions that sampled code
//! calls get counts although they were never seen.

use super::branches::side_towards;
use super::network::{Network, Side};
use crate::counted::CountedFunction;
use crate::exact::{Counts, calls_in, per_block};
use crate::profiles::{functions_at, sum};
use hotcold_binary::Binary;
use hotcold_binary::analysis::RegionId;
use hotcold_binary::cfg::{Block, Destination, Exit, Function, lift};
use hotcold_flow::inference::Evidence;
use hotcold_ids::{InputAddr, within};
use hotcold_profile::{Profile, Sample};
use rayon::prelude::*;
use std::collections::BTreeMap;

/// A block of one instruction with one sample gets this flow, which leaves room for fractions.
const FLOW_PER_SAMPLE: f64 = 128.0;
/// So a sample stands for 65,536 instructions, and counts come out near those of an instrumented run.
const COUNT_PER_FLOW: f64 = 512.0;
/// The most instructions that a callee without samples is taken to run.
const UNSEEN_CALLEE_LENGTH: u32 = 30;
/// In instructions and in samples: see [`hotcold_flow::inference::Prior`].
const DETOUR_COST: f64 = 2.0;
const PRIOR_SAMPLES: f64 = 0.6;
/// The outcomes of a branch are seen from few places, so even many may mislead.
const MOST_VOTES: f64 = 200.0;
/// Callees without samples are followed this deep, while they get so many calls.
const CALLEE_DEPTH: usize = 3;
const LEAST_CALLS: u64 = 1024;

/// The odds of a side, against the other. Most loops of large programs are short.
const LEAVING_LOOP: f64 = 3.0;
const FALLING_THROUGH: f64 = 1.5;
const FALLING_THROUGH_AS_ARRANGED: f64 = 8.0;
const BEING_SKIPPED: f64 = 0.5;
const CALLING_UNSEEN: f64 = 0.25;
/// Where more branches seem to fall through than this, the compiler had a profile.
const ARRANGED_SHARE: f64 = 0.65;
/// The most weight that one branch has in that share, so that a few hot ones do not decide it alone.
const MOST_SAMPLES_OF_A_BRANCH: f64 = 6.0;

struct Clock<'c, 'a> {
    binary: &'c Binary<'a>,
    profile: &'c Profile,
    /// Sorted.
    sampled: Vec<RegionId>,
    is_arranged: bool,
}

/// A function's counts, and how often it calls others.
type Estimate = (Profile, Vec<(RegionId, u64)>);

pub fn infer(binary: &Binary, profile: &Profile) -> Profile {
    let sampled = functions_at(binary, profile.samples.iter().map(|sample| sample.at));
    let mut clock = Clock { binary, profile, sampled, is_arranged: false };
    let functions: Vec<_> = clock.sampled.par_iter().filter_map(|&id| lift(binary, id).ok()).collect();
    clock.is_arranged = clock.falling_share(&functions) > ARRANGED_SHARE;
    let mut wave: Vec<Estimate> = functions.into_par_iter().map(|function| clock.estimate(function, 0)).collect();
    let (mut parts, mut followed) = (Vec::new(), Vec::new());
    for _ in 0..CALLEE_DEPTH {
        let mut callees = BTreeMap::<RegionId, u64>::new();
        for &(callee, count) in wave.iter().flat_map(|estimate| &estimate.1).filter(|call| clock.is_unseen(call.0)) {
            let calls = callees.entry(callee).or_default();
            *calls = calls.saturating_add(count);
        }
        callees.retain(|id, calls| *calls >= LEAST_CALLS && followed.binary_search(id).is_err());
        followed.extend(callees.keys());
        followed.sort_unstable();
        parts.append(&mut wave);
        wave = callees
            .par_iter()
            .filter_map(|(&id, &calls)| Some(clock.estimate(lift(binary, id).ok()?, calls)))
            .collect();
    }
    sum(profile.input, parts.into_iter().chain(wave).map(|estimate| estimate.0).collect())
}

impl Clock<'_, '_> {
    /// A function without samples is taken to be called `calls` times.
    fn estimate(&self, function: Function, calls: u64) -> Estimate {
        let mut network = Network::new(&function);
        let (mut samples, mut believed) = (0.0, 0.0);
        for (id, block) in function.blocks.iter_enumerated() {
            // Many samples at one instruction show a slow one as much as a frequent one.
            let seen = self.samples(block).map(f64::sqrt).sum();
            (samples, believed) = (samples + self.samples(block).sum::<f64>(), believed + seen);
            let unseen = self.unseen_callees(&function, block).map(|id| self.binary.facts[id].instructions);
            let time =
                self.delay(block) + unseen.map(|length| f64::from(length.min(UNSEEN_CALLEE_LENGTH))).sum::<f64>();
            *network.block(id) = Evidence { seen, exposure: time / FLOW_PER_SAMPLE };
            if matches!(block.exit, Exit::Branch { .. }) {
                network.vote(id, self.votes(&function, block));
            }
        }
        if calls > 0 {
            let entry = network.block(function.entry);
            *entry = Evidence { seen: 1.0, exposure: entry.exposure + COUNT_PER_FLOW / calls as f64 };
        }
        let odds = |side| self.odds(&function, side);
        let inferred = network.infer_with(odds, DETOUR_COST / FLOW_PER_SAMPLE, PRIOR_SAMPLES);
        // The square roots only share out the counts within the function. Its total follows all of its samples.
        let scale = COUNT_PER_FLOW * if samples > 0.0 { samples / believed } else { 1.0 };
        let mut profile = Profile::new(self.profile.input);
        network.record(&inferred, scale as u64, &mut profile);
        profile.normalize();
        let counted = CountedFunction { counts: Counts::new(&function, Some(&profile)), function, inlinable: None };
        let calls = counted.direct_calls().filter_map(|(to, count)| Some((self.callee(to)?, count)));
        (profile, calls.collect())
    }

    fn votes(&self, function: &Function, block: &Block) -> [f64; 2] {
        let mut votes = [0.0; 2];
        for outcome in within(&self.profile.outcomes, block.last.clone(), |outcome| outcome.from) {
            side_towards(function, block.exit, outcome.to).inspect(|&side| votes[side] += outcome.count as f64);
        }
        let excess = ((votes[0] + votes[1]) / MOST_VOTES).max(1.0);
        votes.map(|count| count / excess)
    }

    fn odds(&self, function: &Function, side: Side) -> f64 {
        let (block, when) = (function.block(side.to), |condition: bool, odds: f64| if condition { odds } else { 1.0 });
        let shape = match self.is_arranged {
            true => when(side.falls_through, FALLING_THROUGH_AS_ARRANGED),
            false => {
                when(side.falls_through, FALLING_THROUGH)
                    * when(block.exit.destinations().eq([side.other]), BEING_SKIPPED)
                    * when(side.is_only_way && self.unseen_callees(function, block).next().is_some(), CALLING_UNSEEN)
            }
        };
        shape * when(side.leaves_loop, LEAVING_LOOP)
    }

    /// How often branches forwards fall through, by the samples behind them against those before.
    fn falling_share(&self, functions: &[Function]) -> f64 {
        let tally = |function: &Function| {
            let mut ways_in = per_block(function, 0u32);
            let targets = function.blocks.iter().flat_map(|block| block.exit.destinations());
            targets.filter_map(Destination::block).for_each(|to| ways_in[to] += 1);
            let (mut behind, mut before) = (0.0, 0.0);
            for block in &function.blocks {
                if let Exit::Branch { taken, next: Destination::Block(next), .. } = block.exit
                    && function.address_of(taken) > block.last.start
                    && ways_in[next] == 1
                {
                    let pair = [block, function.block(next)];
                    let seen = pair.map(|block| self.samples(block).sum::<f64>());
                    if seen[0] + seen[1] > 0.0 {
                        let time = pair.map(|block| self.delay(block));
                        let weight = (MOST_SAMPLES_OF_A_BRANCH / (seen[0] + seen[1])).min(1.0) / (time[0] + time[1]);
                        (behind, before) = (behind + weight * seen[1] * time[0], before + weight * seen[0] * time[1]);
                    }
                }
            }
            (behind, before)
        };
        // The sums are taken in order, so that they do not depend on the threads.
        let (behind, before): (Vec<f64>, Vec<f64>) = functions.par_iter().map(tally).unzip();
        behind.iter().sum::<f64>() / (before.iter().sum::<f64>() + MOST_SAMPLES_OF_A_BRANCH)
    }

    fn samples(&self, block: &Block) -> impl Iterator<Item = f64> {
        let samples = within(&self.profile.samples, block.body.start..block.last.end, |sample: &Sample| sample.at);
        samples.iter().map(|sample| sample.count as f64)
    }

    fn delay(&self, block: &Block) -> f64 {
        self.binary.arch().sampling_weight(self.binary.elf.bytes(block.body.start..block.last.end))
    }

    fn callee(&self, target: InputAddr) -> Option<RegionId> {
        self.binary.callee(target).map(|region| self.binary.owner(region))
    }

    fn is_unseen(&self, function: RegionId) -> bool {
        self.sampled.binary_search(&function).is_err()
    }

    /// The functions that a block calls and that got no samples, which suggests that the block is cold too.
    fn unseen_callees(&self, function: &Function, block: &Block) -> impl Iterator<Item = RegionId> {
        calls_in(function, block).filter_map(|(_, target)| self.callee(target)).filter(|&callee| self.is_unseen(callee))
    }
}
