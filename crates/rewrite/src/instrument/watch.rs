//! Lets the training see whether the program changes its own code, which a copy would not follow.
//!
//! Mocking and hot-patching libraries write a jump over a function's entry. So a function whose
//! address the program can know tests, on each call, that its old entry is as it was written. So does
//! a call through the PLT of a function in this file; the routine that records other indirect calls does the like. And
//! before each `mprotect`, a routine tests whether the file's code is about to become writable.

use super::routine::call_routine;
use crate::emit::{Symbol, Word};
use crate::ir::{Body, Builder, Instruction, NewBlockId, Op};
use hotcold_binary::Binary;
use hotcold_binary::cfg::{Destination, Exit, Function, Indirect, Role};
use hotcold_binary::unwind::FrameState;
use hotcold_ids::InputAddr;
use hotcold_isa::{Condition, Operand, Operation, Routine};
use hotcold_profile::CODE_CHANGED_WORD;
use hotcold_profile::origins::OriginKind;

pub struct Watch {
    /// The calls of `mprotect`, the jumps to it and the system calls that may be it, sorted.
    sites: Vec<InputAddr>,
    /// The calls and jumps through the PLT that may reach a function of this file, with that. Sorted.
    own_callees: Vec<(InputAddr, InputAddr)>,
    /// The program can know the function's address.
    is_known: bool,
    /// Sorted.
    aside: Vec<NewBlockId>,
}

impl Watch {
    pub fn new(binary: &Binary, function: &Function) -> Self {
        let calls = function.sites.iter().filter_map(|site| match site.role {
            Role::Call(target) => Some((site.at, binary.plt_slot(target)?)),
            Role::Indirect(Indirect { operand: Operand::Slot(slot), .. }) => Some((site.at, slot)),
            _ => None,
        });
        let jumps =
            function.blocks.iter().filter(|block| !block.last.is_empty()).filter_map(|block| match block.exit {
                Exit::Next(Destination::Outside(to)) => Some((block.last.start, binary.plt_slot(to)?)),
                _ => None,
            });
        let (mut sites, mut own_callees) = (Vec::new(), Vec::new());
        for (at, slot) in calls.chain(jumps) {
            sites.extend(matches!(binary.slot_name(slot), b"mprotect" | b"pkey_mprotect").then_some(at));
            // Against the ABI, the flags may be an argument.
            let callee = binary.own_definition(slot).filter(|_| !function.passes_flags);
            own_callees.extend(callee.map(|callee| (at, callee)));
        }
        sites.extend(function.sites.iter().filter(|site| matches!(site.role, Role::Protect)).map(|call| call.at));
        sites.sort_unstable();
        own_callees.sort_unstable();
        let entry = function.address();
        let is_known = binary.references_into(entry.byte()).iter().any(|reference| reference.kind.is_value());
        Self { sites, own_callees, is_known, aside: Vec::new() }
    }

    /// The pass that writes the tests before calls and jumps.
    pub fn watch_calls(&mut self, body: &mut Body) {
        let mut watched: Vec<_> =
            self.sites.iter().copied().chain(self.own_callees.iter().map(|call| call.0)).collect();
        if watched.is_empty() {
            return;
        }
        watched.sort_unstable();
        let is_watched = |at: &InputAddr| watched.binary_search(at).is_ok();
        let select = |it: &Instruction, _| {
            matches!(it.op, Op::Call(_) | Op::Site(_)).then_some(it.origin.old).filter(is_watched)
        };
        body.replace(select, |out, call, at| {
            self.before(out, at);
            out.push(call);
        });
        body.rebuild(|out, id| {
            let last = out.body.blocks[id].ending.exit_of.map(|block| &out.body.function.block(block).last);
            match last.filter(|last| !last.is_empty()).map(|jump| jump.start).filter(is_watched) {
                Some(at) => out.append_to(id, |out| self.before(out, at)),
                None => out.keep(id),
            }
        });
    }

    fn before(&mut self, out: &mut Builder, at: InputAddr) {
        if self.sites.binary_search(&at).is_ok() && out.allows_call() {
            call_routine(out, Routine::Watch, Word::Shared(CODE_CHANGED_WORD));
        }
        if let Ok(index) = self.own_callees.binary_search_by_key(&at, |call| call.0) {
            self.test_entry(out, self.own_callees[index].1);
        }
    }

    /// Writes the entry's test from `block` on, where the flags are dead, and returns the block that follows it.
    pub fn at_entry(&mut self, out: &mut Builder, block: NewBlockId, state: FrameState) -> NewBlockId {
        if !self.is_known {
            return block;
        }
        let (entry, next) = (out.body.function.address(), out.reserve());
        out.begin(block, 0, state);
        out.set_origin(OriginKind::Added, entry);
        self.test_entry(out, entry);
        out.jump(next, 0);
        next
    }

    /// The first byte is left out, since debuggers put their breakpoints there. It ends with a block open.
    fn test_entry(&mut self, out: &mut Builder, entry: InputAddr) {
        let (elf, state) = (out.body.elf, out.state);
        let behind_marker = out.is_marked(entry).then_some(entry + elf.abi().landing_marker.len() as u32);
        for start in [entry].into_iter().chain(behind_marker).filter(|_| elf.watchable_code().contains(&entry)) {
            out.add(Operation::CompareOldCode { address: start + 1, expected: Symbol::OldBytes(start + 1).into() });
            let (changed, same) = out.fork(Condition::EQUAL.inverse(), 0, 0);
            out.begin(changed, 0, state);
            out.add(Operation::Increment(Symbol::Word(Word::Shared(CODE_CHANGED_WORD)).into()));
            out.jump(same, 0);
            self.aside.push(changed);
            out.begin(same, 0, state);
        }
    }

    /// The blocks that note a change, which nothing should fall into, in the order of the body's sequence.
    pub fn aside(&self, body: &Body) -> impl Iterator<Item = NewBlockId> {
        body.sequence.iter().copied().filter(|block| self.aside.binary_search(block).is_ok())
    }
}
