//! Where each function goes: hot ones by their calls, start-up code in the order of first use.

use super::fragment::Fragment;
use super::relax::Plan;
use crate::emit::{Area, Symbol};
use crate::ir::{Body, NewBlockId, Op, Target};
use hotcold_binary::Binary;
use hotcold_binary::analysis::RegionId;
use hotcold_counts::{Counts, START_UP_RUNS};
use hotcold_flow::order::{self, Item, Link, LinkKind};
use hotcold_ids::InputAddr;
use hotcold_isa::Code;

const HOT_ALIGNMENT: u32 = 16;
/// In the order of functions, a call weighs as much as so many executed bytes.
const BYTES_PER_CALL: u64 = 256;

/// A function's main fragment, in the area that its counts call for. Without counts, all code is hot.
pub fn main_fragment(counts: Option<&Counts>, blocks: Vec<NewBlockId>) -> Fragment {
    match counts.map(|counts| counts.blocks.iter().copied().max().unwrap_or(0)) {
        Some(0) => Fragment::new(Area::Cold, 1, blocks),
        Some(..=START_UP_RUNS) => Fragment::new(Area::Warm, 1, blocks),
        _ => Fragment::new(Area::Hot, HOT_ALIGNMENT, blocks),
    }
}

/// The calls that stay indirect: the block, a target, and how often it is called.
pub fn hints(body: &Body) -> Vec<(NewBlockId, InputAddr, u64)> {
    let instructions = body.sequence.iter().flat_map(|&id| body.instructions(id).iter().map(move |it| (id, &it.op)));
    instructions
        .filter_map(|(id, op)| if let Op::Hint(to, count) = *op { Some((id, to, count)) } else { None })
        .collect()
}

/// A copied function in the call graph.
pub struct CallGraphNode {
    id: RegionId,
    area: Area,
    item: Item,
    first_run: u64,
    /// The offset in the main fragment, the target and the count of each call.
    calls: Vec<(u32, InputAddr, u64)>,
}

impl CallGraphNode {
    pub fn new(
        body: &Body,
        counts: &Counts,
        main: &Fragment,
        plan: &Plan,
        hints: &[(NewBlockId, InputAddr, u64)],
    ) -> Self {
        let mut calls: Vec<_> =
            hints.iter().map(|&(block, to, count)| (plan.places[block].offset, to, count)).collect();
        let (mut weight, mut code, jump_bytes) = (0u64, Code::default(), body.elf.abi().jumps[0].bytes);
        for &id in main.blocks.iter().filter(|&&id| body.blocks[id].count > 0) {
            let block = &body.blocks[id];
            weight = weight.saturating_add(block.count.saturating_mul((block.size + jump_bytes).into()));
            code.clear();
            body.instructions(id).iter().for_each(|instruction| body.encode(&instruction.op, &mut code, |_, _| {}));
            let sites = code.fixups.iter().map(|fixup| (fixup.field.offset, fixup.target, block.count));
            for (offset, target, count) in sites.chain(block.end.edges().map(|edge| (block.size, edge.to, edge.count)))
            {
                if let Target::Symbol(Symbol::Code(callee)) = target {
                    calls.push((plan.places[id].offset + offset, callee, count));
                }
            }
        }
        let first_run = counts.first_run.filter(|&rank| rank > 0).unwrap_or(u64::MAX);
        let item = Item { size: plan.sizes[0], weight: weight / BYTES_PER_CALL };
        Self { id: body.function.id, area: main.area, item, first_run, calls }
    }
}

/// The order of functions that are given by address, as indices.
pub fn order_functions(binary: &Binary, functions: &[&CallGraphNode]) -> Vec<usize> {
    let (hot, mut rest): (Vec<usize>, Vec<usize>) =
        (0..functions.len()).partition(|&index| functions[index].area == Area::Hot);
    let items: Vec<Item> = hot.iter().map(|&index| functions[index].item).collect();
    let node_of = |callee| hot.binary_search_by_key(&binary.function_at(callee)?, |&index| functions[index].id).ok();
    let mut links = Vec::new();
    for (from, &index) in (0..).zip(&hot) {
        for &(offset, callee, count) in &functions[index].calls {
            links.extend(node_of(callee).map(|to| Link { from, to: to as u32, count, offset, kind: LinkKind::Taken }));
        }
    }
    rest.sort_by_key(|&index| functions[index].first_run);
    order::order_functions(&items, &links).into_iter().map(|node| hot[node as usize]).chain(rest).collect()
}
