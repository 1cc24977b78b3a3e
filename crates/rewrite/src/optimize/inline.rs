//! Copies a small callee, or the guard of a large one, into its hot callers.
//!
//! Only code that leaves the stack alone is taken. It then needs no frame and cannot see its return
//! address, and wherever it would go on into the rest of the callee, the caller calls that block.

use super::Hot;

use crate::Address;
use crate::body::{Edge, End, PieceId};

use crate::function::{BlockId, Destination, Exit, Function, Indirect, Role};
use crate::lower::Lowering;
use crate::origins::Kind;
use crate::unwind::rows::Row;

use hotcold_flow::Graph;
use hotcold_flow::hot_path::hot_path;
use std::ops::Range;

/// What a branch at a block's end is taken to cost.
const BRANCH_BYTES: u32 = 4;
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

/// What a caller has to call where an inlined part ends without returning.
pub enum TailCall {
    /// A block of the callee that is not in the part.
    Rest(Address),
    Direct(Address),
    /// The jump at this address of the callee.
    Indirect(Address, Indirect),
}

/// The indirect jump that ends a block, if a call can stand for it.
fn indirect_jump(function: &Function, id: BlockId) -> Option<(Address, Indirect)> {
    let last = function.sites_in(function.block(id).body.clone()).last()?;
    match last.role {
        Role::Indirect(jump) if jump.is_jump && !jump.no_track => Some((last.at, jump)),
        _ => None,
    }
}

impl Inlinable {
    pub fn find(function: &Function, counts: &super::counts::Counts) -> Option<Self> {
        let entries = counts.entries(function);
        let size =
            |id: BlockId| {
                let (block, jump) = (function.block(id), indirect_jump(function, id));
                let fits =
                    !block.uses_stack
                        && !block.stops
                        && (jump.is_some() || matches!(block.exit, Exit::Next(_) | Exit::Branch { .. } | Exit::Return))
                        && function
                            .sites_in(block.body.start..jump.map_or(block.body.end, |jump| jump.0))
                            .iter()
                            .all(|site| matches!(site.role, Role::Plain))
                        && function
                            .unwind
                            .states_in(block.body.start..block.last.end)
                            .all(|(_, state)| state.row == Row::AT_CALL)
                        && block.exit.destinations().filter_map(Destination::block).map(|to| function.block(to)).all(
                            |to| !to.inherits_proof && function.unwind.state_at(to.body.start).row == Row::AT_CALL,
                        );
                fits.then(|| {
                    block.body.len() as u32 + if matches!(block.exit, Exit::Branch { .. }) { BRANCH_BYTES } else { 0 }
                })
            };
        if entries == 0
            || !function.unwind.described
            || function.unwind.exceptions.is_some()
            || size(function.entry).is_none()
        {
            return None;
        }
        let successors =
            |id: BlockId| function.block(id).exit.destinations().filter_map(move |to| Some((id, to.block()?)));
        let graph = Graph::new(function.blocks.len(), &function.block_ids().flat_map(successors).collect::<Vec<_>>());
        let finished = |id: BlockId| match function.block(id).exit {
            Exit::Return | Exit::Elsewhere => counts.blocks[id as usize],
            exit => exit
                .destinations()
                .zip(counts.edges[id as usize])
                .filter(|(to, _)| to.block().is_none())
                .map(|(_, count)| count)
                .sum(),
        };
        let blocks = hot_path(
            &graph,
            function.entry,
            &counts.blocks,
            (entries / RAREST_BLOCK).max(1),
            LARGEST_PART,
            size,
            |id| finished(id) > 0,
        );
        let inside = |to: Destination| to.block().is_none_or(|to| blocks.contains(&to));
        let edges = blocks.iter().flat_map(|&id| function.block(id).exit.destinations().zip(counts.edges[id as usize]));
        let left: u64 = edges.filter(|&(to, _)| !inside(to)).map(|(_, count)| count).sum();
        let finished_per_mille = entries.saturating_sub(left) * 1000 / entries;
        let bytes = blocks.iter().filter_map(|&id| size(id)).sum();
        (!blocks.is_empty() && finished_per_mille >= LEAST_FINISHED_PER_MILLE).then_some(Self {
            blocks,
            bytes,
            finished_per_mille,
        })
    }

    /// The callee's blocks that copies of this part call.
    pub fn continuations(&self, function: &Function) -> impl Iterator<Item = BlockId> {
        let successors = self.blocks.iter().flat_map(|&id| function.block(id).exit.destinations());
        successors.filter_map(Destination::block).filter(|id| !self.blocks.contains(id))
    }

    pub fn contains(&self, block: BlockId) -> bool {
        self.blocks.binary_search(&block).is_ok()
    }

    /// Writes it in place of the call at `site`, which runs `count` times. `call` writes what were its tail calls.
    pub fn write(
        &self,
        out: &mut Lowering,
        callee: &Hot,
        site: Range<Address>,
        count: u64,
        mut call: impl FnMut(&mut Lowering, TailCall, u64),
    ) {
        let (function, counts) = (&callee.function, &callee.counts);
        let state = out.body.state();
        let share = |of: u64| {
            (u128::from(of) * u128::from(count))
                .div_ceil(counts.entries(function).into())
                .min(hotcold_profile::COUNT_CAP.into()) as u64
        };
        let pieces: Vec<PieceId> = self.blocks.iter().map(|_| out.body.reserve()).collect();
        let piece_of = |id: BlockId| self.blocks.binary_search(&id).ok().map(|index| pieces[index]);
        let after = out.body.reserve();
        let mut calls: Vec<(Destination, PieceId, u64)> = Vec::new();
        let mut edge = |out: &mut Lowering, to: Destination, count: u64| {
            let piece = to.block().and_then(piece_of).unwrap_or_else(|| {
                let index = calls.iter().position(|call| call.0 == to).unwrap_or_else(|| {
                    calls.push((to, out.body.reserve(), 0));
                    calls.len() - 1
                });
                calls[index].2 += count;
                calls[index].1
            });
            Edge::to_piece(piece, count)
        };
        let mut jumps = Vec::new();
        let enter = edge(out, Destination::Block(function.entry), count);
        out.body.end(End::Jump(enter));
        out.body.inlined_at = Some(site.start);
        for (&id, &piece) in self.blocks.iter().zip(&pieces) {
            let (block, runs) = (function.block(id), share(counts.blocks[id as usize]));
            let [next_count, taken_count] = counts.edges[id as usize].map(share);
            out.body.begin(piece, runs, state);
            if let Some((at, jump)) = indirect_jump(function, id) {
                out.copy_bytes(function, block.body.start..at);
                jumps.push((TailCall::Indirect(at, jump), out.body.reserve(), runs));
                out.body.end(End::Jump(Edge::to_piece(jumps[jumps.len() - 1].1, runs)));
                continue;
            }
            out.copy_bytes(function, block.body.clone());
            out.set_exit_origin(function, id);
            let end = match block.exit {
                Exit::Next(next) => End::Jump(edge(out, next, runs)),
                Exit::Branch { condition, taken, next } => {
                    End::Branch { condition, taken: edge(out, taken, taken_count), next: edge(out, next, next_count) }
                }
                _ => End::Jump(Edge::to_piece(after, runs)),
            };
            out.body.end(end);
        }
        out.body.inlined_at = None;
        let direct = calls.into_iter().map(|(to, piece, count)| match to {
            Destination::Block(_) => (TailCall::Rest(function.address_of(to)), piece, count),
            Destination::Outside(next) => (TailCall::Direct(next), piece, count),
        });
        for (tail, piece, count) in direct.chain(jumps) {
            out.body.begin(piece, count, state);
            out.body.set_origin(Kind::Replaced, site.start);
            call(out, tail, count);
            out.body.set_origin(Kind::Added, site.end);
            out.body.end(End::Jump(Edge::to_piece(after, count)));
        }
        out.body.begin(after, count, state);
    }
}
