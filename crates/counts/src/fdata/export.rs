//! Writes a profile as `.fdata`.

use super::directory::{self, Directory};
use super::error::Error;
use super::text::{Header, Location, Record};
use crate::code::last_instruction;
use crate::exact::{Counts, per_block};
use crate::inference::resolve;
use crate::profiles::functions_with_counts;
use hotcold_binary::Binary;
use hotcold_binary::cfg::{Block, Destination, Exit, Function, lift};
use hotcold_ids::InputAddr;
use hotcold_profile::{Fingerprint, Profile, Transfer};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

/// A branch, and whether its count is part of the arrivals at its target.
type Branch = (Transfer, bool);

/// With every call and jump, as BOLT's instrumentation records them. Clock samples stay samples.
pub fn export(profile: &Profile, input: &[u8]) -> Result<Vec<u8>, hotcold_binary::Error> {
    let (binary, fingerprint) = rayon::join(|| Binary::parse(input), || Fingerprint::of(input));
    let binary = binary?;
    if profile.input != fingerprint {
        return Err(hotcold_binary::Error::ForeignProfile);
    }
    let names = directory::write(&binary);
    let directory =
        Directory::read(&names).ok_or(hotcold_binary::Error::Damaged("a function's name cannot be written"))?;
    if profile.arrivals.is_empty() && profile.edges.is_empty() && profile.branches.is_empty() && profile.is_sampled() {
        return Ok(write_samples(profile, &directory));
    }
    let profile = &*resolve(&binary, profile);
    let implied = functions_with_counts(&binary, profile).into_par_iter().filter_map(|id| lift(&binary, id).ok());
    let implied = implied.flat_map_iter(|function| implied_branches(&binary, &function, profile, &directory));
    Ok(write_branches(profile, implied.collect(), &directory))
}

/// For a profile that carries the names of its functions. It lacks what only the code tells, such
/// as direct calls.
pub fn export_carried(file: &[u8]) -> Result<Vec<u8>, Error> {
    let profile = Profile::parse(file)?;
    Ok(write_branches(&profile, Vec::new(), &Directory::read(file).ok_or(Error::Nameless)?))
}

fn write_samples(profile: &Profile, directory: &Directory) -> Vec<u8> {
    let mut out = Vec::new();
    // This event makes BOLT divide a block's samples by its length, as samples of time need.
    Header { no_branches: Some(b" cycles:"), translated: false }.write(&mut out);
    for sample in &profile.samples {
        Record { from: directory.locate(sample.at), to: None, mispredicted: 0, count: sample.count }.write(&mut out);
    }
    out
}

fn write_branches(profile: &Profile, implied: Vec<Branch>, directory: &Directory) -> Vec<u8> {
    let mut unexplained: FxHashMap<_, _> = profile.arrivals.iter().map(|arrival| (arrival.at, arrival.count)).collect();
    let mut explain = |branch: &Transfer| {
        let left = unexplained.get_mut(&branch.to)?;
        let count = branch.count.min(*left);
        *left -= count;
        Some(count)
    };
    let leaving = profile.edges.iter().filter(|edge| !directory.in_one_function(edge.from, edge.to));
    leaving.chain(&profile.indirect).for_each(|branch| _ = explain(branch));
    let mut branches = [&profile.edges[..], &profile.indirect].concat();
    for (branch, is_arrival) in implied {
        // A call runs less often than its block where an exception leaves before it.
        let count = is_arrival.then(|| explain(&branch)).flatten().unwrap_or(branch.count);
        branches.extend((count > 0).then_some(Transfer { count, ..branch }));
    }
    branches.par_sort_unstable_by_key(|branch| (branch.from, branch.to, branch.count));

    let mut out = Vec::new();
    let mut write =
        |from, to, count| Record { from, to: Some(directory.locate(to)), mispredicted: 0, count }.write(&mut out);
    branches.iter().for_each(|branch| write(directory.locate(branch.from), branch.to, branch.count));
    for arrival in &profile.arrivals {
        let rest = unexplained[&arrival.at];
        match arrival.first_run {
            Some(offset) => write(Location { offset, ..Location::FIRST_RUN }, arrival.at, rest),
            None if rest > 0 => write(Location::UNKNOWN, arrival.at, rest),
            None => {}
        }
    }
    out
}

/// What BOLT wants to be told, and hotcold works out from the code.
fn implied_branches(binary: &Binary, function: &Function, profile: &Profile, directory: &Directory) -> Vec<Branch> {
    let counts = Counts::new(function, Some(profile));
    let is_call = |at: InputAddr| !function.sites_in(at.byte()).is_empty();
    let mut branches: Vec<Branch> = Vec::new();
    for branch in counts.direct_transfers(function) {
        let is_arrival = is_call(branch.from) || !directory.in_one_function(branch.from, branch.to);
        let to = binary.callee(branch.to).map_or(branch.to, |callee| binary.regions.range(callee).start);
        branches.push((Transfer { to, ..branch }, is_arrival));
    }

    // BOLT drops the counts of a function if one leads to the middle of what it takes for a block.
    let mut starts_block = per_block(function, false);
    let jumps = function.blocks.iter().filter(|block| !block.last.is_empty());
    let targets = jumps.filter_map(|block| block.exit.destinations().last()?.block());
    let cases = function.tables.iter().flat_map(|table| table.blocks.iter().copied());
    targets.chain(cases).for_each(|block| starts_block[block] = true);
    for (block, count) in counts.blocks_that_ran(function) {
        if let Exit::Next(Destination::Block(next)) = block.exit
            && block.last.is_empty()
            && !block.stops
            && starts_block[next]
        {
            branches
                .push((Transfer { from: last_in(binary, block), to: function.block(next).body.start, count }, false));
        }
    }
    branches.extend(table_jumps(binary, function, &counts).into_iter().map(|jump| (jump, true)));
    branches
}

/// The profile does not tell a table's jumps apart, so each takes what the others have left.
pub(super) fn table_jumps(binary: &Binary, function: &Function, counts: &Counts) -> Vec<Transfer> {
    let (mut unexplained, mut jumps) = (counts.arrivals.clone(), Vec::new());
    for (block, count) in counts.blocks_that_ran(function) {
        let Exit::Table(table) = block.exit else { continue };
        let (from, mut left) = (last_in(binary, block), count);
        for &to in &function.tables[table].blocks {
            let count = left.min(unexplained[to]);
            left -= count;
            unexplained[to] -= count;
            jumps.extend((count > 0).then(|| Transfer { from, to: function.block(to).body.start, count }));
        }
    }
    jumps
}

fn last_in(binary: &Binary, block: &Block) -> InputAddr {
    last_instruction(binary, block.body.start..block.last.end)
}
