//! Moves the counts of paired functions and blocks to the new build.

use super::blocks::{Pairing, Version};
use super::functions::{self, Pairs};
use crate::exact::Counts;
use crate::inference::network::{Network, estimate};
use crate::inference::resolve;
use crate::profiles::{ensure_code_is_constant, functions_with_counts, sum};
use hotcold_binary::analysis::RegionId;
use hotcold_binary::cfg::{BlockId, Exit, Function, Role, lift};
use hotcold_binary::{Binary, Error, Result};
use hotcold_flow::inference::Evidence;
use hotcold_ids::{InputAddr, within};
use hotcold_profile::{Arrival, Fingerprint, Profile, Transfer};
use rayon::prelude::*;
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

/// How much the count of a block that was edited weighs, against that of one that was not.
const EDITED_WEIGHT: f64 = 0.1;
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
    binary: Binary<'a>,
    fingerprint: Fingerprint,
}

impl<'a> Build<'a> {
    pub fn new(file: &'a [u8]) -> Result<Self> {
        let (binary, fingerprint) = rayon::join(|| Binary::parse(file), || Fingerprint::of(file));
        Ok(Self { binary: binary?, fingerprint })
    }
}

/// What one function adds to the new profile, and its calls with their counts.
type Part = (Profile, Vec<Transfer>);

struct Carrier<'c, 'a> {
    old: &'c Binary<'a>,
    new: &'c Binary<'a>,
    profile: &'c Profile,
    pairs: Pairs,
    input: Fingerprint,
}

/// Makes a profile of `new` from one of `old`.
pub fn carry_over<'a>(profile: &Profile, old: &Build<'a>, new: &Build<'a>) -> Result<(Profile, Matched)> {
    if profile.input != old.fingerprint {
        return Err(Error::ForeignProfile);
    }
    ensure_code_is_constant(profile)?;
    let (input, old, new) = (new.fingerprint, &old.binary, &new.binary);
    let profile = &*resolve(old, profile);
    let ran = functions_with_counts(old, profile);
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
        let known_as = |binary, target, old: Option<RegionId>| {
            old.map_or_else(|| functions::import(binary, target), |id| id.number().into())
        };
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
            network.record(&network.infer(0.0), 1, &mut part);
        }
        let entry = part.arrivals.iter_mut().filter(|arrival| arrival.at == after.address());
        entry.for_each(|arrival| arrival.first_run = counts.first_run);
        for (old, new) in pairing.pairs() {
            part.indirect.extend(self.indirect(&pairing, old, new));
            let executed = u128::from(counts.blocks[old]) * u128::from(before.block(old).instructions);
            matched.instructions_found += if pairing.are_alike(old, new) { executed } else { 0 };
        }
        (matched.functions_found, matched.functions_unchanged) = (1, pairing.is_unchanged.into());
        (matched, Some(with_calls(&after, part)))
    }

    /// The targets of the indirect calls and jumps of two partners.
    fn indirect(&self, pairing: &Pairing, old: BlockId, new: BlockId) -> Vec<Transfer> {
        let (before, after) = (pairing.old.function, pairing.new.function);
        let sites = |function: &Function, block| -> Vec<InputAddr> {
            let sites = function.sites_in(function.block(block).body.clone()).iter();
            sites.filter(|site| matches!(site.role, Role::Indirect(_))).map(|site| site.at).collect()
        };
        let target = |old: InputAddr| match before.block_starting_at(old) {
            Some(block) => Some(after.block(pairing.new_of[block]?).body.start),
            None => Some(self.new.regions.range(*self.pairs.new_of.get(&self.old.regions.starting_at(old)?)?).start),
        };
        let (old, new) = (sites(before, old), sites(after, new));
        let carried = old.iter().zip(&new).filter(|_| old.len() == new.len()).flat_map(|(&old, &from)| {
            let recorded = within(&self.profile.indirect, old.byte(), |call| call.from).iter();
            recorded.filter_map(move |call| Some(Transfer { from, to: target(call.to)?, count: call.count }))
        });
        carried.collect()
    }

    fn guess(&self, id: RegionId, calls: u64) -> Option<Part> {
        let function = lift(self.new, id).ok()?;
        Some(with_calls(&function, estimate(&function, calls, 0.0, self.input)))
    }
}

fn with_calls(function: &Function, mut part: Profile) -> Part {
    part.normalize();
    let calls = Counts::new(function, Some(&part)).direct_transfers(function).collect();
    (part, calls)
}

/// For a function that has the same blocks as the one that was counted.
fn copy_counts(function: &Function, counts: &Counts, part: &mut Profile) {
    for (id, block) in function.blocks.iter_enumerated() {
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
        *network.block(new) = evidence(counts.blocks[old]);
        if let Some(inverted) = pairing.is_inverted(old, new) {
            for (side, count) in counts.edges[old].into_iter().enumerate() {
                *network.edge(new, side ^ usize::from(inverted)) = evidence(count);
            }
        }
    }
    if let Some(arrival) = network.arrival(after.entry) {
        *arrival = Evidence { seen: counts.entries(before) as f64, exposure: 1.0 };
    }
    network
}
