//! Reads an output's copies back: their instructions, and the old ones that these stand for.

use super::{Functions, Hot};
use crate::Address;
use crate::elf::Elf;
use crate::origins::{Kind, Origin, Origins, Run};
use crate::survey::regions::RegionId;
use crate::survey::{Survey, within};
use crate::x86_64::lender::MOST_CROSSED;
use crate::x86_64::steps::{Action, Step, steps};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;

/// What an output says of itself.
pub struct Output<'o> {
    pub elf: Elf<'o>,
    origins: &'o Origins,
    /// For each function that has a copy, by address. The first is the main one, and begins with the entry.
    pub fragments: BTreeMap<RegionId, Vec<Range<Address>>>,
    /// The old entry for each new one.
    entries: FxHashMap<Address, Address>,
}

impl<'o> Output<'o> {
    /// `None` if the origins do not fit the two files.
    pub fn new(survey: &Survey, elf: Elf<'o>, origins: &'o Origins) -> Option<Self> {
        let mut output = Self { elf, origins, fragments: BTreeMap::new(), entries: FxHashMap::default() };
        for fragment in origins.fragments.iter().filter(|fragment| !fragment.is_empty()) {
            // An added jump names where it leads, which may be the start of the next function.
            let run = output.runs(fragment).iter().min_by_key(|run| run.origin.kind == Kind::Added)?;
            let owner = survey.function_at(run.origin.inlined_at.unwrap_or(run.origin.old));
            output.elf.bytes_at(fragment.start).get(..fragment.len())?;
            output.fragments.entry(owner?).or_default().push(fragment.clone());
        }
        let entry =
            |(&id, fragments): (&RegionId, &Vec<Range<Address>>)| (fragments[0].start, survey.regions.range(id).start);
        output.entries = output.fragments.iter().map(entry).collect();
        Some(output)
    }

    pub fn code(&self) -> Range<Address> {
        let fragments = &self.origins.fragments;
        fragments.first().zip(fragments.last()).map_or(0..0, |(first, last)| first.start..last.end)
    }

    fn runs(&self, fragment: &Range<Address>) -> &'o [Run] {
        within(&self.origins.runs, fragment.clone(), |run| run.new.start)
    }

    /// The old address that a target of a call or a jump stands for.
    pub fn old_target(&self, new: Address) -> Address {
        let inside = || self.origins.run_at(new).map(|run| run.origin.inlined_at.unwrap_or(run.old_address(new)));
        self.entries.get(&new).copied().or_else(inside).unwrap_or(new)
    }
}

/// An instruction of new code.
pub struct Line {
    pub step: Step,
    /// With the address of the very instruction, where that was copied.
    pub origin: Origin,
    pub starts_run: bool,
}

/// What a copy does in the place of one old call or jump.
#[derive(Default)]
pub struct Replacement {
    /// The old addresses that it calls directly.
    pub called: Vec<Address>,
    /// The addresses that its guards hold. A guard is a comparison and a branch that the input lacks.
    pub compared: Vec<Address>,
    is_guarded: bool,
}

pub struct Copy<'c, 'a> {
    pub hot: &'c Hot<'a>,
    pub fragments: &'c [Range<Address>],
    /// By address.
    pub lines: Vec<Line>,
    pub replacements: FxHashMap<Address, Replacement>,
}

impl<'c, 'a> Copy<'c, 'a> {
    pub fn read(functions: &'c Functions<'c, 'a>, output: &'c Output, id: RegionId) -> Option<Self> {
        let (hot, fragments) = (functions.by_id(id)?, &output.fragments[&id][..]);
        let mut copy = Self { hot, fragments, lines: Vec::new(), replacements: FxHashMap::default() };
        for run in fragments.iter().flat_map(|fragment| output.runs(fragment)) {
            let bytes = output.elf.bytes_at(run.new.start).get(..run.new.len())?;
            copy.lines.extend(steps(bytes, run.new.start).map(|step| Line {
                origin: Origin { old: run.old_address(step.range.start), ..run.origin },
                starts_run: step.range.start == run.new.start,
                step,
            }));
        }
        for index in 0..copy.lines.len() {
            let (guard, Line { step, origin, .. }) = (copy.guard(index), &copy.lines[index]);
            if let Action::Call(Some(callee)) = step.action {
                copy.replacements.entry(origin.old).or_default().called.push(output.old_target(callee));
            } else if let Some(held) = guard {
                let replacement = copy.replacements.entry(origin.old).or_default();
                replacement.compared.extend(held.into_iter().map(|address| output.old_target(address)));
                replacement.is_guarded = true;
            }
        }
        Some(copy)
    }

    pub fn line_at(&self, new: Address) -> Option<usize> {
        self.lines.binary_search_by_key(&new, |line| line.step.range.start).ok()
    }

    /// If the line at `index` is a guard's branch, the addresses that the comparison before it holds.
    pub fn guard(&self, index: usize) -> Option<Vec<Address>> {
        let branch = &self.lines[index];
        if !matches!(branch.step.action, Action::Branch(..)) || branch.origin.kind != Kind::Replaced {
            return None;
        }
        let held = |line: &Line| match line.step.action {
            Action::Plain(held) if line.origin == branch.origin => Some(held),
            _ => None,
        };
        // Instructions that set the call's arguments up may lie between the two.
        let is_crossed = |line: &&Line| matches!(line.step.action, Action::Plain(_)) && line.origin != branch.origin;
        let before = self.lines[..index].iter().rev();
        let crossed = before.clone().take(MOST_CROSSED).take_while(is_crossed).count();
        let mut comparison = before.skip(crossed).map_while(held).peekable();
        comparison.peek()?;
        Some(comparison.flatten().flatten().collect())
    }

    pub fn is_guarded(&self, old: Address) -> bool {
        self.replacements.get(&old).is_some_and(|replacement| replacement.is_guarded)
    }
}
