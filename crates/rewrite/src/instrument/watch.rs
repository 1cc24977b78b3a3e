//! Lets the training see whether the program changes its own code, which a copy would not follow.
//!
//! Mocking and hot-patching libraries write a jump over a function's entry. So a function whose
//! address the program can know tests, on each call, that its old entry is as it was written. And
//! before each `mprotect`, a routine tests whether the file's code is about to become writable.

use crate::Address;
use crate::body::{Edge, End, PieceId};
use crate::chunk::{Fixup, Target};
use crate::function::{Destination, Exit, Function, Role};
use crate::lower::Lowering;
use crate::origins::Kind;
use crate::survey::{Mention, Survey};
use crate::unwind::FrameState;
use crate::x86_64::encode::{self, JUMP, JUMP_BYTES};
use crate::x86_64::runtime::Routine;
use crate::x86_64::{Condition, END_BRANCH, Operand};

#[derive(Default)]
pub struct Watch {
    /// The calls of `mprotect`, the jumps to it and the system calls that may be it, sorted.
    sites: Vec<Address>,
    /// The forwarding jump that stands for its entry, if the program can know that.
    forward: Option<Address>,
}

impl Watch {
    pub fn new(survey: &Survey, function: &Function) -> Self {
        let protects = |name: &[u8]| matches!(name, b"mprotect" | b"pkey_mprotect");
        let mut sites = Vec::new();
        if survey.imports_mprotect {
            let calls = function.sites.iter().filter(|site| match site.role {
                Role::Call(target) => protects(survey.import_name(target)),
                Role::Indirect(call) => matches!(call.operand, Operand::Slot(slot) if protects(survey.slot_name(slot))),
                _ => false,
            });
            let jumps = function.blocks.iter().filter(
                |block| matches!(block.exit, Exit::Next(Destination::Outside(to)) if protects(survey.import_name(to))),
            );
            sites.extend(calls.map(|call| call.at).chain(jumps.map(|jump| jump.last.start)));
        }
        let system_calls = function.sites.iter().filter(|site| matches!(site.role, Role::Protect));
        sites.extend(system_calls.map(|call| call.at));
        sites.sort_unstable();
        let entry = function.address();
        let is_value = |kind| !matches!(kind, Mention::Jump | Mention::ConditionalJump | Mention::Call);
        let is_known = survey.references_into(entry..entry + 1).iter().any(|mention| is_value(mention.kind));
        let forward = function.forwards.iter().find(|forward| forward.to == function.entry).map(|forward| forward.at);
        Self { sites, forward: forward.filter(|_| is_known && survey.elf.is_readable(entry)) }
    }

    /// Writes what has to come before the call or jump at `at`.
    pub fn before(&self, out: &mut Lowering, at: Address) {
        if self.sites.binary_search(&at).is_ok() && out.function.unwind.rows.allows_call(out.body.state().row) {
            encode::call_routine(&mut out.body, Routine::Watch, Target::CodeChangedNumber, None, true);
        }
    }

    /// Writes the entry's tests from `piece` on, where the flags are dead, and returns the piece that follows them.
    pub fn at_entry(
        &self,
        out: &mut Lowering,
        mut piece: PieceId,
        state: FrameState,
        aside: &mut Vec<PieceId>,
    ) -> PieceId {
        let entry = out.function.address();
        let begin = |out: &mut Lowering, piece| {
            out.body.begin(piece, 0, state);
            out.body.set_origin(Kind::Added, entry);
        };
        let Some(forward) = self.forward else { return piece };
        // The first byte is left out, since debuggers put their breakpoints there.
        let marker =
            (forward != entry).then(|| u32::from_le_bytes([END_BRANCH[1], END_BRANCH[2], END_BRANCH[3], JUMP]));
        let copy = Target::Piece(out.body.arrivals[out.function.entry as usize]);
        let expected = [
            marker.map(|bytes| (entry, Target::Fixed(0), bytes.wrapping_neg())),
            Some((forward, copy, forward + JUMP_BYTES)),
        ];
        for (at, target, anchor) in expected.into_iter().flatten() {
            begin(out, piece);
            encode::compare_old_code(&mut out.body, at + 1);
            out.body.field(|at| Fixup::from_anchor(at, target, anchor));
            let (changed, same) = out.fork(Condition::EQUAL.inverse(), 0, 0);
            begin(out, changed);
            encode::increment(&mut out.body, Target::CodeChanged);
            out.body.end(End::Jump(Edge::to_piece(same, 0)));
            aside.push(changed);
            piece = same;
        }
        piece
    }
}
