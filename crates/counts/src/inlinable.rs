//! Finds the part of a callee that its hot callers may copy: all of a small one, or the guard of a large one.
//!
//! Only code that leaves the stack alone is taken. It then needs no frame and cannot see its return
//! address, and wherever it would go on into the rest of the callee, the caller calls that block.

use crate::exact::Counts;
use hotcold_binary::cfg::{BlockId, Destination, Exit, Function, Indirect, Role};
use hotcold_flow::Graph;
use hotcold_flow::hot_path::hot_path;
use hotcold_ids::{AddressRange, InputAddr};
use hotcold_isa::Abi;

const LARGEST_PART: u32 = 128;
/// A block must run once in so many calls.
const RAREST_BLOCK: u64 = 50;
const LEAST_FINISHED_PER_MILLE: u64 = 200;

/// The part of a function that callers may copy.
pub struct Inlinable {
    /// Sorted.
    pub blocks: Vec<BlockId>,
    pub bytes: u32,
    /// Of each thousand calls, how many end within it.
    pub finished_per_mille: u64,
}

impl Inlinable {
    pub fn find(abi: &Abi, function: &Function, counts: &Counts) -> Option<Self> {
        let (entries, at_entry) = (counts.entries(function), function.unwind.at_entry());
        let size = |id: BlockId| {
            let (block, jump) = (function.block(id), Self::indirect_jump(function, id));
            let fits = !block.uses_stack
                && !block.stops
                && (jump.is_some() || matches!(block.exit, Exit::Next(_) | Exit::Branch { .. } | Exit::Return))
                && function
                    .sites_in(block.body.start..jump.map_or(block.body.end, |jump| jump.0))
                    .iter()
                    .all(|site| matches!(site.role, Role::Plain))
                && function.unwind.states_in(block.body.start..block.last.end).all(|(_, state)| state.row == at_entry)
                && block
                    .exit
                    .destinations()
                    .filter_map(Destination::block)
                    .map(|to| function.block(to))
                    .all(|to| !to.inherits_proof && function.unwind.state_at(to.body.start).row == at_entry);
            fits.then(|| {
                block.body.size() as u32 + if matches!(block.exit, Exit::Branch { .. }) { abi.costs.branch } else { 0 }
            })
        };
        if entries == 0 || !function.unwind.has_fde || function.unwind.lsda.is_some() || size(function.entry).is_none()
        {
            return None;
        }
        let successors = |id: BlockId| {
            function.block(id).exit.destinations().filter_map(move |to| Some((id.number(), to.block()?.number())))
        };
        let graph = Graph::new(function.blocks.len(), &function.blocks.keys().flat_map(successors).collect::<Vec<_>>());
        let finished = |id: BlockId| match function.block(id).exit {
            Exit::Return | Exit::Elsewhere => counts.blocks[id],
            exit => exit
                .destinations()
                .zip(counts.edges[id])
                .filter(|(to, _)| to.block().is_none())
                .map(|(_, count)| count)
                .sum(),
        };
        let nodes = hot_path(
            &graph,
            function.entry.number(),
            &counts.blocks.raw,
            (entries / RAREST_BLOCK).max(1),
            LARGEST_PART,
            |node| size(BlockId::new(node)),
            |node| finished(BlockId::new(node)) > 0,
        );
        let blocks: Vec<BlockId> = nodes.into_iter().map(BlockId::new).collect();
        let inside = |to: Destination| to.block().is_none_or(|to| blocks.contains(&to));
        let edges = blocks.iter().flat_map(|&id| function.block(id).exit.destinations().zip(counts.edges[id]));
        let left: u64 = edges.filter(|&(to, _)| !inside(to)).map(|(_, count)| count).sum();
        let finished_per_mille = entries.saturating_sub(left) * 1000 / entries;
        let bytes = blocks.iter().filter_map(|&id| size(id)).sum();
        (!blocks.is_empty() && finished_per_mille >= LEAST_FINISHED_PER_MILLE).then_some(Self {
            blocks,
            bytes,
            finished_per_mille,
        })
    }

    /// The indirect jump that ends a block, if a call can stand for it.
    pub fn indirect_jump(function: &Function, id: BlockId) -> Option<(InputAddr, Indirect)> {
        let last = function.sites_in(function.block(id).body.clone()).last()?;
        match last.role {
            Role::Indirect(jump) if jump.is_jump && !jump.no_track => Some((last.at, jump)),
            _ => None,
        }
    }

    /// The callee's blocks that copies of this part call.
    pub fn continuations(&self, function: &Function) -> impl Iterator<Item = BlockId> {
        let successors = self.blocks.iter().flat_map(|&id| function.block(id).exit.destinations());
        successors.filter_map(Destination::block).filter(|id| !self.blocks.contains(id))
    }

    pub fn contains(&self, block: BlockId) -> bool {
        self.blocks.binary_search(&block).is_ok()
    }
}
