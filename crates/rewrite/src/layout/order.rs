//! Orders the blocks of a copy so that hot edges fall through. The entry stays first.

use crate::ir::{Body, End, NewBlockId};
use hotcold_binary::cfg::Exit;
use hotcold_counts::Counts;
use hotcold_flow::order::{self, Item, Link, LinkKind, block_order_score};
use hotcold_ids::Table;
use std::cmp::Reverse;

/// The compiler may have had a broader profile, so its order stays unless ours scores so much better.
const CLEARLY_BETTER: f64 = 1.03;

/// The blocks that can be reached, in the input's order, the entry first.
pub fn reachable(body: &Body) -> Vec<NewBlockId> {
    let pads = body.function.block_ids().filter(|&block| body.function.block(block).is_landing_pad);
    let mut pending: Vec<_> = body.entrances.iter().copied().chain(pads).map(NewBlockId::from).collect();
    pending.extend(body.tables.iter().flat_map(|table| &table.targets).filter_map(|target| target.block()));
    let mut reached = Table::<NewBlockId, _>::from(vec![false; body.blocks.len()]);
    while let Some(id) = pending.pop() {
        if !std::mem::replace(&mut reached[id], true) {
            pending.extend(body.edges(id).filter_map(|edge| edge.to.block()));
        }
    }
    body.sequence.iter().copied().filter(|&id| reached[id]).collect()
}

/// Puts the blocks that ran in their best order, before the others. Returns how many they are.
pub fn order_blocks(body: &Body, counts: &Counts, blocks: &mut Vec<NewBlockId>) -> usize {
    let function = body.function;
    let (ran, never): (Vec<NewBlockId>, Vec<_>) =
        blocks.iter().partition(|&&id| id == function.entry.into() || body.blocks[id].count > 0);
    let mut node_of = Table::<NewBlockId, _>::from(vec![None; body.blocks.len()]);
    (0..).zip(&ran).for_each(|(node, &id)| node_of[id] = Some(node));
    let item = |&id: &NewBlockId| {
        let size = body.blocks[id].size + body.elf.abi().costs.block_end;
        Item { size, weight: body.blocks[id].count.saturating_mul(size.into()) }
    };
    let (items, mut links) = (ran.iter().map(item).collect::<Vec<_>>(), Vec::new());
    let mut link = |from: NewBlockId, to: Option<NewBlockId>, count, kind| {
        if let Some((from, to)) = node_of[from].zip(to.and_then(|to| node_of[to])) {
            links.push(Link { from, to, count, offset: items[from as usize].size, kind });
        }
    };
    for &id in &ran {
        let end = body.blocks[id].end;
        let goes_both_ways = matches!(end, End::Branch { .. }) && end.edges().all(|edge| edge.count > 0);
        let kind = if goes_both_ways { LinkKind::Branch } else { LinkKind::Jump };
        end.edges().for_each(|edge| link(id, edge.to.block(), edge.count, kind));
    }
    // The profile does not tell a table's jumps apart, so its commonest stands for all.
    let jumps = function.blocks.iter_enumerated().filter_map(|(id, block)| match block.exit {
        Exit::Table(table) => Some((table, Reverse(counts.blocks[id]), id)),
        _ => None,
    });
    let mut jumps: Vec<_> = jumps.collect();
    jumps.sort_unstable();
    jumps.dedup_by_key(|jump| jump.0);
    for (table, _, from) in jumps {
        for &to in &function.tables[table].blocks {
            link(from.into(), Some(to.into()), counts.arrivals[to], LinkKind::Taken);
        }
    }
    let (best, given) = (order::order_blocks(&items, &links), (0..items.len() as u32).collect::<Vec<_>>());
    let better = block_order_score(&items, &links, &best) > block_order_score(&items, &links, &given) * CLEARLY_BETTER;
    *blocks = if better { best } else { given }.into_iter().map(|node| ran[node as usize]).chain(never).collect();
    ran.len()
}
