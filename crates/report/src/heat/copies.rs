//! Reads an output's copies back: their instructions, and the old ones that these stand for.

use super::functions::Functions;
use super::steps::{Action, Step, steps};
use hotcold_binary::Binary;
use hotcold_binary::analysis::RegionId;
use hotcold_binary::elf::Elf;
use hotcold_counts::CountedFunction;
use hotcold_ids::{AddressRange, InputAddr, Output, OutputAddr, within};
use hotcold_isa::MOST_CROSSED;
use hotcold_profile::origins::{Origin, OriginKind, Origins, Run};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;

/// What an output says of itself.
pub struct OutputFile<'o> {
    elf: Elf<'o>,
    origins: &'o Origins,
    /// For each function that has a copy, by address. The first is the main one, and begins with the entry.
    pub fragments: BTreeMap<RegionId, Vec<Range<OutputAddr>>>,
    /// The old entry for each new one.
    entries: FxHashMap<OutputAddr, InputAddr>,
}

impl<'o> OutputFile<'o> {
    /// `None` if the origins do not fit the two files.
    pub fn new(binary: &Binary, elf: Elf<'o>, origins: &'o Origins) -> Option<Self> {
        let mut output = Self { elf, origins, fragments: BTreeMap::new(), entries: FxHashMap::default() };
        for fragment in origins.fragments.iter().filter(|fragment| !fragment.is_empty()) {
            // An added jump names where it leads, which may be the start of the next function.
            let run = output.runs(fragment).iter().min_by_key(|run| run.origin.kind == OriginKind::Added)?;
            let owner = binary.function_at(run.origin.inlined_at.unwrap_or(run.origin.old));
            output.bytes_at(fragment.start).get(..fragment.size())?;
            output.fragments.entry(owner?).or_default().push(fragment.clone());
        }
        let entry = |(&id, fragments): (&RegionId, &Vec<Range<OutputAddr>>)| {
            (fragments[0].start, binary.regions.range(id).start)
        };
        output.entries = output.fragments.iter().map(entry).collect();
        Some(output)
    }

    /// The bytes from an address on. [`Elf`] takes every file that it reads for an input.
    pub fn bytes_at(&self, at: OutputAddr) -> &'o [u8] {
        self.elf.bytes_at(InputAddr::new(at.get()))
    }

    pub fn code(&self) -> Range<OutputAddr> {
        let fragments = &self.origins.fragments;
        fragments.first().zip(fragments.last()).map_or_else(Range::default, |(first, last)| first.start..last.end)
    }

    fn runs(&self, fragment: &Range<OutputAddr>) -> &'o [Run] {
        within(&self.origins.runs, fragment.clone(), |run| run.new.start)
    }

    /// The old address that a target of a call or a jump stands for.
    pub fn old_target(&self, new: OutputAddr) -> InputAddr {
        let inside = || self.origins.run_at(new).map(|run| run.origin.inlined_at.unwrap_or(run.old_address(new)));
        self.entries.get(&new).copied().or_else(inside).unwrap_or(new.in_input())
    }
}

/// An instruction of new code.
pub struct Line {
    pub step: Step<Output>,
    /// With the address of the very instruction, where that was copied.
    pub origin: Origin,
    pub starts_run: bool,
}

/// What a copy does in the place of one old call or jump.
#[derive(Default)]
pub struct Replacement {
    /// The old addresses that it calls directly.
    pub called: Vec<InputAddr>,
    /// The addresses that its guards hold. A guard is a comparison and a branch that the input lacks.
    pub compared: Vec<InputAddr>,
    is_guarded: bool,
}

pub struct Copy<'c, 'a> {
    pub hot: &'c CountedFunction<'a>,
    pub fragments: &'c [Range<OutputAddr>],
    /// By address.
    pub lines: Vec<Line>,
    pub replacements: FxHashMap<InputAddr, Replacement>,
}

impl<'c, 'a> Copy<'c, 'a> {
    pub fn read(functions: &'c Functions<'c, 'a>, output: &'c OutputFile, id: RegionId) -> Option<Self> {
        let (hot, fragments) = (functions.by_id(id)?, &output.fragments[&id][..]);
        let mut copy = Self { hot, fragments, lines: Vec::new(), replacements: FxHashMap::default() };
        for run in fragments.iter().flat_map(|fragment| output.runs(fragment)) {
            let bytes = output.bytes_at(run.new.start).get(..run.new.size())?;
            copy.lines.extend(steps(functions.binary.arch(), bytes, run.new.start).map(|step| Line {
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

    pub fn line_at(&self, new: OutputAddr) -> Option<usize> {
        self.lines.binary_search_by_key(&new, |line| line.step.range.start).ok()
    }

    /// If the line at `index` is a guard's branch, the addresses that the comparison before it holds.
    pub fn guard(&self, index: usize) -> Option<Vec<OutputAddr>> {
        let branch = &self.lines[index];
        if !matches!(branch.step.action, Action::Branch(..)) || branch.origin.kind != OriginKind::Replaced {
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

    pub fn is_guarded(&self, old: InputAddr) -> bool {
        self.replacements.get(&old).is_some_and(|replacement| replacement.is_guarded)
    }
}
