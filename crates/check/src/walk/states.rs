//! The part of the walk that compares what an unwinder and a personality routine would find.

use super::walker::{Path, Walker};
use crate::address::{Address, New, Old};
use crate::code::{Code, Instruction};
use crate::fault::Mismatch;
use crate::isa::{Isa, Operation};
use crate::unwind::{Handler, State};

/// Many landing pads begin with the same instruction, so up to this many are compared to tell them apart.
const LIKENESS_LIMIT: usize = 16;

/// Whether an exception fares alike in both, wherever it lands.
fn handles_alike(before: State<Old>, after: State<New>) -> bool {
    // All parts of a copy have one personality routine, which lets exceptions pass where there was none.
    (before.personality == after.personality || before.personality == 0)
        && match (before.handler, after.handler) {
            (Handler::Land { action, .. }, Handler::Land { action: copied, .. }) => action == copied,
            (Handler::PassThrough, Handler::PassThrough) | (Handler::Terminate, Handler::Terminate) => true,
            _ => false,
        }
}

/// The instructions that do something, in the order in which they run if no branch is taken.
fn effective<A: Isa, S: Address>(code: &Code<A, S>, start: S) -> impl Iterator<Item = Instruction<A, S>> {
    std::iter::successors(Some(code.skip_idle(start)), |last| Some(code.skip_idle(last.end())))
}

/// Where the original and the copy go on if the old instruction at `from` throws.
fn landing(from: Old, before: State<Old>, after: State<New>) -> Option<Path> {
    let (old, new) = before.handler.pad().zip(after.handler.pad())?;
    Some(Path { old, new, inlined: None, came_from: Some(from), is_landing: true })
}

impl<A: Isa> Walker<'_, '_, A> {
    #[inline]
    pub(super) fn same_state(&mut self, old: Old, new: New) -> Result<(), Mismatch> {
        let (before, after) = (self.old_states.current(), self.new_states.current());
        if before.contains(&old) && after.contains(&new) && self.agreed.states == (before.start, after.start) {
            return Ok(());
        }
        self.compare_states(old, new)
    }

    fn compare_states(&mut self, old: Old, new: New) -> Result<(), Mismatch> {
        let (before, after) = (self.old_states.at(old), self.new_states.at(new));
        (before.row == after.row).then_some(()).ok_or(Mismatch::UnwindRow)?;
        handles_alike(before, after).then_some(()).ok_or(Mismatch::Handler)?;
        self.agreed.states = (self.old_states.current().start, self.new_states.current().start);
        landing(old, before, after).map_or(Ok(()), |path| self.land(path))
    }

    /// An unwinder looks a call up by the byte before its return address, and a crash report names that address.
    pub(super) fn same_return(&mut self, old: Old, new: New) -> Result<(), Mismatch> {
        self.same_state(old - 1, new - 1)?;
        let (before, after) = &self.agreed.names;
        if let Some(names) = self.names.filter(|_| !before.contains(&old) || !after.contains(&new)) {
            // A call that ends its function returns past the symbol's end. Its copy may still have the caller's name.
            self.agreed.names = names.agree(old, new).or_else(|| names.agree(old - 1, new)).ok_or(Mismatch::Name)?;
        }
        Ok(())
    }

    fn may_land(&self, path: &Path) -> Result<(), Mismatch> {
        // Some run times take a landing pad for an offset into the code that its LSDA covers.
        self.new_states.is_in_last_fde(path.new).then_some(()).ok_or(Mismatch::Handler)?;
        self.avoids_forwards(path.old)?;
        self.same_marker(path.old, path.new)
    }

    fn land(&mut self, path: Path) -> Result<(), Mismatch> {
        if std::mem::replace(&mut self.agreed.pads, (path.old, path.new)) == (path.old, path.new) {
            return self.new_states.is_in_last_fde(path.new).then_some(()).ok_or(Mismatch::Handler);
        }
        self.may_land(&path)?;
        self.branch(path).map_err(|_| Mismatch::Handler)
    }

    /// Checks the unwind state of an added instruction, before which its sequence has `pushed` some bytes.
    ///
    /// It has no twin. It may have the state of the old instruction before it, of the one after it, or
    /// of an idle one in between, since the original's registers and stack are the same at all of those.
    pub(super) fn added_row(&mut self, path: &Path, at: New, pushed: i64) -> Result<(), Mismatch> {
        let (pair, after) = (self.pair, self.new_states.at(at));
        let row = after.row.map(|row| row.before_push(pushed));
        let nearby = path.inlined.map(|call| call.0).into_iter().chain(path.came_from).chain([path.old]);
        // `flat_map` puts the decoding off until the nearby ones have failed.
        let ahead = std::iter::once(path.old).flat_map(|old| pair.old.idle_run(old).map(|idle| idle.at()));
        let (mut mismatch, mut landings) = (Mismatch::UnwindRow, Vec::<Path>::new());
        for old in nearby.chain(ahead).take(if path.inlined.is_some() { 1 } else { usize::MAX }) {
            let before = self.old_states.at(old);
            if before.row != row {
                continue;
            }
            if mismatch == Mismatch::UnwindRow {
                mismatch = Mismatch::Handler;
            }
            // A trampoline has no pad of its own. No call site covers what follows the call or trap that ends an FDE.
            let is_past_end = || {
                path.inlined.is_none() && !self.old_states.is_in_last_fde(path.old) && pair.old.decode(old).may_stop()
            };
            if path.is_landing && after.handler == Handler::PassThrough
                || after.handler == Handler::Terminate && is_past_end()
            {
                return Ok(());
            }
            if handles_alike(before, after) {
                let Some(landing) = landing(old, before, after) else { return Ok(()) };
                if self.agreed.pads == (landing.old, landing.new) {
                    return self.land(landing);
                }
                match self.may_land(&landing) {
                    Ok(()) if landings.iter().any(|known| known.old == landing.old) => {}
                    Ok(()) => landings.push(landing),
                    Err(cause) => mismatch = cause,
                }
            }
        }
        match landings[..] {
            [] => return Err(mismatch),
            [only] => return self.land(only),
            _ => self.pad_choices.push(landings),
        }
        Ok(())
    }

    /// Decides which of several old landing pads a new one stands for, and returns that pair if it is
    /// yet to be walked. This comes last, when most pads are known. A wrong choice proves nothing
    /// false: its walk fails, and the function is walked again without it.
    pub(super) fn choose_pad(&mut self) -> Option<Path> {
        let pair = self.pair;
        while let Some(mut paths) = self.pad_choices.pop() {
            let any = paths[0];
            paths.retain(|path| !self.failed_choices.contains(&(path.old, path.new)));
            // Pads that only jump may meet further on, so the earliest match counts.
            let known_at = |new: New| paths.iter().find(|&&path| self.walked.contains(&Path { new, ..path }.key()));
            let known = pair.new.idle_run(any.new).find_map(|instruction| known_at(instruction.at()));
            let likeness = |path: &&Path| {
                let both = effective(&pair.old, path.old).zip(effective(&pair.new, path.new));
                both.take(LIKENESS_LIMIT).take_while(|(old, new)| old == new).count()
            };
            let path = *known.or_else(|| paths.iter().rev().max_by_key(likeness)).unwrap_or(&any);
            if self.first_visit(&path) {
                self.last_choice = (!paths.is_empty()).then_some((path.old, path.new));
                return Some(path);
            }
        }
        None
    }
}
