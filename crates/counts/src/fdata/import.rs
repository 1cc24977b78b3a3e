//! Lays a text profile over a program.

use super::aggregated;
use super::error::Error;
use super::export::table_jumps;
use super::symbols::Symbols;
use super::text::{self, Location};
use crate::exact::{Counts, per_block};
use crate::inference::network::estimate;
use crate::profiles::functions_at;
use hotcold_binary::Binary;
use hotcold_binary::analysis::RegionId;
use hotcold_binary::cfg::{Block, Destination, Exit, Function, Role, lift};
use hotcold_ids::{InputAddr, within};
use hotcold_profile::{Arrival, Fingerprint, OUTSIDE, Profile, Sample, Transfer};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

/// A function has changed if one in so many of its records starts where it has no branch.
const MISFITS_TOLERATED: usize = 4;

/// Above zero, so that both sides of an unwatched branch get counts.
const PRIOR_SIGHTINGS: f64 = 1.0;

pub struct Imported {
    pub profile: Profile,
    /// How many functions the profile names, and how many of those are gone or have changed.
    pub functions: usize,
    pub stale: usize,
}

pub fn import(text: &[u8], input: &[u8]) -> Result<Imported, Error> {
    let (binary, fingerprint) = rayon::join(|| Binary::parse(input), || Fingerprint::of(input));
    let binary = binary?;
    let mut imported = Imported { profile: Profile::new(fingerprint), functions: 0, stale: 0 };
    let has_counts = if aggregated::is_aggregated(text) {
        aggregated::read(text, &binary.elf, &mut imported.profile)?;
        true
    } else {
        read(text, &binary, &mut imported)?;
        imported.functions > 0
    };
    imported.profile.normalize();
    if has_counts && imported.profile.is_empty() { Err(Error::Foreign) } else { Ok(imported) }
}

fn read<'t>(text: &'t [u8], binary: &Binary, imported: &mut Imported) -> Result<(), Error> {
    let symbols = Symbols::new(&binary.elf);
    let mut known = FxHashMap::default();
    let mut address = |location: Location<'t>| {
        let name = Some(location.name).filter(|name| location.is_symbol && !name.ends_with(b"@PLT"))?;
        let start = (*known.entry(name).or_insert_with(|| symbols.find(name)))?;
        // Past the end of a function that has shrunk lies another, which it says nothing about.
        let address = InputAddr::checked(location.offset.checked_add(start.into())?)?;
        (binary.regions.at(address) == binary.regions.at(start)).then_some(address)
    };
    let (mut branches, mut first_runs) = (Vec::new(), Vec::new());
    let header = text::read(text, |record| {
        let (from, count) = (address(record.from).unwrap_or(OUTSIDE), record.count);
        match record.to.map(|to| address(to).unwrap_or(OUTSIDE)) {
            None => imported.profile.samples.extend((from != OUTSIDE).then_some(Sample { at: from, count })),
            Some(to) => {
                branches.push(Transfer { from, to, count });
                if record.from.name == Location::FIRST_RUN.name {
                    first_runs.push((to, record.from.offset));
                }
            }
        }
    })?;
    imported.profile.branches = branches;
    imported.profile.normalize();
    let branches = std::mem::take(&mut imported.profile.branches);

    let sources = functions_at(binary, branches.iter().map(|branch| branch.from));
    let placed: Vec<_> = sources.par_iter().map(|&id| place(binary, id, &branches, header.translated)).collect();
    let changed: FxHashSet<_> =
        sources.iter().zip(&placed).filter(|pair| pair.1.is_none()).map(|pair| *pair.0).collect();
    imported.functions = known.len();
    imported.stale = known.values().filter(|start| start.is_none()).count() + changed.len();
    let visitors = within(&branches, OUTSIDE.byte(), |branch| branch.from).iter().map(|&call| (Kind::Entering, call));
    let mut placed: Vec<_> = placed.into_iter().flatten().flatten().chain(visitors).collect();
    placed.retain(|(kind, branch)| {
        *kind != Kind::Entering || binary.function_at(branch.to).is_some_and(|id| !changed.contains(&id))
    });

    let profile = &mut imported.profile;
    // Only hotcold's own counts are known to be exact. BOLT's may be samples, and look the same.
    if first_runs.is_empty() {
        let mut branches: Vec<_> = placed.into_iter().map(|(_, branch)| branch).collect();
        // One record may be of several kinds.
        branches.dedup();
        branches.extend(estimate_unwatched(binary, &branches, &sources, profile.input));
        profile.branches = branches;
        return Ok(());
    }
    first_runs.sort_unstable_by_key(|&(at, rank)| (at, rank.wrapping_sub(1)));
    for (kind, branch @ Transfer { to: at, count, .. }) in placed {
        match kind {
            Kind::Conditional => profile.edges.push(branch),
            Kind::Indirect => profile.indirect.push(branch),
            Kind::Entering => {
                let first_run = within(&first_runs, at.byte(), |run| run.0).first().map(|run| run.1);
                profile.arrivals.push(Arrival { at, count, first_run });
            }
            Kind::Other => {}
        }
    }
    Ok(())
}

/// BOLT does not instrument a function that it cannot rewrite, and counts only the calls of it. Its
/// blocks are not cold for that, so they get static estimates.
fn estimate_unwatched(
    binary: &Binary,
    branches: &[Transfer],
    watched: &[RegionId],
    input: Fingerprint,
) -> Vec<Transfer> {
    let mut calls = BTreeMap::<RegionId, u64>::new();
    for call in branches {
        if let Some(id) = binary
            .regions
            .starting_at(call.to)
            .filter(|&id| binary.owner(id) == id && watched.binary_search(&id).is_err())
        {
            let sum = calls.entry(id).or_default();
            *sum = sum.saturating_add(call.count);
        }
    }
    let functions = calls.into_par_iter().filter_map(|(id, calls)| Some((lift(binary, id).ok()?, calls)));
    let estimates = functions.flat_map_iter(|(function, calls)| {
        let estimate = estimate(&function, calls, PRIOR_SIGHTINGS, input);
        let jumps = table_jumps(binary, &function, &Counts::new(&function, Some(&estimate)));
        estimate.edges.into_iter().chain(jumps)
    });
    estimates.collect()
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Conditional,
    Indirect,
    /// It reaches its target otherwise than by a direct branch within a function.
    Entering,
    Other,
}

/// What the records that start in a function mean, or `None` if they were made for other code.
fn place(binary: &Binary, id: RegionId, branches: &[Transfer], translated: bool) -> Option<Vec<(Kind, Transfer)>> {
    let regions = binary.cold_parts(id).chain([id]).map(|region| binary.regions.range(region));
    let records = regions.flat_map(|range| within(branches, range, |branch| branch.from));
    let Ok(function) = lift(binary, id) else {
        let calls = records.filter(|branch| binary.regions.starting_at(branch.to).is_some());
        return Some(calls.map(|&call| (Kind::Entering, call)).collect());
    };
    let (mut placed, mut seen, mut misfits) = (Vec::new(), 0, 0);
    for &branch in records {
        seen += 1;
        misfits += usize::from(place_branch(binary, &function, branch, &mut placed).is_none());
    }
    add_missing_branches(&function, &mut placed);
    // In a translated profile, a record may start at its block instead of its instruction.
    (translated || misfits * MISFITS_TOLERATED < seen).then_some(placed)
}

/// BOLT's instrumentation leaves out some branches, so a block can show as left but never as reached.
/// If there is only one way to it, that was taken.
fn add_missing_branches(function: &Function, placed: &mut Vec<(Kind, Transfer)>) {
    let (mut left, mut ways) = (per_block(function, 0u64), per_block(function, 0));
    let mut records: Vec<_> = placed.iter().map(|(_, branch)| *branch).collect();
    records.dedup();
    for from_one_place in records.chunk_by(|a, b| a.from == b.from) {
        if let Some(from) = function.block_containing(from_one_place[0].from) {
            let count = from_one_place.iter().map(|branch| branch.count).fold(0, u64::saturating_add);
            left[from] = left[from].max(count);
        }
    }
    let cases = function.tables.iter().flat_map(|table| table.blocks.iter().copied());
    let entered = function.blocks.iter_enumerated().filter(|(_, block)| block.is_entrance || block.is_landing_pad);
    let reached = records.iter().filter_map(|branch| function.block_starting_at(branch.to));
    reached.chain(cases).chain(entered.map(|pair| pair.0)).for_each(|to| left[to] = 0);
    let successors = |block: &Block| block.exit.destinations().filter_map(Destination::block);
    function.blocks.iter().flat_map(successors).for_each(|to| ways[to] += 1);
    for block in function.blocks.iter().filter(|block| matches!(block.exit, Exit::Branch { .. })) {
        for to in successors(block).filter(|&to| ways[to] == 1 && left[to] > 0) {
            let (from, count) = (block.last.start, left[to]);
            placed.push((Kind::Conditional, Transfer { from, to: function.block(to).body.start, count }));
        }
    }
}

fn place_branch(
    binary: &Binary,
    function: &Function,
    mut branch: Transfer,
    placed: &mut Vec<(Kind, Transfer)>,
) -> Option<()> {
    let block = function.block(function.block_containing(branch.from)?);
    let site = function.sites_in(branch.from.byte()).first();
    let is_last = !block.last.is_empty() && branch.from == block.last.start;
    // Where a call ends a block, the way on is recorded from the call too.
    let goes_on = site.is_some_and(|site| site.end() == branch.to);
    let entry_of = |target: InputAddr| binary.callee(target).map(|callee| binary.regions.range(callee).start);
    let mut add = |kind, branch| placed.push((kind, branch));
    match (site.map(|site| site.role), block.exit) {
        (Some(Role::Call(_) | Role::Indirect(_)), Exit::Next(_) | Exit::Branch { .. } | Exit::Return) if goes_on => {}
        (Some(Role::Call(target)), _) => match entry_of(target) {
            Some(to) => add(Kind::Entering, Transfer { to, ..branch }),
            None => add(Kind::Other, branch),
        },
        (Some(Role::Indirect(_)), _) => {
            add(if branch.to == OUTSIDE { Kind::Other } else { Kind::Indirect }, branch);
            add(Kind::Entering, branch);
        }
        (_, Exit::Table(_) | Exit::Elsewhere) => add(Kind::Entering, branch),
        (_, Exit::Return) if is_last => add(Kind::Other, branch),
        (_, exit) => {
            // A jump to the procedure linkage table has a name there, and no address.
            let hops = |to| {
                function.past_jumps(to).position(|to| match to {
                    Destination::Outside(target) if binary.regions.is_plt(target) => {
                        branch.to == OUTSIDE || Some(branch.to) == entry_of(target)
                    }
                    _ => function.address_of(to) == branch.to,
                })
            };
            // Of a jump to another symbol, BOLT's instrumentation keeps the name but not the offset.
            let has_name = |to: &Destination| {
                let region = binary.regions.at(function.address_of(*to));
                is_last && region != binary.regions.at(branch.from) && region == binary.regions.starting_at(branch.to)
            };
            let found = exit.destinations().filter_map(|to| Some((hops(to)?, to))).min();
            let Some((hops, to)) = found.or_else(|| Some((0, exit.destinations().last().filter(has_name)?))) else {
                // Where a block of BOLT's ends in the middle of one of ours, or in padding.
                let is_near = function.block_containing(branch.to) == function.block_containing(branch.from);
                return (!is_last && is_near && branch.to > branch.from).then_some(());
            };
            let is_conditional = !matches!(exit, Exit::Next(_));
            branch.to = function.address_of(to);
            add(if is_conditional { Kind::Conditional } else { Kind::Other }, branch);
            if let Some(Destination::Outside(target)) = function.past_jumps(to).nth(hops) {
                let to = entry_of(target).unwrap_or(target);
                let from = if to == branch.to { branch.from } else { OUTSIDE };
                add(Kind::Entering, Transfer { from, to, ..branch });
            }
        }
    }
    Some(())
}
