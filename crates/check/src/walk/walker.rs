//! The state of a walk, and its queue of paths.

use crate::address::{New, Old};
use crate::dataflow::liveness::{IndirectTargets, Search};
use crate::dispatch::{Dispatch, Held};
use crate::fault::Mismatch;
use crate::headers::Names;
use crate::isa::{Isa, Locations, Operation, Register};
use crate::manifest::Claim;
use crate::old_branches::OldBranches;
use crate::pair::Pair;
use crate::unwind::{Cursor, FdeIndex};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

/// A place in the original and a place in the output from which both must do the same.
#[derive(Clone, Copy, Default)]
pub struct Path {
    pub old: Old,
    pub new: New,
    /// Set while `old` is in a callee that the copy has inlined: the call, and where it returns to.
    pub inlined: Option<(Old, Old)>,
    /// An old instruction whose unwind row still holds, such as the branch that led here.
    pub came_from: Option<Old>,
    /// Set from a landing pad up to the first jump, which may be that of a trampoline.
    pub is_landing: bool,
}

impl Path {
    /// What tells it from other paths. The manifest's addresses have 32 bits.
    pub fn key(&self) -> (u32, u32, u32) {
        (self.old.0 as u32, self.new.0 as u32, self.inlined.map_or(0, |call| call.0.0 as u32))
    }
}

/// What was last found to agree. Most instructions are like the one before, and need no second look.
#[derive(Default)]
pub struct Agreed {
    /// Where the two unwind states begin.
    pub states: (Old, New),
    /// Code that has one name for `dladdr`.
    pub names: (Range<Old>, Range<New>),
    pub pads: (Old, New),
}

/// All that decides where a table's jump leads and what it changes: both tables, the claim, the
/// registers, and whether its targets need markers.
pub type DispatchKind = ((Old, New), Claim, Vec<(Register, Held)>, bool);

pub struct Walker<'p, 'a, A: Isa> {
    pub(super) pair: &'p Pair<'p, 'a, A>,
    pub(super) old_states: Cursor<'p, 'a, Old>,
    pub(super) new_states: Cursor<'p, 'a, New>,
    pub(super) old_branches: &'p OldBranches,
    pub(super) names: Option<&'p Names>,
    /// The forwarding jumps of the function that is being walked. The fields below are about it too.
    pub(super) forwards: &'p [Old],
    pub(super) pending: Vec<Path>,
    pub(super) walked: FxHashSet<(u32, u32, u32)>,
    pub(super) agreed: Agreed,
    /// For each added instruction between old ones with different landing pads: the paths of which one must hold.
    pub(super) pad_choices: Vec<Vec<Path>>,
    /// The old and new pad that were last chosen without proof, and the choices whose walks have failed.
    pub(super) last_choice: Option<(Old, New)>,
    pub(super) failed_choices: Vec<(Old, New)>,
    pub(super) dispatches: Vec<Dispatch>,
    /// The tables whose entries have been followed, each with the number of its list in `targets`.
    pub(super) followed: FxHashMap<DispatchKind, usize>,
    pub(super) targets: IndirectTargets,
    /// Where added code leaves which flags and registers changed.
    pub(super) changes: Vec<(Path, Locations)>,
    pub(super) search: Search<A>,
    pub(super) instructions: u64,
}

impl<'p, 'a, A: Isa> Walker<'p, 'a, A> {
    pub fn new(
        pair: &'p Pair<'p, 'a, A>,
        (old_fdes, new_fdes): (&'p FdeIndex<'a, Old>, &'p FdeIndex<'a, New>),
        old_branches: &'p OldBranches,
        names: Option<&'p Names>,
    ) -> Self {
        Self {
            pair,
            old_states: Cursor::new(&pair.old, old_fdes),
            new_states: Cursor::new(&pair.new, new_fdes),
            old_branches,
            names,
            forwards: &[],
            pending: Vec::new(),
            walked: FxHashSet::default(),
            agreed: Agreed::default(),
            pad_choices: Vec::new(),
            last_choice: None,
            failed_choices: Vec::new(),
            dispatches: Vec::new(),
            followed: FxHashMap::default(),
            targets: IndirectTargets::default(),
            changes: Vec::new(),
            search: Search::default(),
            instructions: 0,
        }
    }

    pub(super) fn first_visit(&mut self, path: &Path) -> bool {
        self.walked.insert(path.key())
    }

    /// Queues a path that a transfer of control starts, unless it leaves the copy at a matching place.
    pub(super) fn branch(&mut self, path: Path) -> Result<(), Mismatch> {
        if !self.new_states.is_in_last_fde(path.new) {
            if path.inlined.is_none() && self.pair.same_place(path.old, path.new) {
                return Ok(());
            }
            if !self.pair.is_new_code(path.new) {
                return self.leave_inlined(path);
            }
        }
        if self.first_visit(&path) {
            self.pending.push(path);
        }
        Ok(())
    }

    /// The copy may branch to old code straight from the end of an inlined callee, or past the call of an empty one.
    fn leave_inlined(&mut self, path: Path) -> Result<(), Mismatch> {
        let old = self.pair.old.skip_idle(path.old);
        match path.inlined {
            Some((_, resume)) if old.is_plain_return() => self.branch(Path { old: resume, inlined: None, ..path }),
            None if old.is_direct_call()
                && self.pair.old.skip_idle(old.target()).is_plain_return()
                && self.first_visit(&path) =>
            {
                self.branch(Path { old: old.end(), ..path })
            }
            _ => Err(Mismatch::Successor),
        }
    }

    /// Where an indirect branch lands, the copy must have a marker if the original has one.
    pub(super) fn same_marker(&self, old: Old, new: New) -> Result<(), Mismatch> {
        (!self.pair.old.has_marker_at(old) || self.pair.new.has_marker_at(new)).then_some(()).ok_or(Mismatch::Marker)
    }

    /// The old code may still run, so none of its transfers may lead into a forwarding jump.
    pub(super) fn avoids_forwards(&self, target: Old) -> Result<(), Mismatch> {
        (!self.pair.is_inside(self.forwards, target)).then_some(()).ok_or(Mismatch::InsideForward)
    }
}
