//! Knows when to stop: finds the functions that are better left where they are.
//!
//! A call through a pointer reaches a copy by a bounce off the forwarding jump. In most files the
//! copy wins that back many times, if only by lying among other hot code. But if a compiler has
//! arranged a small program by a profile of its own, each function must pay in taken jumps.

use super::draft::Draft;
use crate::emit::Branch;
use crate::options::SplitStrategy;
use crate::passes::Context;
use hotcold_binary::cfg::{Destination, Exit, Role};
use hotcold_counts::{CountedFunction, index_of};
use hotcold_ids::InputAddr;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

/// Of six forward branches, fewer than one is taken in code built with a profile; without, a fifth to a half.
const BRANCHES_PER_TAKEN: u128 = 6;
/// Fewer branches may fall through by chance.
const FEWEST_BRANCHES: usize = 256;
/// If more pages hold 99% of the execution, packing them pays whatever the jumps do.
const MOST_HOT_PAGES: usize = 256;
/// Fewer bounces take too little time to matter.
const FEWEST_BOUNCES: u128 = 1 << 20;
/// A bounce takes a jump, and fetches a line for nothing else.
const JUMPS_PER_BOUNCE: u128 = 2;
/// A saving of less than a jump in so many executed instructions is the training's accident.
const INSTRUCTIONS_PER_SAVED_JUMP: u128 = 150_000;

/// Whether each function stays.
pub fn choose<'f>(context: &Context<'f>, executed: u128) -> Vec<bool> {
    let (functions, options) = (context.copied, context.options);
    let none = || vec![false; functions.len()];
    let is_asked_for = options.all_functions
        || options.split.strategy != SplitStrategy::Profile2
        || !options.selection.only.is_empty();
    if !options.levers.stay
        || is_asked_for
        || !falls_through(functions)
        || hot_pages(functions, executed, context.binary.elf.abi().page_bytes) > MOST_HOT_PAGES
    {
        return none();
    }
    let mut bounces: Vec<u64> = functions.iter().map(|counted| counted.counts.entries(&counted.function)).collect();
    for (callee, count) in functions.iter().flat_map(CountedFunction::direct_calls) {
        if let Some(index) = context.binary.callee(callee).and_then(|id| index_of(functions, id)) {
            bounces[index] = bounces[index].saturating_sub(count);
        }
    }
    if bounces.iter().map(|&count| u128::from(count)).sum::<u128>() < FEWEST_BOUNCES {
        return none();
    }
    let stays = |(counted, bounces): (&'f CountedFunction<'f>, u64)| {
        let price = u128::from(bounces) * JUMPS_PER_BOUNCE + executed / INSTRUCTIONS_PER_SAVED_JUMP;
        saved_jumps(counted, &Draft::new(context, counted)) < price
    };
    functions.par_iter().zip(bounces).map(stays).collect()
}

fn falls_through(functions: &[CountedFunction]) -> bool {
    let (mut taken, mut all, mut branches) = (0, 0, 0);
    for counted in functions {
        for ((id, block), edges) in counted.function.blocks.iter_enumerated().zip(&counted.counts.edges) {
            if matches!(block.exit, Exit::Branch { taken: Destination::Block(to), .. } if to > id) {
                branches += usize::from(*edges != [0; 2]);
                taken += u128::from(edges[1]);
                all += u128::from(edges[0]) + u128::from(edges[1]);
            }
        }
    }
    branches >= FEWEST_BRANCHES && taken * BRANCHES_PER_TAKEN < all
}

fn hot_pages(functions: &[CountedFunction], executed: u128, page_bytes: u32) -> usize {
    let mut pages = FxHashMap::<InputAddr, u128>::default();
    for (block, &count) in
        functions.iter().flat_map(|counted| counted.function.blocks.iter().zip(&counted.counts.blocks))
    {
        *pages.entry(block.body.start.align_down(page_bytes)).or_default() +=
            u128::from(count) * u128::from(block.instructions);
    }
    let mut pages: Vec<u128> = pages.into_values().collect();
    pages.sort_unstable();
    let mut sum = 0;
    let coldest = pages.iter().take_while(|&&page| {
        sum += page;
        sum * 100 <= executed
    });
    pages.len() - coldest.count()
}

/// The taken jumps, calls and returns that a copy saves.
fn saved_jumps(counted: &CountedFunction, draft: &Draft) -> u128 {
    let before = counted.function.blocks.iter().zip(&counted.counts.edges).map(|(block, edges)| match block.exit {
        Exit::Next(_) if !block.last.is_empty() => edges[0],
        _ => edges[1],
    });
    let blocks = &draft.fragments[0].blocks;
    let after = blocks.iter().enumerate().flat_map(|(index, &id)| {
        let following = blocks.get(index + 1).copied();
        draft.body.blocks[id].end.edges().filter(move |edge| edge.to.block().is_none_or(|to| Some(to) != following))
    });
    let (before, after): (u128, u128) = (before.map(u128::from).sum(), after.map(|edge| u128::from(edge.count)).sum());
    before.saturating_sub(after) + 2 * draft.tally.calls.inlined + draft.tally.calls.past_plt
}

/// The calls and jumps of the functions that stay which can be led straight to a copy.
pub fn branches_to_copies(context: &Context) -> Vec<Branch> {
    let (elf, mut found) = (&context.binary.elf, Vec::new());
    let functions = context.staying.iter().filter(|_| context.options.levers.redirect).map(|staying| &staying.function);
    for (function, block) in functions.flat_map(|function| function.blocks.iter().map(move |block| (function, block))) {
        let calls = function.sites_in(block.body.clone()).iter().filter_map(|site| match site.role {
            Role::Call(callee) => Some((site.at..site.end(), callee)),
            _ => None,
        });
        let jump = match block.exit {
            Exit::Next(Destination::Outside(to)) | Exit::Branch { taken: Destination::Outside(to), .. } => {
                elf.arch.long_branch_field(elf.bytes(block.last.clone())).map(|_| (block.last.clone(), to))
            }
            _ => None,
        };
        let to_copies = calls.chain(jump).filter(|(_, to)| context.is_copied(*to));
        found.extend(to_copies.map(|(instruction, to)| Branch { block: block.body.start, instruction, to }));
    }
    found
}
