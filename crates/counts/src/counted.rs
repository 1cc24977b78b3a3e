//! A lifted function together with its counts.

use crate::exact::{Counts, calls_in};
use crate::inlinable::Inlinable;
use hotcold_binary::analysis::RegionId;
use hotcold_binary::cfg::{Destination, Function};
use hotcold_ids::InputAddr;

/// A function that can be copied, and how it ran.
pub struct CountedFunction<'a> {
    pub function: Function<'a>,
    pub counts: Counts,
    /// The part of it that callers may copy, where that was looked for and found.
    pub inlinable: Option<Inlinable>,
}

impl CountedFunction<'_> {
    /// The targets and counts of the calls and tail calls that ran.
    pub fn direct_calls(&self) -> impl Iterator<Item = (InputAddr, u64)> {
        let Self { function, counts, .. } = self;
        let blocks = function.blocks.iter_enumerated().filter(|&(id, _)| counts.blocks[id] > 0);
        blocks.flat_map(move |(id, block)| {
            let calls = calls_in(function, block).map(move |(_, callee)| (callee, counts.blocks[id]));
            calls.chain(block.exit.destinations().zip(counts.edges[id]).filter_map(|(to, count)| match to {
                Destination::Outside(callee) if count > 0 => Some((callee, count)),
                _ => None,
            }))
        })
    }
}

/// Where a function is in a list that is sorted by id.
pub fn index_of(functions: &[CountedFunction], id: RegionId) -> Option<usize> {
    functions.binary_search_by_key(&id, |counted| counted.function.id).ok()
}
