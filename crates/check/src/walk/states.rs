//! The part of the walk that compares what an unwinder and a personality routine would find.

use super::{Path, Walker, resting, run_from};
use crate::Mismatch;
use crate::frames::State;
use crate::handlers::Handler;
use crate::manifest::is_inside;
use iced_x86::FlowControl;

#[derive(Default)]
pub struct Pads {
    /// The old and the new pad that were paired last.
    last: (u64, u64),
    /// For added instructions between old ones with different pads: the paths of which one must hold.
    doubts: Vec<Vec<Path>>,
}

/// Whether an exception fares alike in both, wherever it lands.
fn handles_alike(before: State, after: State) -> bool {
    // All parts of a copy have one personality routine, which lets exceptions pass where there was none.
    (before.personality == after.personality || before.personality == 0)
        && match (before.handler, after.handler) {
            (Handler::Land { action, .. }, Handler::Land { action: copied, .. }) => action == copied,
            (before, after) => before == after,
        }
}

/// Where the original and the copy go on if the old instruction at `from` throws.
fn landing(from: u64, before: State, after: State) -> Option<Path> {
    let (Handler::Land { pad: old, .. }, Handler::Land { pad: new, .. }) = (before.handler, after.handler) else {
        return None;
    };
    Some(Path { old, new, inlined: None, came_from: Some(from), is_landing: true })
}

impl Walker<'_, '_> {
    pub(super) fn same_state(&mut self, old: u64, new: u64) -> Result<(), Mismatch> {
        let (before, after) = (self.old_states.at(old), self.new_states.at(new));
        (before.row == after.row).then_some(()).ok_or(Mismatch::UnwindRow)?;
        handles_alike(before, after).then_some(()).ok_or(Mismatch::Handler)?;
        landing(old, before, after).map_or(Ok(()), |path| self.land(path))
    }

    /// An unwinder looks a call up by the byte before its return address, and a crash report names that address.
    pub(super) fn same_return(&mut self, old: u64, new: u64) -> Result<(), Mismatch> {
        self.same_state(old - 1, new - 1)?;
        let is_named = self.names.is_none_or(|names| names.agree(old, new) || names.agree(old - 1, new));
        is_named.then_some(()).ok_or(Mismatch::Name)
    }

    fn may_land(&self, path: &Path) -> Result<(), Mismatch> {
        // Some run times take a landing pad for an offset into the code that its table covers.
        self.new_states.is_near(path.new).then_some(()).ok_or(Mismatch::Handler)?;
        (!is_inside(self.forwards, path.old)).then_some(()).ok_or(Mismatch::InsideForward)?;
        self.same_marker(path.old, path.new)
    }

    fn land(&mut self, path: Path) -> Result<(), Mismatch> {
        if std::mem::replace(&mut self.pads.last, (path.old, path.new)) == (path.old, path.new) {
            return self.new_states.is_near(path.new).then_some(()).ok_or(Mismatch::Handler);
        }
        self.may_land(&path)?;
        self.branch(path).map_err(|_| Mismatch::Handler)
    }

    /// An added instruction changes no state, so it may have that of any old one that does not either.
    pub(super) fn added_row(&mut self, path: &Path, at: u64, pushed: i64) -> Result<(), Mismatch> {
        let (pair, after) = (self.pair, self.new_states.at(at));
        let row = after.row.map(|row| row.before_push(pushed));
        let nearby = path.inlined.map(|call| call.0).into_iter().chain(path.came_from).chain([path.old]);
        let candidates = nearby.chain(
            std::iter::once(path.old).flat_map(|old| run_from(&pair.old, old).map(|instruction| instruction.ip())),
        );
        let (mut mismatch, mut landings) = (Mismatch::UnwindRow, Vec::<Path>::new());
        for old in candidates.take(if path.inlined.is_some() { 1 } else { usize::MAX }) {
            let before = self.old_states.at(old);
            if before.row != row {
                continue;
            }
            mismatch = Mismatch::Handler;
            // A trampoline has no pad of its own. No call site covers what follows the last call of an FDE.
            let ends_with_call = || {
                let is_call =
                    matches!(pair.old.decode(old).flow_control(), FlowControl::Call | FlowControl::IndirectCall);
                is_call && path.inlined.is_none() && !self.old_states.is_near(path.old)
            };
            if path.is_landing && after.handler == Handler::PassThrough
                || after.handler == Handler::Terminate && ends_with_call()
            {
                return Ok(());
            }
            if handles_alike(before, after) {
                let Some(landing) = landing(old, before, after) else { return Ok(()) };
                if self.pads.last == (landing.old, landing.new) {
                    return self.land(landing);
                }
                if landings.iter().all(|known| known.old != landing.old) && self.may_land(&landing).is_ok() {
                    landings.push(landing);
                }
            }
        }
        match landings[..] {
            [] => return Err(mismatch),
            [only] => return self.land(only),
            _ => self.pads.doubts.push(landings),
        }
        Ok(())
    }

    /// Once all else is walked, the choice between pads is plain. A wrong one would only fail its walk.
    pub(super) fn doubtful_landing(&mut self) -> Option<Path> {
        let pair = self.pair;
        while let Some(paths) = self.pads.doubts.pop() {
            let is_known = |path: &&Path| {
                let mut run = run_from(&pair.new, path.new).map(|it| it.ip());
                run.any(|new| self.walked.contains(&(path.old as u32, new as u32, 0)))
            };
            let begins_alike = |path: &&Path| resting(&pair.old, path.old) == resting(&pair.new, path.new);
            let path = *paths.iter().find(is_known).or_else(|| paths.iter().find(begins_alike)).unwrap_or(&paths[0]);
            if self.first_visit(&path) {
                return Some(path);
            }
        }
        None
    }
}
