//! The part of the walk that compares what an unwinder and a personality routine would find.

use super::{Path, Walker, resting, run_from};
use crate::Mismatch;
use crate::frames::State;
use crate::handlers::Handler;
use crate::manifest::is_inside;
use iced_x86::{FlowControl, Instruction, Mnemonic};
use std::ops::Range;

/// Many landing pads begin with the same instruction, so up to this many are compared to tell them apart.
const LIKENESS_LIMIT: usize = 16;

/// What was found to agree last, each as old and new. Most instructions are like the one before.
#[derive(Default)]
pub struct Compared {
    /// Where the two states begin.
    states: (u64, u64),
    names: (Range<u64>, Range<u64>),
    pads: (u64, u64),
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

/// Whether control may never reach the next instruction, though no jump or return says so.
fn may_stop(instruction: &Instruction) -> bool {
    use FlowControl::{Call, Exception, IndirectCall, Interrupt};
    matches!(instruction.flow_control(), Call | IndirectCall | Exception | Interrupt)
        || instruction.mnemonic() == Mnemonic::Hlt
}

/// The instructions that do something, in the order in which they run if no branch is taken.
fn effective<'f>(file: &'f crate::Code, start: u64) -> impl Iterator<Item = Instruction> + 'f {
    std::iter::successors(Some(resting(file, start)), |last| Some(resting(file, last.next_ip())))
}

/// Where the original and the copy go on if the old instruction at `from` throws.
fn landing(from: u64, before: State, after: State) -> Option<Path> {
    let (Handler::Land { pad: old, .. }, Handler::Land { pad: new, .. }) = (before.handler, after.handler) else {
        return None;
    };
    Some(Path { old, new, inlined: None, came_from: Some(from), is_landing: true })
}

impl Walker<'_, '_> {
    #[inline]
    pub(super) fn same_state(&mut self, old: u64, new: u64) -> Result<(), Mismatch> {
        let (before, after) = (self.old_states.current(), self.new_states.current());
        if before.contains(&old) && after.contains(&new) && self.compared.states == (before.start, after.start) {
            return Ok(());
        }
        self.compare_states(old, new)
    }

    fn compare_states(&mut self, old: u64, new: u64) -> Result<(), Mismatch> {
        let (before, after) = (self.old_states.at(old), self.new_states.at(new));
        (before.row == after.row).then_some(()).ok_or(Mismatch::UnwindRow)?;
        handles_alike(before, after).then_some(()).ok_or(Mismatch::Handler)?;
        self.compared.states = (self.old_states.current().start, self.new_states.current().start);
        landing(old, before, after).map_or(Ok(()), |path| self.land(path))
    }

    /// An unwinder looks a call up by the byte before its return address, and a crash report names that address.
    pub(super) fn same_return(&mut self, old: u64, new: u64) -> Result<(), Mismatch> {
        self.same_state(old - 1, new - 1)?;
        let (before, after) = &self.compared.names;
        if let Some(names) = self.names.filter(|_| !before.contains(&old) || !after.contains(&new)) {
            self.compared.names = names.agree(old, new).or_else(|| names.agree(old - 1, new)).ok_or(Mismatch::Name)?;
        }
        Ok(())
    }

    fn may_land(&self, path: &Path) -> Result<(), Mismatch> {
        // Some run times take a landing pad for an offset into the code that its table covers.
        self.new_states.is_near(path.new).then_some(()).ok_or(Mismatch::Handler)?;
        (!is_inside(self.forwards, path.old)).then_some(()).ok_or(Mismatch::InsideForward)?;
        self.same_marker(path.old, path.new)
    }

    fn land(&mut self, path: Path) -> Result<(), Mismatch> {
        if std::mem::replace(&mut self.compared.pads, (path.old, path.new)) == (path.old, path.new) {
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
            if mismatch == Mismatch::UnwindRow {
                mismatch = Mismatch::Handler;
            }
            // A trampoline has no pad of its own. No call site covers what follows the call or trap that ends an FDE.
            let is_past_end =
                || path.inlined.is_none() && !self.old_states.is_near(path.old) && may_stop(&pair.old.decode(old));
            if path.is_landing && after.handler == Handler::PassThrough
                || after.handler == Handler::Terminate && is_past_end()
            {
                return Ok(());
            }
            if handles_alike(before, after) {
                let Some(landing) = landing(old, before, after) else { return Ok(()) };
                if self.compared.pads == (landing.old, landing.new) {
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
            _ => self.compared.doubts.push(landings),
        }
        Ok(())
    }

    /// Once all else is walked, the choice between pads is plain. A wrong one would only fail its walk.
    pub(super) fn doubtful_landing(&mut self) -> Option<Path> {
        let pair = self.pair;
        while let Some(paths) = self.compared.doubts.pop() {
            // Pads that only jump may meet further on, so the earliest match counts.
            let known_at = |new: u64| paths.iter().find(|path| self.walked.contains(&(path.old as u32, new as u32, 0)));
            let known = run_from(&pair.new, paths[0].new).find_map(|instruction| known_at(instruction.ip()));
            let likeness = |path: &&Path| {
                let both = effective(&pair.old, path.old).zip(effective(&pair.new, path.new));
                both.take(LIKENESS_LIMIT).take_while(|(old, new)| old == new).count()
            };
            let path = *known.or_else(|| paths.iter().rev().max_by_key(likeness)).unwrap_or(&paths[0]);
            if self.first_visit(&path) {
                return Some(path);
            }
        }
        None
    }
}
