//! Counts from branch records. These see whole paths, so what they miss is taken to be cold, and
//! inference only evens out where records begin and end.

use super::network::Network;
use crate::exact::per_block;
use crate::profiles::{functions_at, sum};
use hotcold_binary::Binary;
use hotcold_binary::cfg::{BlockId, Destination, Exit, Function, Role, lift};
use hotcold_flow::inference::Evidence;
use hotcold_ids::{InputAddr, Table, within};
use hotcold_profile::{OUTSIDE, Profile, Transfer};
use rayon::prelude::*;

pub fn infer(binary: &Binary, profile: &Profile) -> Profile {
    let mut by_target = profile.branches.clone();
    by_target.par_sort_unstable_by_key(|branch| branch.to);
    let sources = profile.branches.iter().chain(&profile.runs).map(|transfer| transfer.from);
    let functions = functions_at(binary, sources.chain(by_target.iter().map(|branch| branch.to)));
    let parts = functions.par_iter().filter_map(|&id| {
        let function = lift(binary, id).ok()?;
        let mut result = Profile::new(profile.input);
        let mut seen = Seen::new(&function);
        for part in &function.parts {
            seen.add_runs(within(&profile.runs, part.clone(), |run| run.from));
            seen.add_branches(within(&profile.branches, part.clone(), |branch| branch.from), &mut result.indirect);
            seen.add_visitors(within(&by_target, part.clone(), |branch| branch.to));
        }
        let network = seen.network();
        network.record(&network.infer(0.0), 1, &mut result);
        Some(result)
    });
    sum(profile.input, parts.collect())
}

/// How often each block and edge of a function shows in the records.
struct Seen<'f, 'a> {
    function: &'f Function<'a>,
    /// The most that any one place in the block was seen.
    blocks: Table<BlockId, f64>,
    edges: Table<BlockId, [f64; 2]>,
    arrivals: Table<BlockId, f64>,
}

impl<'f, 'a> Seen<'f, 'a> {
    fn new(function: &'f Function<'a>) -> Self {
        Self {
            function,
            blocks: per_block(function, 0.0),
            edges: per_block(function, [0.0; 2]),
            arrivals: per_block(function, 0.0),
        }
    }

    fn saw_block(&mut self, block: BlockId, count: f64) {
        self.blocks[block] = self.blocks[block].max(count);
    }

    fn add_runs(&mut self, runs: &[Transfer]) {
        let function = self.function;
        // Blocks share a stretch if control can fall from one to the other.
        let mut stretch = per_block(function, 0);
        for (id, block) in function.blocks.iter_enumerated().take(stretch.len() - 1) {
            let next = Destination::Block(id.next());
            let jumps = matches!(block.exit, Exit::Next(_)) && !block.last.is_empty();
            stretch[id.next()] = stretch[id] + u32::from(jumps || block.exit.destinations().next() != Some(next));
        }
        let (mut begun, mut ended) = (per_block(function, 0.0), per_block(function, 0.0));
        for run in runs.iter().filter(|run| run.from <= run.to) {
            // A run that passes a jump spans a gap in the records, such as an interrupt leaves.
            if let Some((first, last)) = function.block_containing(run.from).zip(function.block_containing(run.to))
                && stretch[first] == stretch[last]
            {
                begun[first] += run.count as f64;
                ended[last] += run.count as f64;
                let whole = run.from == function.block(first).body.start;
                self.saw_block(first, if whole { run.count as f64 } else { 1.0 });
            }
        }
        let mut open = 0.0;
        for id in function.blocks.keys() {
            open += begun[id] - ended[id];
            self.edges[id][0] += open.max(0.0);
        }
    }

    fn add_branches(&mut self, branches: &[Transfer], indirect: &mut Vec<Transfer>) {
        let function = self.function;
        for from_one_place in branches.chunk_by(|a, b| a.from == b.from) {
            let at = from_one_place[0].from;
            let Some(from) = function.block_containing(at) else { continue };
            self.saw_block(from, from_one_place.iter().map(|branch| branch.count as f64).sum());
            let (exit, role) = (function.block(from).exit, function.sites_in(at.byte()).first().map(|site| site.role));
            if matches!(role, Some(Role::Indirect(_))) {
                indirect.extend(from_one_place.iter().filter(|branch| branch.to != OUTSIDE));
            }
            let is_call = match role {
                Some(Role::Indirect(indirect)) => !indirect.is_jump,
                _ => matches!(role, Some(Role::Call(_))),
            };
            for branch in from_one_place {
                let to = function.block_starting_at(branch.to);
                if is_call && to == Some(function.entry) || !is_call && matches!(exit, Exit::Table(_) | Exit::Elsewhere)
                {
                    to.inspect(|&to| self.arrivals[to] += branch.count as f64);
                } else if !is_call && let Some(side) = side_towards(function, exit, branch.to) {
                    self.edges[from][side] += branch.count as f64;
                }
            }
        }
    }

    /// Takes the branches that end in the function and come from elsewhere.
    fn add_visitors(&mut self, branches: &[Transfer]) {
        let function = self.function;
        for branch in branches.iter().filter(|branch| !function.parts.iter().any(|part| part.contains(&branch.from))) {
            let Some(to) = function.block_containing(branch.to) else { continue };
            self.saw_block(to, 1.0);
            // A branch to any other place than the entry is most likely a return.
            if branch.to == function.address() {
                self.arrivals[to] += branch.count as f64;
            }
        }
    }

    fn network(&self) -> Network<'f, 'a> {
        let counted = |seen| Evidence { seen, exposure: 1.0 };
        let mut network = Network::new(self.function);
        let mut inflow = self.arrivals.clone();
        for (id, block) in self.function.blocks.iter_enumerated() {
            for (side, (to, seen)) in block.exit.destinations().zip(self.edges[id]).enumerate() {
                to.block().inspect(|&to| inflow[to] += seen);
                // A block's only edge is not always recorded, and follows from the others.
                if !matches!(block.exit, Exit::Next(_)) {
                    *network.edge(id, side) = counted(seen);
                }
            }
        }
        for (id, block) in self.function.blocks.iter_enumerated() {
            let arrived = self.arrivals[id];
            // A caller may be missing from the records, but a jump through a table would show in them.
            if let Some(arrival) = network.arrival(id).filter(|_| arrived > 0.0 || !block.is_entrance) {
                *arrival = counted(arrived);
            }
            if self.blocks[id] > 0.0 {
                let outflow = self.edges[id].iter().sum();
                *network.block(id) = counted(self.blocks[id].max(inflow[id]).max(outflow));
            }
        }
        network
    }
}

/// The side of an exit that leads to an address, directly or else past blocks that only jump.
pub fn side_towards(function: &Function, exit: Exit, address: InputAddr) -> Option<usize> {
    let hops = |to| function.past_jumps(to).position(|to| function.address_of(to) == address);
    exit.destinations().enumerate().filter_map(|(side, to)| Some((hops(to)?, side))).min().map(|found| found.1)
}
