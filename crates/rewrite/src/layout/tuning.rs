//! Small changes to a hot fragment that trade bytes for fewer or cheaper taken jumps.

use super::fragment::Fragment;
use crate::ir::{Body, Edge, End, Ending, NewBlock, NewBlockId};
use hotcold_ids::Table;

const LONGEST_TAIL: u64 = 24;
const BOUNDARY: u8 = 16;
/// How many bytes of hot code the jumps to a loop's head, and to another target, must be worth.
const LOOP_WORTH: u64 = 256;
const TARGET_WORTH: u64 = 1000;

/// Where a hot block ends by jumping to a short one that does not fall through either, puts a copy of that behind it.
pub fn duplicate_tails(body: &mut Body, fragment: &mut Fragment, count_per_byte: u64) {
    let (order, saved_bytes) = (std::mem::take(&mut fragment.blocks), u64::from(body.elf.abi().jumps[0].bytes));
    for (index, &id) in order.iter().enumerate() {
        fragment.blocks.push(id);
        let End::Jump(edge) = body.blocks[id].end else { continue };
        let following = order.get(index + 1).copied();
        let Some(tail) = edge.to.block().filter(|&tail| Some(tail) != following && tail != id) else { continue };
        let (mut copy, size): (NewBlock, u64) = (body.blocks[tail].clone(), body.blocks[tail].size.into());
        let ends_well = match copy.end {
            End::Stop => true,
            End::Branch { .. } => following.is_some_and(|following| copy.end.leads_to(following)),
            End::Jump(_) => false,
        };
        if ends_well && size <= LONGEST_TAIL && edge.count > size.saturating_sub(saved_bytes) * count_per_byte {
            (copy.count, copy.ending) = (edge.count, Ending { exit_of: None, ..copy.ending });
            let copy = body.blocks.push_and_get_key(copy);
            body.blocks[id].end = End::Jump(Edge::to_block(copy, edge.count));
            body.sequence.push(copy);
            fragment.blocks.push(copy);
        }
    }
}

/// Aligns the hot blocks that are mostly reached by a jump back, or only by jumps.
pub fn align(body: &mut Body, fragment: &mut Fragment, count_per_byte: u64) {
    // For each block that has been passed, how often later ones jump back to it.
    let mut from_behind = Table::<NewBlockId, Option<u64>>::from(vec![None; body.blocks.len()]);
    for &id in &fragment.blocks {
        from_behind[id] = Some(0);
        for edge in body.blocks[id].end.edges() {
            if let Some(jumps) = edge.to.block().and_then(|head| from_behind[head].as_mut()) {
                *jumps = jumps.saturating_add(edge.count);
            }
        }
    }
    for &[before, id] in fragment.blocks.array_windows() {
        let falling_in = body.blocks[before].end.edges().find(|edge| edge.to.block() == Some(id));
        let back = from_behind[id].unwrap_or(0);
        let (worth, jumps) = match falling_in {
            _ if back / 4 > falling_in.map_or(0, |edge| edge.count) => (LOOP_WORTH, back),
            None => (TARGET_WORTH, body.blocks[id].count),
            Some(_) => continue,
        };
        if jumps / worth >= count_per_byte {
            body.blocks[id].alignment = BOUNDARY;
            fragment.alignment = fragment.alignment.max(BOUNDARY.into());
        }
    }
}
