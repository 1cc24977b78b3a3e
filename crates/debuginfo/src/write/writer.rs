//! The state of a new unit, and the requests for entries that it must hold.

use super::buffer::{Buffer, Label};
use super::context::{Context, IMPORT};
use super::files::Files;
use crate::plan::Plan;
use crate::read::{Die, Input, Scope};
use gimli::constants as dw;
use rustc_hash::{FxHashMap, FxHashSet};

pub struct Writer<'w, 'a> {
    pub plan: &'w Plan<'a>,
    pub input: &'a Input<'a>,
    /// The number of the old unit.
    pub home: usize,
    pub out: Buffer,
    pub files: Files<'a>,
    /// The repetition that describes the copy of each function, by its old entry.
    pub copies: FxHashMap<((usize, usize), usize), u32>,
    pub repetitions: u32,
    /// Old entries that are referred to and may not have been repeated yet.
    pub wanted: Vec<(Die<'a>, Label)>,
    pub requested: FxHashSet<Label>,
    pub wanted_for_functions: Vec<Label>,
    /// The names of the old unit's `static` variables, once they are needed.
    pub static_names: Option<FxHashSet<&'a [u8]>>,
    /// For each other unit, its `static` variables that have one of those names.
    pub hidden: FxHashMap<(usize, usize), Vec<Die<'a>>>,
    /// The namespaces and classes that are open, and the unit of their old entries.
    pub scopes: ((usize, usize), Vec<Scope>),
    pub names: Vec<(usize, &'a [u8])>,
}

impl<'w, 'a> Writer<'w, 'a> {
    pub fn new(plan: &'w Plan<'a>, home: usize, version: u16, files: Files<'a>) -> Self {
        Self {
            plan,
            input: plan.input,
            home,
            out: Buffer::new(version),
            files,
            copies: FxHashMap::default(),
            repetitions: 0,
            wanted: Vec::new(),
            requested: FxHashSet::default(),
            wanted_for_functions: Vec::new(),
            static_names: None,
            hidden: FxHashMap::default(),
            scopes: Default::default(),
            names: Vec::new(),
        }
    }

    pub(super) fn next_repetition(&mut self) -> u32 {
        self.repetitions += 1;
        self.repetitions
    }

    /// Names a repetition of an old entry, which is written in the end if it is not there by then.
    pub(super) fn want(&mut self, die: Die<'a>, repetition: u32) -> Label {
        let label = (die.key(), repetition);
        if self.requested.insert(label) {
            self.wanted.push((die, label));
        }
        label
    }

    pub(super) fn want_for_function(&mut self, function: usize, repetition: u32) -> Label {
        let label = (((0, 0), function), repetition);
        if self.requested.insert(label) {
            self.wanted_for_functions.push(label);
        }
        label
    }

    /// The repetition of a variable that is valid in the same code.
    pub(super) fn variable(&mut self, context: &Context<'_, 'a>, target: Die<'a>) -> Label {
        let scopes = target.source.outline().map(|outline| outline.around(target.offset)).unwrap_or_default();
        let function =
            scopes.iter().rfind(|scope| scope.tag == dw::DW_TAG_subprogram).map(|scope| target.at(scope.start).key());
        let own = context.code.filter(|code| Some(code.function.key()) == function).map(|code| code.repetition);
        match own.or_else(|| self.copies.get(&function?).copied()) {
            Some(repetition) => (target.key(), repetition),
            None => self.want(target, IMPORT),
        }
    }

    pub(super) fn note_name(&mut self, function: Die<'a>) {
        self.names.extend(self.input.text(function, dw::DW_AT_name).map(|name| (function.source.id.0, name)));
    }
}
