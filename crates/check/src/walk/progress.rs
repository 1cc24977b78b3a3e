//! The walk passes over added code while the original stands still. So that code must not form a loop.

use super::walker::{Path, Walker};
use crate::address::{New, Old};
use crate::code::Instruction;
use crate::fault::Mismatch;
use crate::idioms::{Idioms, IndexTest};
use crate::isa::Operation;
use crate::pair::Pair;

/// A loop of more calls that all do nothing is not recognized, and its copy fails.
const EMPTY_CALLS: usize = 64;

/// Where the output may go from `at` while the original is still before `old`.
fn added_step<A: Idioms>(pair: &Pair<A>, at: New, old: &Instruction<A, Old>) -> [Option<New>; 2] {
    let new = pair.new.decode(at);
    if let Some(next) = new.idle() {
        [Some(next), None]
    } else if let Some(counting) = A::counting(pair, old, &new, true) {
        [Some(counting.next), counting.other_next]
    } else if (old.is_indirect_call() || old.is_indirect_jump() || old.is_indexed()) && *old != new {
        match A::index_comparison(pair, old, &new).map(|found| found.test) {
            Some(IndexTest::Bound { beyond, within }) => [Some(beyond), Some(within)],
            Some(IndexTest::Case { other, .. }) => [Some(other), None],
            None => [A::target_comparison(pair, old, &new, true).map(|found| found.other), None],
        }
    } else {
        [None; 2]
    }
}

/// Whether the original is in an endless loop of padding, jumps, and calls that return at once.
fn spins<A: Idioms>(pair: &Pair<A>, path: &Path) -> bool {
    let (mut at, mut resume, mut calls) = (path.old, path.inlined.map(|call| call.1), Vec::new());
    while calls.len() < EMPTY_CALLS {
        let old = pair.old.skip_idle(at);
        match resume.take() {
            _ if old.idle().is_some() || calls.contains(&old.at()) => return true,
            Some(after) if old.is_plain_return() => at = after,
            None if old.is_direct_call() => {
                calls.push(old.at());
                (at, resume) = (old.target(), Some(old.end()));
            }
            _ => break,
        }
    }
    false
}

/// The search goes through old code too, whose forwarding jumps lead back into the copies.
fn comes_back<A: Idioms>(pair: &Pair<A>, start: New, old: &Instruction<A, Old>) -> bool {
    let (mut reached, mut done, mut at) = (Vec::new(), 0, start);
    loop {
        for next in added_step(pair, at, old).into_iter().flatten() {
            if next == start {
                return true;
            }
            reached.extend((!reached.contains(&next)).then_some(next));
        }
        let Some(&next) = reached.get(done) else { return false };
        (at, done) = (next, done + 1);
    }
}

impl<A: Idioms> Walker<'_, '_, A> {
    /// Added code at `from` leads to `path`. Every loop has a step backward, so only those are searched from.
    #[inline]
    pub(super) fn makes_progress(&self, from: New, path: &Path, old: &Instruction<A, Old>) -> Result<(), Mismatch> {
        if path.new <= from && comes_back(self.pair, path.new, old) && !spins(self.pair, path) {
            return Err(Mismatch::Loop);
        }
        Ok(())
    }
}
