//! Gives each fragment landing pads of its own.
//!
//! An exception table gives a landing pad as an offset into the code that the table covers, and an
//! offset of zero means none. So where a pad lies in another fragment, or at the very start of its
//! own, a jump to it is appended: a trampoline.

use super::Lowering;
use crate::assemble::Fragment;
use crate::body::{Body, Edge, End};
use crate::chunk::Target;
use crate::elf::Elf;
use crate::function::Function;
use crate::unwind::FrameState;
use crate::unwind::lsda::ExceptionTable;
use crate::unwind::rows::Row;
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

/// Fills in each fragment's `landing_pads`.
pub fn add_trampolines<'a>(elf: &Elf<'a>, function: &Function<'a>, body: Body, fragments: &mut [Fragment]) -> Body {
    let mut out = Lowering { elf, function, body };
    for fragment in fragments.iter_mut().filter(|_| function.unwind.exceptions.is_some()) {
        let body = &out.body;
        let states = fragment.pieces.iter().flat_map(|&piece| body.states_of(body.piece(piece)));
        let needed: BTreeMap<_, _> =
            states.filter_map(|&(_, state)| Some((function.unwind.landing_pad(state)?, state.row))).collect();
        let past_start = fragment.pieces.iter().skip_while(|&&piece| body.piece(piece).bytes.is_empty()).skip(1);
        let usable: FxHashSet<_> = past_start.copied().collect();
        for (pad, row_at_call) in needed {
            let copy = function.block_starting_at(pad).map(|block| out.body.arrivals[block as usize]);
            let piece = copy.filter(|copy| usable.contains(copy)).unwrap_or_else(|| {
                // The unwinder pops the call's arguments before it lands.
                let popped = Row { args_size: 0, ..row_at_call.deeper(-(row_at_call.args_size as i32)) };
                let row = if copy.is_some() { out.state_at(pad).row } else { popped };
                let trampoline = out.body.reserve();
                out.begin_landing(trampoline, 0, FrameState { row, handler: Some(ExceptionTable::PASS_THROUGH) }, pad);
                out.body.end(End::Jump(Edge { to: copy.map_or(Target::Code(pad), Target::Piece), count: 0 }));
                fragment.pieces.push(trampoline);
                trampoline
            });
            fragment.landing_pads.insert(pad, piece);
        }
    }
    out.body
}
