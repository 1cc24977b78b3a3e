//! Reads the units that hold copied code, and decides which new unit describes each copy.

use crate::code::Code;
use crate::error::{Damage, Result};
use crate::lines::{self, Row};
use crate::patches::{self, Patch};
use crate::read::{Die, Input};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

/// What is known of a unit that holds copied code.
#[derive(Default)]
pub struct Touched<'a> {
    pub lines: lines::old::Table,
    /// The entries of each copied function. There are several if the linker folded functions.
    pub entries: FxHashMap<usize, Vec<Die<'a>>>,
    /// The functions whose copies its new unit describes.
    pub described: Vec<usize>,
    pub patches: Vec<Patch>,
    /// The inlined calls and labels that still begin inside a forwarding jump.
    pub traps: usize,
    /// Why some of it could not be read.
    pub damage: Option<Damage>,
}

pub struct Plan<'a> {
    pub input: &'a Input<'a>,
    pub code: &'a Code<'a>,
    /// By unit.
    pub units: Vec<Option<Box<Touched<'a>>>>,
    /// For each function its home: the first unit that holds it.
    homes: Vec<Option<usize>>,
}

impl<'a> Plan<'a> {
    pub fn new(input: &'a Input<'a>, code: &'a Code<'a>) -> Self {
        let units = (0..input.len()).into_par_iter().with_max_len(1).map(|index| {
            let mut touched = Touched::default();
            touched.damage = touched.read(input, code, index).err();
            (touched.damage.is_some() || !touched.described.is_empty()).then(|| Box::new(touched))
        });
        let mut plan = Self { input, code, units: units.collect(), homes: vec![None; code.functions.len()] };
        plan.describe_once();
        plan.adopt_callers();
        plan
    }

    /// Every unit that defines an inline function may claim the one instance that the linker kept.
    fn describe_once(&mut self) {
        let mut seen = FxHashSet::default();
        let name = |&die: &Die<'a>| self.input.linkage_name(die).or_else(|| self.input.text(die, gimli::DW_AT_name));
        for (index, unit) in self.units.iter_mut().enumerate() {
            let Some(Touched { described, entries, .. }) = unit.as_deref_mut() else { continue };
            described.retain(|&function| {
                let is_first = *self.homes[function].get_or_insert(index) == index;
                let dies = entries.entry(function).or_default();
                dies.retain(|die| seen.insert((function, name(die))));
                (is_first || !dies.is_empty()) && self.code.functions[function].has_copy()
            });
        }
    }

    /// A function without debug information may have inlined a callee that has some. The callee's unit then
    /// describes it.
    fn adopt_callers(&mut self) {
        for (index, function) in
            self.code.functions.iter().enumerate().filter(|(index, _)| self.homes[*index].is_none())
        {
            let home = function.runs.iter().find_map(|run| self.homes[self.code.inlining(run)?.1]);
            if let Some(unit) = home.and_then(|home| self.units[home].as_mut()) {
                unit.described.push(index);
            }
        }
    }

    pub fn home_of(&self, function: usize) -> Option<usize> {
        self.homes[function]
    }

    pub fn rows(&self, unit: usize, function: usize) -> &[Row] {
        self.units[unit].as_ref().and_then(|unit| unit.lines.rows.get(&function)).map_or(&[], |rows| rows)
    }

    pub fn entries(&self, unit: usize, function: usize) -> &[Die<'a>] {
        self.units[unit].as_ref().and_then(|unit| unit.entries.get(&function)).map_or(&[], |dies| dies)
    }
}

impl<'a> Touched<'a> {
    /// Whatever was read before an error can be used.
    fn read(&mut self, input: &'a Input<'a>, code: &Code, index: usize) -> Result<()> {
        let copied = input.copied_in(index, code)?;
        if copied.is_empty() {
            return Ok(());
        }
        let unit = input.unit(index)?;
        let source = unit.source();
        let read_function = |&offset: &usize| {
            let die = Die { source, offset };
            let spans = source.spans(&die.read()?)?;
            let Some(function) = spans.first().and_then(|first| code.function_at(first.start)) else { return Ok(None) };
            let mut patches = Vec::new();
            let traps =
                patches::leave_jumps(input, die, &code.functions[function], code.arch.jump_bytes, &mut patches)?;
            Ok(Some((function, die, patches, traps)))
        };
        let read_functions = || Ok(source.outline()?.functions.par_iter().map(read_function).collect());
        let (lines, functions): (_, Result<Vec<Result<_>>>) =
            rayon::join(|| lines::old::read(&unit.main, code), read_functions);
        (self.lines, self.described) = (lines?, copied);
        for read in functions? {
            if let Some((function, die, patches, traps)) = read? {
                self.entries.entry(function).or_default().push(die);
                self.patches.extend(patches);
                self.traps += traps;
            }
        }
        Ok(())
    }
}
