//! Carries a profile over from one build of a program to another. A wrong match costs speed only.

mod blocks;
mod functions;

use crate::Address;
use crate::error::{Error, Result};
use crate::function::{BlockId, Exit, Function, Role};
use crate::optimize::counts::network::Network;
use crate::optimize::counts::{Counts, functions_at, resolve, sum};
use crate::survey::regions::RegionId;
use crate::survey::{Survey, within};
use crate::x86_64::lift::lift;
use blocks::{Pairing, Version};
use functions::Pairs;
use hotcold_flow::inference::Evidence;
use hotcold_profile::{Arrival, Fingerprint, Profile, Transfer};
use rayon::prelude::*;
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

/// How much the count of a block that was edited weighs, against that of one that was not.
const EDITED_WEIGHT: f64 = 0.1;
/// Small, so that the static estimates only break ties. Spreading counts by them makes hot code larger and slower.
const DETOUR_COST: f64 = 1e-6;
/// New functions are followed this deep into their callees.
const CALLEE_DEPTH: usize = 3;

/// How much of a profile found its place in the new build.
#[derive(Clone, Copy, Default)]
pub struct Matched {
    /// The old functions that ran, those that have a partner, and those whose partner is the same code.
    pub functions: usize,
    pub functions_found: usize,
    pub functions_unchanged: usize,
    /// The instructions that ran in the old build, and those in blocks that were found again.
    pub instructions: u128,
    pub instructions_found: u128,
}

impl Matched {
    pub fn share(&self) -> f64 {
        self.instructions_found as f64 / self.instructions.max(1) as f64
    }
}

/// A file that is ready to be matched with another.
pub struct Build<'a> {
    survey: Survey<'a>,
    fingerprint: Fingerprint,
}

impl<'a> Build<'a> {
    pub fn new(file: &'a [u8]) -> Result<Self> {
        let (survey, fingerprint) = rayon::join(|| Survey::new(file), || Fingerprint::of(file));
        Ok(Self { survey: survey?, fingerprint })
    }
}

/// What one function adds to the new profile, and its calls with their counts.
type Part = (Profile, Vec<Transfer>);

struct Carrier<'c, 'a> {
    old: &'c Survey<'a>,
    new: &'c Survey<'a>,
    profile: &'c Profile,
    pairs: Pairs,
    input: Fingerprint,
}

/// Makes a profile of `new` from one of `old`.
pub fn carry_over<'a>(profile: &Profile, old: &Build<'a>, new: &Build<'a>) -> Result<(Profile, Matched)> {
    if profile.input != old.fingerprint {
        return Err(Error::ForeignProfile);
    }
    crate::error::ensure_code_is_constant(profile)?;
    let (input, old, new) = (new.fingerprint, &old.survey, &new.survey);
    let profile = &*resolve(old, profile);
    let counted = profile.arrivals.iter().map(|arrival| arrival.at).chain(profile.edges.iter().map(|edge| edge.from));
    let ran = functions_at(old, counted);
    let carrier = Carrier { old, new, profile, pairs: functions::pair(old, new, &ran), input };

    let (mut matched, mut parts, mut known) = (Matched::default(), Vec::new(), FxHashSet::default());
    for (id, (share, part)) in ran.iter().zip(ran.par_iter().map(|&id| carrier.function(id)).collect::<Vec<_>>()) {
        matched.functions += share.functions;
        matched.functions_found += share.functions_found;
        matched.functions_unchanged += share.functions_unchanged;
        matched.instructions += share.instructions;
        matched.instructions_found += share.instructions_found;
        known.extend(carrier.pairs.new_of.get(id).copied());
        parts.extend(part);
    }
    // Functions that are new, or were inlined before, run as often as they are called.
    let mut unvisited = 0;
    for _ in 0..CALLEE_DEPTH {
        let mut callees = BTreeMap::<RegionId, u64>::new();
        for call in parts[unvisited..].iter().flat_map(|part| &part.1) {
            if let Some(callee) = new.callee(call.to).filter(|&id| new.owner(id) == id && !known.contains(&id)) {
                let calls = callees.entry(callee).or_default();
                *calls = calls.saturating_add(call.count);
            }
        }
        known.extend(callees.keys());
        unvisited = parts.len();
        parts.par_extend(callees.into_par_iter().filter_map(|(id, calls)| carrier.guess(id, calls)));
    }
    Ok((sum(input, parts.into_iter().map(|part| part.0).collect()), matched))
}

impl Carrier<'_, '_> {
    fn function(&self, id: RegionId) -> (Matched, Option<Part>) {
        let Ok(before) = lift(self.old, id) else { return Default::default() };
        let counts = Counts::new(&before, Some(self.profile));
        let mut matched = Matched { functions: 1, instructions: counts.instructions(&before), ..Matched::default() };
        let Some(after) = self.pairs.new_of.get(&id).and_then(|&partner| lift(self.new, partner).ok()) else {
            return (matched, None);
        };
        // A callee is known by its old number, and all that have no partner are alike.
        let known_as =
            |survey, target, old: Option<RegionId>| old.map_or_else(|| functions::import(survey, target), u64::from);
        let old = Version::new(self.old, &before, |target| {
            known_as(self.old, target, self.old.callee(target).filter(|id| self.pairs.new_of.contains_key(id)))
        });
        let new = Version::new(self.new, &after, |target| {
            known_as(self.new, target, self.new.callee(target).and_then(|id| self.pairs.old_of.get(&id).copied()))
        });
        let pairing = Pairing::new(&old, &new);

        let mut part = Profile::new(self.input);
        if pairing.is_unchanged {
            copy_counts(&after, &counts, &mut part);
        } else {
            let network = network(&pairing, &counts);
            network.record(&network.infer(DETOUR_COST, 0.0), 1, &mut part);
        }
        let entry = part.arrivals.iter_mut().filter(|arrival| arrival.at == after.address());
        entry.for_each(|arrival| arrival.first_run = counts.first_run);
        for (old, new) in pairing.pairs() {
            part.indirect.extend(self.indirect(&pairing, old, new));
            let executed = u128::from(counts.blocks[old as usize]) * u128::from(before.block(old).instructions);
            matched.instructions_found += if pairing.are_alike(old, new) { executed } else { 0 };
        }
        (matched.functions_found, matched.functions_unchanged) = (1, pairing.is_unchanged.into());
        (matched, Some(with_calls(&after, part)))
    }

    /// The targets of the indirect calls and jumps of two partners.
    fn indirect(&self, pairing: &Pairing, old: BlockId, new: BlockId) -> Vec<Transfer> {
        let (before, after) = (pairing.old.function, pairing.new.function);
        let sites = |function: &Function, block| -> Vec<Address> {
            let sites = function.sites_in(function.block(block).body.clone()).iter();
            sites.filter(|site| matches!(site.role, Role::Indirect(_))).map(|site| site.at).collect()
        };
        let target = |old: Address| match before.block_starting_at(old) {
            Some(block) => Some(after.block(pairing.new_of[block as usize]?).body.start),
            None => Some(self.new.regions.range(*self.pairs.new_of.get(&self.old.regions.starting_at(old)?)?).start),
        };
        let (old, new) = (sites(before, old), sites(after, new));
        let carried = old.iter().zip(&new).filter(|_| old.len() == new.len()).flat_map(|(&old, &from)| {
            let recorded = within(&self.profile.indirect, old..old + 1, |call| call.from).iter();
            recorded.filter_map(move |call| Some(Transfer { from, to: target(call.to)?, count: call.count }))
        });
        carried.collect()
    }

    fn guess(&self, id: RegionId, calls: u64) -> Option<Part> {
        let function = lift(self.new, id).ok()?;
        Some(with_calls(&function, estimate(&function, calls, 0.0, self.input)))
    }
}

/// Counts for a function of which only the calls are known. Without `sightings` they take one path.
pub(crate) fn estimate(function: &Function, calls: u64, sightings: f64, input: Fingerprint) -> Profile {
    let (mut network, mut part) = (Network::new(function), Profile::new(input));
    *network.block(function.entry) = Evidence { seen: calls as f64, exposure: 1.0 };
    network.record(&network.infer(DETOUR_COST, sightings), 1, &mut part);
    part.normalize();
    part
}

fn with_calls(function: &Function, mut part: Profile) -> Part {
    part.normalize();
    let calls = crate::fdata::direct_transfers(function, &Counts::new(function, Some(&part))).collect();
    (part, calls)
}

/// For a function that has the same blocks as the one that was counted.
fn copy_counts(function: &Function, counts: &Counts, part: &mut Profile) {
    for (id, block) in function.blocks.iter().enumerate() {
        part.arrivals.push(Arrival { at: block.body.start, count: counts.arrivals[id], first_run: None });
        let sides = block.exit.destinations().zip(counts.edges[id]).filter(|_| !matches!(block.exit, Exit::Next(_)));
        let from = block.last.start;
        part.edges.extend(sides.map(|(to, count)| Transfer { from, to: function.address_of(to), count }));
    }
}

/// The new function, with the old counts as evidence. Inference fills the gaps and outvotes mistakes.
fn network<'p>(pairing: &Pairing<'p>, counts: &Counts) -> Network<'p, 'p> {
    let (before, after) = (pairing.old.function, pairing.new.function);
    let mut network = Network::new(after);
    for (old, new) in pairing.pairs() {
        let exposure = if pairing.are_alike(old, new) { 1.0 } else { EDITED_WEIGHT };
        let evidence = |count: u64| Evidence { seen: count as f64 * exposure, exposure };
        *network.block(new) = evidence(counts.blocks[old as usize]);
        if let Some(inverted) = pairing.is_inverted(old, new) {
            for (side, count) in counts.edges[old as usize].into_iter().enumerate() {
                *network.edge(new, side ^ usize::from(inverted)) = evidence(count);
            }
        }
    }
    if let Some(arrival) = network.arrival(after.entry) {
        *arrival = Evidence { seen: counts.entries(before) as f64, exposure: 1.0 };
    }
    network
}
