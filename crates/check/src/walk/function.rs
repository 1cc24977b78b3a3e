//! The proof of one function: its forwarding jumps, the walk from its entrances, and then the dataflow.

use super::walker::{Path, Walker};
use crate::address::{New, Old};
use crate::dataflow::liveness::IndirectTargets;
use crate::dataflow::premises;
use crate::fault::{Fault, Mismatch};
use crate::idioms::Idioms;
use crate::isa::Operation;
use crate::manifest::Function;
use rustc_hash::FxHashSet;

/// Each failed choice of a landing pad costs a walk of the whole function.
const MOST_FAILED_CHOICES: usize = 32;

fn fault(function: &Function, old: Old, new: New, mismatch: Mismatch) -> Fault {
    Fault::Code { function: function.address.0, old: old.0, new: new.0, mismatch }
}

impl<'p, A: Idioms> Walker<'p, '_, A> {
    /// Returns how many instructions were compared.
    pub fn function(&mut self, function: &'p Function) -> Result<u64, Fault> {
        self.check_forwards(function)?;
        self.walk(function)?;
        if let Some(dispatch) =
            premises::find_unproven(self.pair, &mut self.new_states, &function.entrances, &self.dispatches)
        {
            let (old, new) = dispatch.loads();
            return Err(fault(function, old, new, Mismatch::TablePremise));
        }
        self.prove_changes_dead(function)?;
        Ok(self.instructions)
    }

    fn check_forwards(&self, function: &Function) -> Result<(), Fault> {
        let pair = self.pair;
        let labels = function.labels.iter().filter(|&&at| pair.is_inside(&function.forwards, at));
        let intruders = function.forwards.iter().filter_map(|at| self.old_branches.intruders.get(at));
        if let Some(&at) = labels.chain(intruders).next() {
            return Err(fault(function, at, at.in_output(), Mismatch::InsideForward));
        }
        let leads_to_copy = |at: Old| {
            let jump = pair.new.decode(at.in_output());
            jump.is_forward() && pair.is_new_code(jump.target()) && pair.same_place(at, jump.target())
        };
        function.forwards.iter().find(|&&at| !leads_to_copy(at)).map_or(Ok(()), |at| Err(Fault::Changed(at.0)))
    }

    /// One walk that holds is a whole proof. If none does, the fault is that of the first.
    fn walk(&mut self, function: &'p Function) -> Result<(), Fault> {
        self.failed_choices.clear();
        let Err(fault) = self.walk_once(function) else { return Ok(()) };
        while let Some(choice) = self.last_choice.filter(|_| self.failed_choices.len() < MOST_FAILED_CHOICES) {
            self.failed_choices.push(choice);
            if self.walk_once(function).is_ok() {
                return Ok(());
            }
        }
        Err(fault)
    }

    fn walk_once(&mut self, function: &'p Function) -> Result<(), Fault> {
        self.begin(function);
        while let Some(mut path) = self.pending.pop().or_else(|| self.choose_pad()) {
            self.follow(&mut path, function.hook.is_some())
                .map_err(|mismatch| fault(function, path.old, path.new, mismatch))?;
        }
        Ok(())
    }

    /// Forgets the last walk, and queues the function's entrances.
    fn begin(&mut self, function: &'p Function) {
        self.old_states.clear();
        self.new_states.clear();
        self.pending.clear();
        self.walked = FxHashSet::with_capacity_and_hasher(128, Default::default());
        self.changes.clear();
        self.search.clear();
        (self.agreed, self.pad_choices, self.last_choice, self.dispatches, self.followed) = Default::default();
        let returned_flags = self.old_branches.returned_flags.get(&function.address).copied().unwrap_or(0);
        self.targets = IndirectTargets { lists: vec![function.labels.clone()], returned_flags, ..Default::default() };
        (self.forwards, self.instructions) = (&function.forwards, 0);
        let entrances = function.entrances.iter().chain(&function.hook);
        self.pending.extend(entrances.map(|&(old, new)| Path { old, new, ..Path::default() }));
    }

    fn prove_changes_dead(&mut self, function: &Function) -> Result<(), Fault> {
        for (path, changed) in &self.changes {
            let original = (&self.pair.old, &mut self.old_states, &self.targets);
            if let Some(read) = self.search.find_reader(original, path.old, *changed) {
                let mismatch = if read & A::FLAGS != 0 { Mismatch::Flags } else { Mismatch::Register };
                return Err(fault(function, path.old, path.new, mismatch));
            }
        }
        Ok(())
    }
}
