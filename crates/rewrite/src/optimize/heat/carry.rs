//! Carries counts over to a copy. A piece that was inlined or repeated elsewhere keeps its old count
//! while the code is laid out, but will run less often by what its other copies take.

use crate::body::{Piece, PieceId};
use crate::optimize::{Draft, Hot};
use rustc_hash::FxHashMap;

/// Multiplies a count by a fraction.
fn scaled(count: u64, part: u64, whole: u64) -> u64 {
    (u128::from(count) * u128::from(part.min(whole))).div_ceil(whole.max(1).into()) as u64
}

fn scale(piece: &mut Piece, part: u64, whole: u64) {
    piece.count = scaled(piece.count, part, whole);
    piece.end.edges_mut().for_each(|edge| edge.count = scaled(edge.count, part, whole));
}

/// For a function that is left where it is, though `inlined` of its calls were inlined.
pub(super) fn subtract_inlined(Hot { function, counts, inlinable }: &mut Hot, inlined: u64) {
    let entries = counts.entries(function);
    for &id in inlinable.iter().flat_map(|part| &part.blocks) {
        for count in counts.edges[id as usize].iter_mut().chain([&mut counts.blocks[id as usize]]) {
            *count = scaled(*count, entries.saturating_sub(inlined), entries);
        }
    }
}

pub fn outflow(piece: &Piece) -> u64 {
    piece.end.edges().map(|edge| edge.count).sum()
}

impl Draft {
    /// `inlined` is how many of the function's calls were inlined.
    pub fn carry_counts(&mut self, hot: &Hot, inlined: u64) {
        // Repeated tails come after all the pieces that were written, and share their originals' states.
        let written = self.body.sequence.iter().max().map_or(0, |last| last + 1);
        let pieces = &mut self.body.pieces;
        let originals: FxHashMap<u32, PieceId> =
            self.body.sequence.iter().map(|&id| (pieces[id as usize].states.start, id)).collect();

        let entries = hot.counts.entries(&hot.function);
        let mut pending: Vec<PieceId> = hot.inlinable.iter().flat_map(|part| part.blocks.iter().copied()).collect();
        let mut seen = vec![false; pieces.len()];
        while let Some(id) = pending.pop().filter(|_| inlined > 0) {
            if !std::mem::replace(&mut seen[id as usize], true) {
                let piece = &mut pieces[id as usize];
                scale(piece, entries.saturating_sub(inlined), entries);
                // Its tail calls past the PLT are pieces of their own, and were inlined with it.
                let added = hot.function.block_ids().end..written;
                pending.extend(piece.end.edges().filter_map(|edge| edge.piece()).filter(|next| added.contains(next)));
            }
        }

        for &[before, repeat] in self.fragments[0].pieces.array_windows().filter(|pair| pair[1] >= written) {
            let original = originals[&pieces[repeat as usize].states.start] as usize;
            let (taken_over, whole) = (outflow(&pieces[before as usize]), pieces[original].count);
            // The repeat's edges still have the counts of all the original's runs.
            let repeat = &mut pieces[repeat as usize];
            scale(repeat, taken_over, outflow(repeat));
            repeat.count = taken_over;
            scale(&mut pieces[original], whole.saturating_sub(taken_over), whole);
        }
    }
}
