//! Hands the recognizers to the walk.

use super::isa::X86_64;
use super::sequence::{NewInstruction, OldInstruction, Pair};
use super::{counting, goals, promotion, tables};
use crate::dispatch::{Constant, Dispatch};
use crate::goal::{Before, Goal};
use crate::idioms::{Counting, EarlyComparison, Idioms, IndexComparison, TargetComparison};
use crate::isa::Register;

impl Idioms for X86_64 {
    #[inline]
    fn counting(pair: &Pair, old: &OldInstruction, new: &NewInstruction, at_start: bool) -> Option<Counting> {
        if pair.manifest.routines.is_empty() { None } else { counting::recognize(pair, old, new, at_start) }
    }

    fn resembles_counting(old: &OldInstruction) -> bool {
        counting::may_begin_routine_call(old)
    }

    fn target_comparison(
        pair: &Pair,
        old: &OldInstruction,
        new: &NewInstruction,
        may_push: bool,
    ) -> Option<TargetComparison> {
        promotion::target_comparison(pair, old, new, may_push)
    }

    #[inline]
    fn early_comparison(pair: &Pair, old: &OldInstruction, new: &NewInstruction) -> Option<EarlyComparison<Self>> {
        promotion::early_comparison(pair, old, new)
    }

    fn index_comparison(pair: &Pair, old: &OldInstruction, new: &NewInstruction) -> Option<IndexComparison> {
        tables::index_comparison(pair, old, new)
    }

    fn dispatch(pair: &Pair, old: &OldInstruction, new: &NewInstruction) -> Option<Dispatch> {
        tables::dispatch(pair, old, new)
    }

    fn constant_load(new: &NewInstruction) -> Option<(Register, Constant)> {
        tables::constant_load(new)
    }

    fn goal_before(pair: &Pair, new: &NewInstruction, goal: Goal, is_taken: bool, writes: bool) -> Before {
        goals::before(new, goal, is_taken, writes, pair.old.is_fixed())
    }
}
