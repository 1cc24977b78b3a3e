//! Gives each fragment landing pads of its own.
//!
//! An LSDA gives a landing pad as an offset into the code that it covers, and an offset of zero means none. So where
//! a pad lies in another fragment, or at the very start of its own, a jump to it is appended: a trampoline.

use super::fragment::Fragment;
use crate::emit::Symbol;
use crate::ir::{Body, Edge, End, Target};
use hotcold_binary::unwind::{FrameState, Lsda, Row};
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

/// Fills in each fragment's `landing_pads`.
pub fn add_trampolines(body: &mut Body, fragments: &mut [Fragment]) {
    let (function, mut out) = (body.function, body.builder());
    let unwind = &function.unwind;
    for fragment in fragments.iter_mut().filter(|_| unwind.lsda.is_some()) {
        let states = fragment.blocks.iter().flat_map(|&block| out.body.states_of(block));
        let needed: BTreeMap<_, _> = states.filter_map(|state| Some((unwind.landing_pad(state)?, state.row))).collect();
        let past_start = fragment.blocks.iter().skip_while(|&&block| out.body.blocks[block].size == 0).skip(1);
        let usable: FxHashSet<_> = past_start.filter(|_| !needed.is_empty()).copied().collect();
        for (pad, row_at_call) in needed {
            let copy = function.block_starting_at(pad).map(|block| out.body.arrivals[block]);
            let block = copy.filter(|copy| usable.contains(copy)).unwrap_or_else(|| {
                // The unwinder pops the call's arguments before it lands.
                let popped = Row { args_size: 0, ..row_at_call.deeper(unwind.abi, -(row_at_call.args_size as i32)) };
                let row = if copy.is_some() { unwind.state_at(pad).row } else { popped };
                let trampoline = out.reserve();
                out.begin_landing(trampoline, 0, FrameState { row, handler: Some(Lsda::PASS_THROUGH) }, pad);
                out.end(End::Jump(Edge { to: copy.map_or(Symbol::Code(pad).into(), Target::Block), count: 0 }));
                fragment.blocks.push(trampoline);
                trampoline
            });
            fragment.landing_pads.insert(pad, block);
        }
    }
}
