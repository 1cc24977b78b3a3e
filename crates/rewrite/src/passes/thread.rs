//! Leads edges past blocks that only jump. A branch to a tail call so becomes a conditional tail call.

use crate::ir::{Body, End, NewBlock};

/// How long a chain of empty blocks is followed; it may be an endless loop.
const HOP_LIMIT: usize = 8;

pub fn thread_jumps(body: &mut Body) {
    for id in body.blocks.keys() {
        let mut end = body.blocks[id].end;
        for edge in end.edges_mut() {
            for _ in 0..HOP_LIMIT {
                let next = edge.to.block().filter(|&next| next != id).map(|next| &mut body.blocks[next]);
                let Some(NewBlock { size: 0, end: End::Jump(onward), count, .. }) = next else { break };
                *count = count.saturating_sub(edge.count);
                onward.count = onward.count.saturating_sub(edge.count);
                edge.to = onward.to;
            }
        }
        body.blocks[id].end = end;
    }
}
