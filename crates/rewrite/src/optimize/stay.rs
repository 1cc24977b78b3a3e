//! Knows when to stop: finds the functions that are better left where they are.
//!
//! A call through a pointer reaches a copy by a bounce. In most files the
//! copy wins that back many times, if only by lying among other hot code. But if a compiler has
//! arranged a small program by a profile of its own, each function must pay in taken jumps.

use super::{Context, Draft, Hot, SplitStrategy, direct_calls};
use crate::Address;
use crate::function::{Destination, Exit, Role};
use crate::link::Branch;
use crate::summary::Calls;
use crate::survey::within;
use crate::x86_64::encode::JUMP_BYTES;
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
pub fn choose<'a>(context: &Context<'_, 'a>, executed: u128) -> Vec<bool> {
    let (functions, options) = (context.functions, context.options);
    let none = || vec![false; functions.len()];
    let is_asked_for = options.all_functions
        || options.split.strategy != SplitStrategy::Profile2
        || !options.selection.only.is_empty();
    if !options.levers.stay
        || is_asked_for
        || !falls_through(functions)
        || hot_pages(functions, executed) > MOST_HOT_PAGES
    {
        return none();
    }
    let mut bounces: Vec<u64> = functions.iter().map(|hot| hot.counts.entries(&hot.function)).collect();
    for (callee, count) in functions.iter().flat_map(direct_calls) {
        if let Some(index) = context.survey.callee(callee).and_then(|id| super::index_of(functions, id)) {
            bounces[index] = bounces[index].saturating_sub(count);
        }
    }
    if bounces.iter().map(|&count| u128::from(count)).sum::<u128>() < FEWEST_BOUNCES {
        return none();
    }
    let stays = |(hot, bounces): (&Hot<'a>, u64)| {
        let price = u128::from(bounces) * JUMPS_PER_BOUNCE + executed / INSTRUCTIONS_PER_SAVED_JUMP;
        saved_jumps(hot, &Draft::new(context, hot)) < price
    };
    functions.par_iter().zip(bounces).map(stays).collect()
}

fn falls_through(functions: &[Hot]) -> bool {
    let (mut taken, mut all, mut branches) = (0, 0, 0);
    for hot in functions {
        for ((id, block), edges) in (0..).zip(&hot.function.blocks).zip(&hot.counts.edges) {
            if matches!(block.exit, Exit::Branch { taken: Destination::Block(to), .. } if to > id) {
                branches += usize::from(*edges != [0; 2]);
                taken += u128::from(edges[1]);
                all += u128::from(edges[0]) + u128::from(edges[1]);
            }
        }
    }
    branches >= FEWEST_BRANCHES && taken * BRANCHES_PER_TAKEN < all
}

fn hot_pages(functions: &[Hot], executed: u128) -> usize {
    let mut pages = FxHashMap::<Address, u128>::default();
    for (block, &count) in functions.iter().flat_map(|hot| hot.function.blocks.iter().zip(&hot.counts.blocks)) {
        *pages.entry(block.body.start >> 12).or_default() += u128::from(count) * u128::from(block.instructions);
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
fn saved_jumps(hot: &Hot, draft: &Draft) -> u128 {
    let before = hot.function.blocks.iter().zip(&hot.counts.edges).map(|(block, edges)| match block.exit {
        Exit::Next(_) if !block.last.is_empty() => edges[0],
        _ => edges[1],
    });
    let pieces = &draft.fragments[0].pieces;
    let after = pieces.iter().enumerate().flat_map(|(index, &id)| {
        let following = pieces.get(index + 1).copied();
        draft.body.piece(id).end.edges().filter(move |edge| edge.piece().is_none_or(|to| Some(to) != following))
    });
    let (before, after): (u128, u128) = (before.map(u128::from).sum(), after.map(|edge| u128::from(edge.count)).sum());
    before.saturating_sub(after) + 2 * draft.calls.inlined + draft.calls.past_plt
}

pub fn branches_to_copies(context: &Context, hot: &Hot) -> Vec<Branch> {
    let function = &hot.function;
    let mut found = Vec::new();
    for block in &function.blocks {
        let calls = function.sites_in(block.body.clone()).iter().filter_map(|site| match site.role {
            Role::Call(callee) => Some((site.at..site.end(), callee)),
            _ => None,
        });
        let jump = match block.exit {
            Exit::Next(Destination::Outside(to)) | Exit::Branch { taken: Destination::Outside(to), .. } => {
                (block.last.len() >= JUMP_BYTES as usize).then(|| (block.last.clone(), to))
            }
            _ => None,
        };
        let to_copies = calls.chain(jump).filter(|(_, to)| context.copied(*to).is_some());
        found.extend(to_copies.map(|(instruction, to)| Branch { block: block.body.start, instruction, to }));
    }
    found
}

/// The calls of a function that stays are neither promoted nor inlined.
pub fn calls(context: &Context, hot: &Hot) -> Calls {
    let mut calls = Calls::default();
    for (block, &count) in hot.function.blocks.iter().zip(&hot.counts.blocks) {
        let sites = hot.function.sites_in(block.body.clone()).iter();
        let made = sites.filter(|site| matches!(site.role, Role::Call(_) | Role::Indirect(_))).count();
        calls.total += u128::from(count) * made as u128;
        let indirect =
            context.profile.iter().flat_map(|profile| within(&profile.indirect, block.body.clone(), |call| call.from));
        calls.bouncing +=
            indirect.filter(|call| context.bounces(call.to)).map(|call| u128::from(call.count)).sum::<u128>();
    }
    calls
}
