//! Small changes to a body's edges that save taken jumps.

use crate::assemble::Fragment;
use crate::body::{Body, Edge, End, Piece, PieceId};
use crate::chunk::Target;
use crate::function::Function;

/// How long a chain of empty pieces is followed; it may be an endless loop.
const HOP_LIMIT: usize = 8;
const LONGEST_TAIL: u64 = 24;
const BOUNDARY: u8 = 16;
/// How many bytes of hot code the jumps to a loop's head, and to another target, must be worth.
const LOOP_WORTH: u64 = 256;
const TARGET_WORTH: u64 = 1000;

/// Leads edges past pieces that only jump. A branch to a tail call so becomes a conditional one.
pub fn thread_jumps(body: &mut Body) {
    for id in 0..body.pieces.len() {
        let mut end = body.pieces[id].end;
        for edge in end.edges_mut() {
            for _ in 0..HOP_LIMIT {
                let Some(Piece { bytes, end: End::Jump(onward), count, .. }) =
                    edge.piece().filter(|&next| next as usize != id).map(|next| &mut body.pieces[next as usize])
                else {
                    break;
                };
                if bytes.start != bytes.end {
                    break;
                }
                *count = count.saturating_sub(edge.count);
                onward.count = onward.count.saturating_sub(edge.count);
                edge.to = onward.to;
            }
        }
        body.pieces[id].end = end;
    }
}

/// The pieces that can be reached, in the input's order, the entry first.
pub fn reachable(function: &Function, body: &Body) -> Vec<PieceId> {
    let piece = |target: Target| if let Target::Piece(piece) = target { Some(piece) } else { None };
    let mut pending = body.entrances.clone();
    pending.extend(function.block_ids().filter(|&block| function.block(block).is_landing_pad));
    pending.extend(body.tables.iter().flat_map(|table| &table.targets).filter_map(|&target| piece(target)));
    let mut reached = vec![false; body.pieces.len()];
    while let Some(id) = pending.pop() {
        if !std::mem::replace(&mut reached[id as usize], true) {
            let here = body.piece(id);
            pending.extend(
                here.end
                    .edges()
                    .filter_map(Edge::piece)
                    .chain(body.fixups_of(here).iter().filter_map(|fixup| piece(fixup.target))),
            );
        }
    }
    body.sequence.iter().copied().filter(|&id| reached[id as usize]).collect()
}

/// Where a hot piece ends by jumping to a short one that does not fall through either, puts a copy
/// of that behind it.
pub fn duplicate_tails(body: &mut Body, fragment: &mut Fragment, count_per_byte: u64) {
    let order = std::mem::take(&mut fragment.pieces);
    for (index, &id) in order.iter().enumerate() {
        fragment.pieces.push(id);
        let End::Jump(edge) = body.piece(id).end else { continue };
        let following = order.get(index + 1).copied();
        let Some(tail) = edge.piece().filter(|&tail| Some(tail) != following && tail != id) else { continue };
        let mut copy = body.piece(tail).clone();
        let ends_well = match copy.end {
            End::Stop => true,
            End::Branch { .. } => following.is_some() && copy.end.edges().any(|edge| edge.piece() == following),
            End::Jump(_) => false,
        };
        let size = copy.bytes.len() as u64;
        if ends_well && size <= LONGEST_TAIL && edge.count > size.saturating_sub(2) * count_per_byte {
            copy.count = edge.count;
            body.pieces[id as usize].end = End::Jump(Edge::to_piece(body.pieces.len() as PieceId, edge.count));
            fragment.pieces.push(body.pieces.len() as PieceId);
            body.pieces.push(copy);
        }
    }
}

/// Aligns the hot pieces that are mostly reached by a jump back, or only by jumps.
pub fn align(body: &mut Body, fragment: &mut Fragment, count_per_byte: u64) {
    let mut seen = vec![false; body.pieces.len()];
    let mut from_behind = vec![0u64; body.pieces.len()];
    for &id in &fragment.pieces {
        seen[id as usize] = true;
        for edge in body.piece(id).end.edges() {
            if let Some(head) = edge.piece().filter(|&head| seen[head as usize]) {
                from_behind[head as usize] = from_behind[head as usize].saturating_add(edge.count);
            }
        }
    }
    for &[before, id] in fragment.pieces.array_windows() {
        let falling_in = body.piece(before).end.edges().find(|edge| edge.piece() == Some(id));
        let back = from_behind[id as usize];
        let (worth, jumps) = match falling_in {
            _ if back / 4 > falling_in.map_or(0, |edge| edge.count) => (LOOP_WORTH, back),
            None => (TARGET_WORTH, body.piece(id).count),
            Some(_) => continue,
        };
        if jumps / worth >= count_per_byte {
            body.pieces[id as usize].alignment = BOUNDARY;
            fragment.alignment = fragment.alignment.max(BOUNDARY.into());
        }
    }
}
