//! The part of the walk that crosses a jump table.

use super::{Path, Walker, idle, resting};
use crate::added::{index_comparison, outcomes};
use crate::dispatch::{Dispatch, Held};
use crate::liveness::{STATUS_FLAGS, location};
use crate::manifest::{Claim, Function, is_inside};
use crate::{Mismatch, premises};
use iced_x86::{ConditionCode, Instruction, Register};
use rustc_hash::FxHashMap;

/// All that decides where a jump leads and what it changes: both tables, the claim, the registers, and `notrack`.
type Kind = ((u64, u64), Claim, Vec<(Register, Held)>, bool);

#[derive(Default)]
pub struct Tables {
    dispatches: Vec<Dispatch>,
    /// Those whose entries have been followed, each with the number of its list of old targets.
    followed: FxHashMap<Kind, usize>,
}

impl Walker<'_, '_> {
    /// `old` must begin a jump through a table, and `new` its copy or a comparison of its index.
    pub(super) fn table_jump(&mut self, path: &Path, old: &Instruction, new: &Instruction) -> Result<(), Mismatch> {
        let pair = self.pair;
        path.inlined.is_none().then_some(()).ok_or(Mismatch::Instruction)?;
        let Some(number) = index_comparison(new, old) else {
            return self.dispatch(Dispatch::recognize(pair, old, new).ok_or(Mismatch::Instruction)?);
        };
        [new.ip(), new.next_ip()].into_iter().try_for_each(|at| self.added_row(path, at, 0))?;
        self.changes.push((*path, STATUS_FLAGS));
        if let Some((beyond, within)) = outcomes(&pair.new, new, ConditionCode::ae) {
            let claim = pair.manifest.dispatches.get(&resting(&pair.new, within).ip());
            claim.filter(|claim| claim.entries == number).ok_or(Mismatch::TablePremise)?;
            return [beyond, within].map(|new| Path { new, ..*path }).into_iter().try_for_each(|path| {
                self.makes_progress(new.ip(), &path, old)?;
                self.branch(path)
            });
        }
        // The usual case is taken out before the table, whose own jump tells what the case stands for.
        let (equal, other) = outcomes(&pair.new, new, ConditionCode::e).ok_or(Mismatch::Instruction)?;
        let mut load = resting(&pair.new, other);
        if let Some((_, within)) = index_comparison(&load, old).and(outcomes(&pair.new, &load, ConditionCode::ae)) {
            load = resting(&pair.new, within);
        }
        let dispatch =
            Dispatch::recognize(pair, old, &load).filter(|found| found.is_bare && number < found.claim.entries);
        let dispatch = dispatch.ok_or(Mismatch::Successor)?;
        let (case, _) = dispatch.entry(pair, number).ok_or(Mismatch::Successor)?;
        self.arrive(&dispatch, number, (case, equal), |_| true)?;
        self.makes_progress(new.ip(), &Path { new: other, ..*path }, old)?;
        self.branch(Path { new: other, ..*path })
    }

    fn dispatch(&mut self, dispatch: Dispatch) -> Result<(), Mismatch> {
        dispatch.steps.iter().try_for_each(|&(old, new)| self.same_state(old, new))?;
        let at = |old| Path { old, new: dispatch.load.ip(), ..Path::default() };
        self.changes.extend(dispatch.changed_flags.map(|(from, flags)| (at(from), flags)));
        let kind = (dispatch.tables, dispatch.claim, dispatch.changes.clone(), dispatch.is_tracked);
        let next_list = self.targets.lists.len();
        let list = *self.tables.followed.entry(kind).or_insert(next_list);
        self.targets.jumps.insert(dispatch.jumps().0, list);
        if list == next_list {
            self.targets.lists.push(Vec::new());
            let mut previous = None;
            for number in 0..dispatch.claim.entries {
                let (old, new) = dispatch.entry(self.pair, number).ok_or(Mismatch::Successor)?;
                let depends_on_index = dispatch.changes.iter().any(|change| change.1 == Held::Index);
                if previous.replace((old, new)) == Some((old, new)) && !depends_on_index {
                    continue;
                }
                if is_inside(self.forwards, old) {
                    return Err(Mismatch::InsideForward);
                }
                if dispatch.is_tracked {
                    self.same_marker(old, new)?;
                }
                self.targets.lists[list].push(old);
                // An entry that is the old one leaves the old values.
                self.arrive(&dispatch, number, (old, new), |held| old != new || held == Held::Index)?;
            }
        }
        self.tables.dispatches.push(dispatch);
        Ok(())
    }

    /// Goes on at an entry's targets. Each register that differs is put right there, or has to be dead.
    fn arrive(
        &mut self,
        dispatch: &Dispatch,
        number: u64,
        (old, new): (u64, u64),
        differs: impl Fn(Held) -> bool,
    ) -> Result<(), Mismatch> {
        let pair = self.pair;
        let mut path = Path { old, new, inlined: None, came_from: Some(dispatch.jumps().0), is_landing: false };
        let mut changed =
            dispatch.changes.iter().filter(|change| differs(change.1)).fold(0, |all, change| all | location(change.0));
        while changed != 0 && pair.is_new_code(path.new) {
            let repair = resting(&pair.new, path.new);
            let repaired = dispatch.repaired_by(&repair, number, old).map_or(0, location) & changed;
            if repaired == 0 || repair == resting(&pair.old, old) {
                break;
            }
            while path.new != repair.next_ip() {
                self.added_row(&path, path.new, 0)?;
                path.new = idle(&pair.new.decode(path.new)).unwrap_or(repair.next_ip());
            }
            changed &= !repaired;
        }
        self.changes.push((path, changed));
        self.branch(path)
    }

    /// The addresses of an old and a new load whose base, anchor or index is not proven to be as claimed.
    pub(super) fn unproven_dispatch(&mut self, function: &Function) -> Option<(u64, u64)> {
        let dispatches = Some(&self.tables.dispatches).filter(|dispatches| !dispatches.is_empty())?;
        premises::find_unproven(self.pair, &mut self.new_states, &function.entrances, dispatches)
            .map(|found| found.steps[0])
    }
}
