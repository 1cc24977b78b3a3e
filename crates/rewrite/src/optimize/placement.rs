//! Where each function goes: hot ones by their calls, start-up code in the order of first use.

use super::{Context, Hot};
use crate::Address;
use crate::assemble::{Fragment, Plan};
use crate::body::{Body, PieceId};
use crate::chunk::{Area, Target};
use crate::survey::Survey;
use crate::survey::regions::RegionId;
use hotcold_flow::order::{Item, Link, LinkKind, order_functions};

const HOT_ALIGNMENT: u32 = 16;
/// A function with no block that ran more often is start-up code.
pub const START_UP_RUNS: u64 = 2;
/// In the order of functions, a call weighs as much as so many executed bytes.
const BYTES_PER_CALL: u64 = 256;

/// The area and the alignment of a function's main fragment.
pub fn main_fragment(context: &Context, hot: &Hot) -> (Area, u32) {
    let area = match hot.counts.blocks.iter().max() {
        _ if context.profile.is_none() => Area::Hot,
        None | Some(0) => Area::Cold,
        Some(&most) if most <= START_UP_RUNS => Area::Warm,
        _ => Area::Hot,
    };
    (area, if area == Area::Hot { HOT_ALIGNMENT } else { 1 })
}

/// How a copied function is used, and what it calls.
pub struct Usage {
    id: RegionId,
    area: Area,
    item: Item,
    first_run: u64,
    /// Offset, target and count.
    calls: Vec<(u32, Address, u64)>,
}

impl Usage {
    pub fn new(hot: &Hot, body: &Body, main: &Fragment, plan: &Plan, indirect: &[(PieceId, (Address, u64))]) -> Self {
        let mut calls: Vec<_> =
            indirect.iter().map(|&(piece, (to, count))| (plan.place_of(piece).offset, to, count)).collect();
        let mut weight = 0u64;
        for (piece, start) in main
            .pieces
            .iter()
            .map(|&id| (body.piece(id), plan.place_of(id).offset))
            .filter(|(piece, _)| piece.count > 0)
        {
            weight = weight.saturating_add(piece.count.saturating_mul(piece.bytes.len() as u64 + 2));
            let sites =
                body.fixups_of(piece).iter().map(|fixup| (fixup.at - piece.bytes.start, fixup.target, piece.count));
            for (offset, target, count) in
                sites.chain(piece.end.edges().map(|edge| (piece.bytes.len() as u32, edge.to, edge.count)))
            {
                if let Target::Code(callee) = target {
                    calls.push((start + offset, callee, count));
                }
            }
        }
        let first_run = hot.counts.first_run.filter(|&rank| rank > 0).unwrap_or(u64::MAX);
        Self {
            id: hot.function.id,
            area: main.area,
            item: Item { size: plan.sizes[0], weight: weight / BYTES_PER_CALL },
            first_run,
            calls,
        }
    }
}

/// The order of functions, given by address, as indices.
pub fn order(survey: &Survey, functions: &[&Usage]) -> Vec<usize> {
    let (hot, mut rest): (Vec<usize>, Vec<usize>) =
        (0..functions.len()).partition(|&index| functions[index].area == Area::Hot);
    let items: Vec<Item> = hot.iter().map(|&index| functions[index].item).collect();
    let mut links = Vec::new();
    for (from, &index) in (0..).zip(&hot) {
        for &(offset, callee, count) in &functions[index].calls {
            let to = survey
                .function_at(callee)
                .and_then(|id| hot.binary_search_by_key(&id, |&index| functions[index].id).ok());
            links.extend(to.map(|to| Link { from, to: to as u32, count, offset, kind: LinkKind::Taken }));
        }
    }
    rest.sort_by_key(|&index| functions[index].first_run);
    order_functions(&items, &links).into_iter().map(|node| hot[node as usize]).chain(rest).collect()
}
