//! The part of the walk that crosses a jump table.

use super::walker::{Path, Walker};
use crate::address::{New, Old};
use crate::code::Instruction;
use crate::dispatch::{Dispatch, Held};
use crate::fault::Mismatch;
use crate::idioms::{Idioms, IndexComparison, IndexTest};

impl<A: Idioms> Walker<'_, '_, A> {
    /// `old` must begin a jump through a table, and `new` its copy or a comparison of its index.
    pub(super) fn table_jump(
        &mut self,
        path: &Path,
        old: &Instruction<A, Old>,
        new: &Instruction<A, New>,
    ) -> Result<(), Mismatch> {
        let pair = self.pair;
        path.inlined.is_none().then_some(()).ok_or(Mismatch::Instruction)?;
        let Some(IndexComparison { number, steps, test }) = A::index_comparison(pair, old, new) else {
            return self.dispatch(A::dispatch(pair, old, new).ok_or(Mismatch::Instruction)?);
        };
        steps.into_iter().try_for_each(|at| self.added_row(path, at, 0))?;
        self.changes.push((*path, A::FLAGS));
        let go_on = |walker: &mut Self, to: New| {
            let path = Path { new: to, ..*path };
            walker.makes_progress(new.at(), &path, old)?;
            walker.branch(path)
        };
        match test {
            IndexTest::Bound { beyond, within } => {
                let claim = pair.manifest.dispatches.get(&pair.new.skip_idle(within).at());
                claim.filter(|claim| claim.entries == number).ok_or(Mismatch::TablePremise)?;
                go_on(self, beyond)?;
                go_on(self, within)
            }
            IndexTest::Case { equal, other } => {
                // The table's own jump, further on, tells what the case stands for.
                let mut load = pair.new.skip_idle(other);
                if let Some(IndexTest::Bound { within, .. }) = A::index_comparison(pair, old, &load).map(|it| it.test) {
                    load = pair.new.skip_idle(within);
                }
                let dispatch =
                    A::dispatch(pair, old, &load).filter(|found| found.is_bare && number < found.claim.entries);
                let dispatch = dispatch.ok_or(Mismatch::Successor)?;
                let (case, _) = dispatch.entry(pair, number).ok_or(Mismatch::Successor)?;
                self.arrive(&dispatch, number, (case, equal), |_| true)?;
                go_on(self, other)
            }
        }
    }

    fn dispatch(&mut self, dispatch: Dispatch) -> Result<(), Mismatch> {
        dispatch.steps.iter().try_for_each(|&(old, new)| self.same_state(old, new))?;
        let at = |old| Path { old, new: dispatch.loads().1, ..Path::default() };
        self.changes.extend(dispatch.changed_flags.map(|(from, flags)| (at(from), flags)));
        let kind = (dispatch.tables, dispatch.claim, dispatch.changes.clone(), dispatch.is_tracked);
        let next_list = self.targets.lists.len();
        let list = *self.followed.entry(kind).or_insert(next_list);
        self.targets.jumps.insert(dispatch.jumps().0, list);
        if list == next_list {
            let targets = self.follow_entries(&dispatch)?;
            self.targets.lists.push(targets);
        }
        self.dispatches.push(dispatch);
        Ok(())
    }

    /// Queues a path for each entry of the table. Returns the old targets.
    fn follow_entries(&mut self, dispatch: &Dispatch) -> Result<Vec<Old>, Mismatch> {
        let depends_on_index = dispatch.changes.iter().any(|change| change.1 == Held::Index);
        let (mut targets, mut previous) = (Vec::new(), None);
        for index in 0..dispatch.claim.entries {
            let (old, new) = dispatch.entry(self.pair, index).ok_or(Mismatch::Successor)?;
            if previous.replace((old, new)) == Some((old, new)) && !depends_on_index {
                continue;
            }
            self.avoids_forwards(old)?;
            if dispatch.is_tracked {
                self.same_marker(old, new)?;
            }
            targets.push(old);
            // An entry that still leads to old code leaves the old target and distance in the registers.
            self.arrive(dispatch, index, (old, new), |held| old.in_output() != new || held == Held::Index)?;
        }
        Ok(targets)
    }

    /// Goes on at an entry's targets. Each register that differs is put right there, or has to be dead.
    fn arrive(
        &mut self,
        dispatch: &Dispatch,
        index: u64,
        (old, new): (Old, New),
        differs: impl Fn(Held) -> bool,
    ) -> Result<(), Mismatch> {
        let pair = self.pair;
        let mut path = Path { old, new, inlined: None, came_from: Some(dispatch.jumps().0), is_landing: false };
        let mut changed =
            dispatch.changes.iter().filter(|change| differs(change.1)).fold(0, |all, change| all | change.0.location());
        while changed != 0 && pair.is_new_code(path.new) {
            let repair = pair.new.skip_idle(path.new);
            let load =
                A::constant_load(&repair).filter(|&(to, value)| dispatch.old_value(to, index, old) == Some(value));
            let repaired = load.map_or(0, |(register, _)| register.location()) & changed;
            if repaired == 0 || repair == pair.old.skip_idle(old) {
                break;
            }
            while path.new != repair.end() {
                self.added_row(&path, path.new, 0)?;
                path.new = pair.new.decode(path.new).idle().unwrap_or(repair.end());
            }
            changed &= !repaired;
        }
        self.changes.push((path, changed));
        self.branch(path)
    }
}
