//! Lays a profile over a lifted function. Counts that fit no block or edge are ignored.

use hotcold_binary::cfg::{Block, BlockId, Destination, Exit, Function, Role};
use hotcold_ids::{InputAddr, Table, within};
use hotcold_profile::{Profile, Transfer};

/// A function with no block that ran more often is start-up code.
pub const START_UP_RUNS: u64 = 2;

/// How often each block and edge of one function ran.
pub struct Counts {
    pub blocks: Table<BlockId, u64>,
    /// For each block, the edge to the next block and the taken branch.
    pub edges: Table<BlockId, [u64; 2]>,
    /// For each block, how often it was reached otherwise than by a direct branch.
    pub arrivals: Table<BlockId, u64>,
    /// The function's rank in the order of first runs, from 1.
    pub first_run: Option<u64>,
}

impl Counts {
    pub fn new(function: &Function, profile: Option<&Profile>) -> Self {
        let mut counts = Self {
            blocks: per_block(function, 0),
            edges: per_block(function, [0; 2]),
            arrivals: per_block(function, 0),
            first_run: None,
        };
        if let Some(profile) = profile {
            counts.attach(function, profile);
            counts.add_up(function);
        }
        counts
    }

    fn attach(&mut self, function: &Function, profile: &Profile) {
        for part in &function.parts {
            for arrival in within(&profile.arrivals, part.clone(), |arrival| arrival.at) {
                if let Some(block) = function.block_starting_at(arrival.at) {
                    self.arrivals[block] = arrival.count;
                    self.first_run = self.first_run.or(arrival.first_run);
                }
            }
            for edge in within(&profile.edges, part.clone(), |edge| edge.from) {
                let Some(block) = function.block_containing(edge.from) else { continue };
                let sides = self.edges[block].iter_mut().zip(function.block(block).exit.destinations());
                if let Some((count, _)) =
                    sides.into_iter().find(|(count, to)| **count == 0 && function.address_of(*to) == edge.to)
                {
                    *count = edge.count;
                }
            }
        }
    }

    /// Derives the blocks' counts, and those of the edges that are their block's only one.
    fn add_up(&mut self, function: &Function) {
        let only_successor = |block: BlockId| match function.blocks[block].exit {
            Exit::Next(Destination::Block(next)) if !function.blocks[block].stops => Some(next),
            _ => None,
        };
        self.blocks.clone_from(&self.arrivals);
        let mut unknown_edges_in = per_block(function, 0u32);
        for (id, block) in function.blocks.iter_enumerated() {
            match only_successor(id) {
                Some(next) => unknown_edges_in[next] += 1,
                None => {
                    let edges = block
                        .exit
                        .destinations()
                        .zip(self.edges[id])
                        .filter_map(|(to, count)| Some((to.block()?, count)));
                    edges.for_each(|(to, count)| self.blocks[to] = self.blocks[to].saturating_add(count));
                }
            }
        }
        let mut ready: Vec<BlockId> = function.blocks.keys().filter(|&block| unknown_edges_in[block] == 0).collect();
        let mut done = per_block(function, false);
        let (mut search, mut is_searching) = (function.blocks.keys(), false);
        // When nothing is ready, what is left are endless loops. They count as run once for each entry.
        while let Some(block) = ready.pop().or_else(|| {
            is_searching = true;
            search.find(|&block| !done[block] && self.blocks[block] > 0)
        }) {
            if std::mem::replace(&mut done[block], true) {
                continue;
            }
            self.blocks[block] =
                self.blocks[block].max(self.edges[block][0] + self.edges[block][1]).min(hotcold_profile::COUNT_CAP);
            if matches!(function.blocks[block].exit, Exit::Next(_)) && !function.blocks[block].stops {
                self.edges[block][0] = self.blocks[block];
            }
            if let Some(next) = only_successor(block).filter(|&next| !done[next]) {
                self.blocks[next] = self.blocks[next].saturating_add(self.blocks[block]);
                unknown_edges_in[next] -= 1;
                ready.extend((unknown_edges_in[next] == 0 || is_searching).then_some(next));
            }
        }
    }

    pub fn entries(&self, function: &Function) -> u64 {
        self.arrivals[function.entry]
    }

    pub fn ran(&self) -> bool {
        self.blocks.iter().any(|&count| count > 0)
    }

    pub fn instructions(&self, function: &Function) -> u128 {
        function
            .blocks
            .iter()
            .zip(&self.blocks)
            .map(|(block, &count)| u128::from(count) * u128::from(block.instructions))
            .sum()
    }

    pub(crate) fn blocks_that_ran<'f>(&self, function: &'f Function) -> impl Iterator<Item = (&'f Block, u64)> {
        function.blocks.iter().zip(self.blocks.iter().copied()).filter(|&(_, count)| count > 0)
    }

    /// The calls, and the jumps without a condition, that ran.
    pub(crate) fn direct_transfers(&self, function: &Function) -> impl Iterator<Item = Transfer> {
        self.blocks_that_ran(function).flat_map(|(block, count)| {
            let calls = calls_in(function, block).map(move |(from, to)| Transfer { from, to, count });
            calls.chain(match block.exit {
                Exit::Next(to) if !block.last.is_empty() && !block.stops => {
                    Some(Transfer { from: block.last.start, to: function.address_of(to), count })
                }
                _ => None,
            })
        })
    }
}

/// A table with the same value for each block of a function.
pub fn per_block<T: Clone>(function: &Function, value: T) -> Table<BlockId, T> {
    vec![value; function.blocks.len()].into()
}

/// The address and the target of each direct call in a block.
pub fn calls_in(function: &Function, block: &Block) -> impl Iterator<Item = (InputAddr, InputAddr)> {
    function.sites_in(block.body.clone()).iter().filter_map(|site| match site.role {
        Role::Call(target) => Some((site.at, target)),
        _ => None,
    })
}
