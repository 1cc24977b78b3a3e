//! Lets the training see whether the program changes its own code, which a copy would not follow.
//!
//! Mocking and hot-patching libraries write a jump over a function's entry. So a function whose
//! address the program can know tests, on each call, that its old entry is as it was written. So does
//! a call through the PLT of a function in this file; the routine that records other indirect calls does the like. And
//! before each `mprotect`, a routine tests whether the file's code is about to become writable.

use crate::Address;
use crate::body::{Edge, End, PieceId};
use crate::chunk::Target;
use crate::function::{Destination, Exit, Function, Indirect, Role};
use crate::lower::Lowering;
use crate::origins::Kind;
use crate::survey::{Mention, Survey};
use crate::unwind::FrameState;
use crate::x86_64::encode;
use crate::x86_64::runtime::Routine;
use crate::x86_64::{Condition, END_BRANCH, Operand};

#[derive(Default)]
pub struct Watch {
    /// The calls of `mprotect`, the jumps to it and the system calls that may be it, sorted.
    sites: Vec<Address>,
    /// The calls and jumps through the PLT that may reach a function of this file, with that. Sorted.
    own_callees: Vec<(Address, Address)>,
    /// The program can know the function's address.
    is_known: bool,
    /// The pieces that note a change.
    pub aside: Vec<PieceId>,
}

impl Watch {
    pub fn new(survey: &Survey, function: &Function) -> Self {
        let calls = function.sites.iter().filter_map(|site| match site.role {
            Role::Call(target) => Some((site.at, survey.plt_slot(target)?)),
            Role::Indirect(Indirect { operand: Operand::Slot(slot), .. }) => Some((site.at, slot)),
            _ => None,
        });
        let jumps =
            function.blocks.iter().filter(|block| !block.last.is_empty()).filter_map(|block| match block.exit {
                Exit::Next(Destination::Outside(to)) => Some((block.last.start, survey.plt_slot(to)?)),
                _ => None,
            });
        let (mut sites, mut own_callees) = (Vec::new(), Vec::new());
        for (at, slot) in calls.chain(jumps) {
            sites.extend(matches!(survey.slot_name(slot), b"mprotect" | b"pkey_mprotect").then_some(at));
            // Against the ABI, the flags may be an argument.
            let callee = survey.own_definition(slot).filter(|_| !function.passes_flags);
            own_callees.extend(callee.map(|callee| (at, callee)));
        }
        sites.extend(function.sites.iter().filter(|site| matches!(site.role, Role::Protect)).map(|call| call.at));
        sites.sort_unstable();
        own_callees.sort_unstable();
        let entry = function.address();
        let is_value = |kind| !matches!(kind, Mention::Jump | Mention::ConditionalJump | Mention::Call);
        let is_known = survey.references_into(entry..entry + 1).iter().any(|mention| is_value(mention.kind));
        Self { sites, own_callees, is_known, aside: Vec::new() }
    }

    /// Writes what has to come before the call or jump at `at`.
    pub fn before(&mut self, out: &mut Lowering, at: Address) {
        if self.sites.binary_search(&at).is_ok() && out.function.unwind.rows.allows_call(out.body.state().row) {
            encode::call_routine(&mut out.body, Routine::Watch, Target::CodeChangedNumber, None, true);
        }
        if let Ok(index) = self.own_callees.binary_search_by_key(&at, |call| call.0) {
            self.test_entry(out, self.own_callees[index].1);
        }
    }

    /// Writes the entry's test from `piece` on, where the flags are dead, and returns the piece that follows it.
    pub fn at_entry(&mut self, out: &mut Lowering, piece: PieceId, state: FrameState) -> PieceId {
        if !self.is_known {
            return piece;
        }
        let (entry, next) = (out.function.address(), out.body.reserve());
        out.body.begin(piece, 0, state);
        out.body.set_origin(Kind::Added, entry);
        self.test_entry(out, entry);
        out.body.end(End::Jump(Edge::to_piece(next, 0)));
        next
    }

    /// The first byte is left out, since debuggers put their breakpoints there. It ends with a piece open.
    fn test_entry(&mut self, out: &mut Lowering, entry: Address) {
        let behind_marker =
            out.elf.bytes_at(entry).starts_with(END_BRANCH).then_some(entry + END_BRANCH.len() as Address);
        let state = out.body.state();
        for start in [entry].into_iter().chain(behind_marker).filter(|_| out.elf.watchable_code().contains(&entry)) {
            encode::compare_old_code(&mut out.body, start + 1);
            let (changed, same) = out.fork(Condition::EQUAL.inverse(), 0, 0);
            out.body.begin(changed, 0, state);
            encode::increment(&mut out.body, Target::CodeChanged);
            out.body.end(End::Jump(Edge::to_piece(same, 0)));
            self.aside.push(changed);
            out.body.begin(same, 0, state);
        }
    }
}
