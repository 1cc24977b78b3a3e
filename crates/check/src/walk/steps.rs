//! Follows one path, an instruction or an added sequence at a time.

use super::walker::{Path, Walker};
use crate::address::{New, Old};
use crate::code::Instruction;
use crate::fault::Mismatch;
use crate::idioms::{Counting, EarlyComparison, Idioms};
use crate::isa::{Flow, Operation};
use crate::unwind::Handler;

/// Straight code is remembered as walked once in so many bytes, which keeps the walk linear.
const MEMORY_STRIDE: u64 = 128;
/// How far the copy's padding and jumps are followed to see what comes next.
const PEEK_LIMIT: usize = 64;

/// Whether the path goes on.
type Step = Result<bool, Mismatch>;

impl<A: Idioms> Walker<'_, '_, A> {
    /// `is_hook` is set for the stand-in for `DT_INIT`, which has no unwind rows.
    pub(super) fn follow(&mut self, path: &mut Path, is_hook: bool) -> Result<(), Mismatch> {
        loop {
            let stride = path.new.0 / MEMORY_STRIDE;
            let old = self.skip_equal_bytes(path)?;
            let old = old.idle().map_or(old, |_| self.pair.old.skip_idle(path.old));
            if !self.step(path, old, is_hook)? || path.new.0 / MEMORY_STRIDE != stride && !self.first_visit(path) {
                return Ok(());
            }
        }
    }

    /// The common case, with half the decoding: plain instructions whose bytes are the same.
    /// Returns the old instruction that follows them.
    fn skip_equal_bytes(&mut self, path: &mut Path) -> Result<Instruction<A, Old>, Mismatch> {
        let pair = self.pair;
        let (mut before, mut after) = (pair.old.bytes_from(path.old), pair.new.bytes_from(path.new));
        let (stride, mut old) = (path.new.0 / MEMORY_STRIDE, Instruction::default());
        while path.inlined.is_none() && before.first() == after.first() && path.new.0 / MEMORY_STRIDE == stride {
            pair.old.decode_into(path.old, &mut old);
            let plain = old.flow() == Flow::Next
                && !old.is_padding()
                && !old.is_pc_relative()
                && (pair.manifest.routines.is_empty() || !A::resembles_counting(&old));
            let same = before
                .split_off(..old.size())
                .zip(after.split_off(..old.size()))
                .is_some_and(|(a, b)| a.iter().zip(b).all(|(a, b)| a == b));
            if !plain || !same {
                return Ok(old);
            }
            self.same_state(path.old, path.new)?;
            self.instructions += 1;
            path.is_landing = false;
            path.came_from = (!self.old_states.is_in_last_fde(old.end())).then_some(path.old);
            (path.old, path.new) = (old.end(), path.new + old.size() as u64);
        }
        Ok(pair.old.decode(path.old))
    }

    /// `old` is the next instruction of the original that does something.
    fn step(&mut self, path: &mut Path, old: Instruction<A, Old>, is_hook: bool) -> Step {
        let pair = self.pair;
        let new = pair.new.decode(path.new);
        if let Some(counting) = A::counting(pair, &old, &new, is_hook) {
            return self.counting(path, &old, &counting, is_hook).map(|()| true);
        }
        let copy_calls = |target: Old| {
            let next = new.idle().and_then(|_| pair.new.idle_run(path.new).take(PEEK_LIMIT).last()).unwrap_or(new);
            next.is_direct_call() && pair.same_place(target, next.target())
        };
        match path.inlined {
            // A call that the copy lacks was inlined. Idle instructions before it are passed first
            // if they still have the unwind state of the code before the call.
            None if old.is_direct_call()
                && !copy_calls(old.target())
                && pair.manifest.routines.is_empty()
                && (new.idle().is_none() || self.added_row(path, new.at(), 0).is_err()) =>
            {
                *path = Path { old: old.target(), inlined: Some((old.at(), old.end())), ..*path };
                return Ok(true);
            }
            Some((call, resume)) if old.is_plain_return() && !copy_calls(old.at()) => {
                *path = Path { old: resume, inlined: None, came_from: Some(call), ..*path };
                return Ok(self.first_visit(path));
            }
            _ => {}
        }
        if let Some(next) = new.idle() {
            if !is_hook {
                self.added_row(path, new.at(), 0)?;
            }
            path.new = next;
            self.makes_progress(new.at(), path, &old)?;
            path.is_landing &= new.is_marker();
            return if new.is_padding() { Ok(true) } else { self.branch(*path).map(|()| false) };
        }
        self.instructions += 1;
        path.is_landing = false;
        if !old.is_valid() || !new.is_valid() {
            return Err(Mismatch::Instruction);
        }
        if let Some((call, resume)) = path.inlined
            && self.calls_rest_of_callee(&old, &new)
        {
            self.same_state(call, new.at())?;
            self.same_return(resume, new.end())?;
            *path = Path { old: resume, new: new.end(), inlined: None, came_from: Some(call), ..*path };
            return Ok(true);
        }
        if let Some(comparison) = A::early_comparison(pair, &old, &new).filter(|_| path.inlined.is_none()) {
            return self.early_comparison(path, &comparison).map(|()| false);
        }
        if old.is_twin(&new) {
            self.twins(path, &old, &new)
        } else {
            self.replacement(path, &old, &new).map(|()| false)
        }
    }

    /// Where only the start of a callee is inlined, a call leads to the rest, or stands for its tail call.
    fn calls_rest_of_callee(&self, old: &Instruction<A, Old>, new: &Instruction<A, New>) -> bool {
        new.is_direct_call() && self.pair.same_place(old.at(), new.target())
            || old.is_indirect_jump()
                && new.is_indirect_call()
                && old.has_same_operand(new)
                && !new.names_stack_pointer()
    }

    fn counting(
        &mut self,
        path: &mut Path,
        old: &Instruction<A, Old>,
        counting: &Counting,
        is_hook: bool,
    ) -> Result<(), Mismatch> {
        if !is_hook {
            counting.steps.iter().flatten().try_for_each(|&(at, pushed)| self.added_row(path, at, pushed))?;
        }
        // If reading a jump's operand faults, a landing pad would find the stack pointer moved.
        if counting.reads_with_stack_moved
            && old.is_indirect_jump()
            && old.may_fault_on_target()
            && self.has_pad(path.new)
        {
            return Err(Mismatch::Handler);
        }
        self.changes.push((*path, counting.changed_flags));
        for next in counting.other_next.into_iter().chain([counting.next]) {
            self.makes_progress(path.new, &Path { new: next, ..*path }, old)?;
        }
        path.new = counting.next;
        counting.other_next.map_or(Ok(()), |new| self.branch(Path { new, ..*path }))
    }

    fn has_pad(&mut self, at: New) -> bool {
        self.new_states.at(at).handler.pad().is_some()
    }

    fn twins(&mut self, path: &mut Path, old: &Instruction<A, Old>, new: &Instruction<A, New>) -> Step {
        let flow = old.flow();
        match path.inlined {
            Some((call, _)) => {
                if !matches!(flow, Flow::Next | Flow::Branch) || old.needs_own_frame() {
                    return Err(Mismatch::Instruction);
                }
                let callee = self.old_states.at(old.at());
                (callee.row.is_some_and(|row| row.is_at_entry(A::ABI)) && callee.handler == Handler::PassThrough)
                    .then_some(())
                    .ok_or(Mismatch::UnwindRow)?;
                self.same_state(call, new.at())?;
            }
            // The jump of a PLT entry is copied into the function that jumped to it, and has that function's row.
            None if old.is_indirect_jump() && old.is_pc_relative() => self.added_row(path, new.at(), 0)?,
            None => self.same_state(old.at(), new.at())?,
        }
        let keeps_row = flow != Flow::Next || !self.old_states.is_in_last_fde(old.end());
        *path = Path { old: old.end(), new: new.end(), came_from: keeps_row.then(|| old.at()), ..*path };
        match flow {
            Flow::Branch => {
                let is_inverted = old.is_inverted_by(new).ok_or(Mismatch::Instruction)?;
                let (taken, next) = if is_inverted { (old.end(), old.target()) } else { (old.target(), old.end()) };
                self.avoids_forwards(old.target())?;
                self.branch(Path { old: taken, new: new.target(), ..*path })?;
                path.old = next;
                Ok(true)
            }
            Flow::Call if old.is_direct_call() && !self.pair.same_place(old.target(), new.target()) => {
                Err(Mismatch::Successor)
            }
            Flow::Call | Flow::IndirectCall => {
                self.same_return(path.old, path.new)?;
                // `longjmp` returns by an indirect jump.
                self.same_marker(path.old, path.new).map(|()| true)
            }
            Flow::IndirectJump => {
                self.targets.jumps.entry(old.at()).or_insert(0);
                Ok(false)
            }
            Flow::Return => Ok(false),
            _ => Ok(true),
        }
    }

    /// The copy differs, so it must be a promoted call or jump, or a jump through a copied table.
    fn replacement(
        &mut self,
        path: &Path,
        old: &Instruction<A, Old>,
        new: &Instruction<A, New>,
    ) -> Result<(), Mismatch> {
        let pair = self.pair;
        let is_transfer = old.is_indirect_call() && path.inlined.is_none() || old.is_indirect_jump();
        // Nothing lives below the stack pointer at a call, or at a jump to a function that the loader names.
        let is_import = || {
            let relocation = old.slot().and_then(|slot| pair.old.relocation_at(slot));
            relocation.is_some_and(|kind| A::ABI.import_relocations.contains(&kind))
        };
        // If reading the operand faults, a landing pad would find the stack pointer moved.
        let may_land = self.has_pad(new.at()) && old.may_fault_on_target();
        let may_push = (old.is_indirect_call() || path.inlined.is_some() || is_import()) && !may_land;
        let comparison = (is_transfer && !(path.inlined.is_some() && old.names_stack_pointer()))
            .then(|| A::target_comparison(pair, old, new, may_push));
        let Some(Some(comparison)) = comparison else { return self.table_jump(path, old, new) };
        comparison.steps.iter().try_for_each(|&(at, pushed)| self.added_row(path, at, pushed))?;
        let other = Path { new: comparison.other, ..*path };
        self.makes_progress(new.at(), &other, old)?;
        let inlined = path.inlined.or(old.is_indirect_call().then(|| (old.at(), old.end())));
        let came_from = path.came_from.filter(|_| old.at() != path.old).or(Some(path.old));
        self.after_comparison([
            Path { old: comparison.target, new: comparison.equal, inlined, came_from, ..*path },
            other,
        ])
    }

    fn early_comparison(&mut self, path: &Path, found: &EarlyComparison<A>) -> Result<(), Mismatch> {
        found.added.iter().try_for_each(|&at| self.added_row(path, at, 0))?;
        found.crossed.iter().try_for_each(|&(old, new)| self.same_state(old, new))?;
        let other = Path { old: found.call.at(), new: found.other, came_from: None, ..*path };
        self.added_row(&other, found.branch, 0)?;
        let inlined = Some((found.call.at(), found.call.end()));
        self.after_comparison([Path { old: found.target, new: found.equal, inlined, ..other }, other])
    }

    /// Queues both outcomes of an added comparison, which has changed the flags.
    fn after_comparison(&mut self, outcomes: [Path; 2]) -> Result<(), Mismatch> {
        outcomes.into_iter().try_for_each(|path| {
            self.changes.push((path, A::FLAGS));
            self.branch(path)
        })
    }
}
