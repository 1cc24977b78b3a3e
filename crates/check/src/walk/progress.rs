//! The walk passes over added code while the original stands still. So that code must not form a loop.

use super::{Path, Walker, idle, resting};
use crate::added::{counting, index_comparison, outcomes, target_comparison};
use crate::{Mismatch, Pair};
use iced_x86::{Code, ConditionCode, Instruction};

/// A loop of more calls that all do nothing is not recognized, and its copy fails.
const EMPTY_CALLS: usize = 64;

/// Where the output may go from `at` while the original is still before `old`.
fn added_step(pair: &Pair, at: u64, old: &Instruction) -> [Option<u64>; 2] {
    let new = pair.new.decode(at);
    if let Some(next) = idle(&new) {
        [Some(next), None]
    } else if let Some(counting) = counting(pair, &new, old, true) {
        [Some(counting.next), counting.other_next]
    } else if old.is_call_near_indirect() || old.is_jmp_near_indirect() || old.memory_index().is_gpr64() {
        let bounded = || outcomes(&pair.new, &new, ConditionCode::ae).map(|(a, b)| [Some(a), Some(b)]);
        let missed = || outcomes(&pair.new, &new, ConditionCode::e).map(|(_, other)| [Some(other), None]);
        let other_target = || target_comparison(pair, &new, old, true).map(|found| [Some(found.other), None]);
        let is_added = *old != new;
        let other_case = index_comparison(&new, old).and_then(|_| bounded().or_else(missed));
        other_case.or_else(other_target).filter(|_| is_added).unwrap_or_default()
    } else {
        [None; 2]
    }
}

/// Whether the original is in an endless loop of padding, jumps, and calls that return at once.
fn spins(pair: &Pair, path: &Path) -> bool {
    let (mut at, mut resume, mut calls) = (path.old, path.inlined.map(|call| call.1), Vec::new());
    while calls.len() < EMPTY_CALLS {
        let old = resting(&pair.old, at);
        match resume.take() {
            _ if idle(&old).is_some() || calls.contains(&old.ip()) => return true,
            Some(after) if old.code() == Code::Retnq => at = after,
            None if old.is_call_near() => {
                calls.push(old.ip());
                (at, resume) = (old.near_branch_target(), Some(old.next_ip()));
            }
            _ => break,
        }
    }
    false
}

impl Walker<'_, '_> {
    /// Added code at `from` leads to `path`. Every loop has a step backward, so only those are searched from.
    #[inline]
    pub(super) fn makes_progress(&self, from: u64, path: &Path, old: &Instruction) -> Result<(), Mismatch> {
        if path.new <= from && self.comes_back(path.new, old) && !spins(self.pair, path) {
            return Err(Mismatch::Loop);
        }
        Ok(())
    }

    /// The search goes through old code too, whose forwarding jumps lead back into the copies.
    fn comes_back(&self, start: u64, old: &Instruction) -> bool {
        let (mut reached, mut done, mut at) = (Vec::new(), 0, start);
        loop {
            for next in added_step(self.pair, at, old).into_iter().flatten() {
                if next == start {
                    return true;
                }
                reached.extend((!reached.contains(&next)).then_some(next));
            }
            let Some(&next) = reached.get(done) else { return false };
            (at, done) = (next, done + 1);
        }
    }
}
