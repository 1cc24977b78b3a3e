//! Where the profile's work is done in the input, and where the same work is done in the output.

mod carry;

pub use crate::x86_64::tally::Tally;

use super::counts::Counts;
use super::inline::Inlinable;
use super::{Draft, Hot, add, direct_calls};
use crate::Address;
use crate::chunk::{Area, Place, Target};
use crate::elf::Elf;
use crate::error::{Result, SkipReason};
use crate::function::Exit;
use crate::link::{Layout, Program};
use crate::select::name_of;
use crate::summary::{Skipped, Summary};
use crate::survey::{Mention, Survey};
use crate::x86_64::lift::lift;
use crate::x86_64::tally::straight_length;
use hotcold_profile::Profile;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// Functions that could not be lifted have no counts, and are in none of this.
pub struct Heat {
    pub old_code: Range<Address>,
    pub new_code: Range<Address>,
    pub before: Execution,
    /// The counts are carried over, which is a guess where one block has several copies.
    pub after: Execution,
    pub functions: Vec<FunctionHeat>,
}

#[derive(Default)]
pub struct Execution {
    /// In no order, and they may overlap.
    pub stretches: Vec<Stretch>,
    pub tally: Tally,
}

/// Instructions that each ran `count` times.
pub struct Stretch {
    pub range: Range<Address>,
    pub count: u64,
    /// An index of [`Heat::functions`]; none in the procedure linkage table.
    pub function: Option<u32>,
}

pub struct FunctionHeat {
    pub symbol: String,
    pub address: Address,
    pub bytes: u32,
    pub entries: u64,
    pub instructions: u128,
    /// None if the function was left alone.
    pub fragments: Vec<FragmentHeat>,
}

pub struct FragmentHeat {
    pub area: &'static str,
    pub range: Range<Address>,
    pub instructions: u128,
}

/// Follows execution through the bytes of one file.
struct Recorder<'r, 'a> {
    survey: &'r Survey<'a>,
    elf: &'r Elf<'r>,
    execution: Execution,
    /// How often direct calls and jumps in old code, and in new code, go to each old address.
    from_old: FxHashMap<Address, u64>,
    from_new: FxHashMap<Address, u64>,
}

impl<'r, 'a> Recorder<'r, 'a> {
    fn new(survey: &'r Survey<'a>, elf: &'r Elf) -> Self {
        let none = FxHashMap::default;
        Self { survey, elf, execution: Execution::default(), from_old: none(), from_new: none() }
    }

    fn run(&mut self, range: Range<Address>, count: u64, function: Option<u32>) {
        if count > 0 && !range.is_empty() {
            self.execution.tally.add(self.elf.bytes(range.clone()), count);
            self.execution.stretches.push(Stretch { range, count, function });
        }
    }

    /// Runs a stub, or an old entrance, as far as its jump.
    fn pass_through(&mut self, at: Address, count: u64, function: Option<u32>) {
        self.run(at..at + straight_length(self.elf.bytes_at(at)), count, function);
    }

    /// `redirected` tells that its calls lead straight to the copies.
    fn original(&mut self, index: u32, hot: &Hot, redirected: bool) {
        for (id, block) in hot.function.blocks.iter().enumerate() {
            let end = if block.stops { block.body.end } else { block.last.end };
            self.run(block.body.start..end, hot.counts.blocks[id], Some(index));
            if matches!(block.exit, Exit::Branch { .. } | Exit::ShortBranch { .. }) {
                self.execution.tally.branches_taken += u128::from(hot.counts.edges[id][1]);
            }
        }
        direct_calls(hot).for_each(|call| add(if redirected { &mut self.from_new } else { &mut self.from_old }, call));
    }

    fn copy(&mut self, index: u32, draft: &Draft, address: impl Fn(Place) -> Address) -> Vec<FragmentHeat> {
        let mut fragments = Vec::with_capacity(draft.fragments.len());
        for ((chunk, fragment), size) in (0..).zip(&draft.fragments).zip(&draft.plan.sizes) {
            let (start, earlier) = (address(Place { chunk, offset: 0 }), self.execution.tally.instructions);
            let (mut at, mut going_on) = (start, 0);
            for &id in &fragment.pieces {
                let (piece, first) = (draft.body.piece(id), address(draft.plan.place_of(id)));
                self.run(at..first, going_on, Some(index));
                at = first + piece.bytes.len() as u32;
                self.run(first..at, piece.count, Some(index));
                going_on = carry::outflow(piece);
                for (to, bytes, is_branch) in draft.plan.jumps_after(id) {
                    self.run(at..at + bytes, going_on, Some(index));
                    let edge = piece.end.edges().find(|edge| is_branch && edge.to == to);
                    self.execution.tally.branches_taken += edge.map_or(0, |edge| edge.count.into());
                    (at, going_on) = (at + bytes, edge.map_or(0, |edge| going_on - edge.count));
                }
                let calls = draft.body.fixups_of(piece).iter().map(|fixup| (fixup.target, piece.count));
                for (to, count) in calls.chain(piece.end.edges().map(|edge| (edge.to, edge.count))) {
                    if let (Target::Code(callee), 1..) = (to, count) {
                        add(&mut self.from_new, (callee, count));
                    }
                }
            }
            let area = match fragment.area {
                Area::Hot => "hot",
                Area::Warm => "start-up",
                _ => "cold",
            };
            let instructions = self.execution.tally.instructions - earlier;
            fragments.push(FragmentHeat { area, range: start..start + size, instructions });
        }
        fragments
    }

    /// What does not come straight from new code passes an old entrance.
    fn bounces(&mut self, index: u32, hot: &Hot, inlined: u64) {
        let function = &hot.function;
        for id in function.block_ids().filter(|&id| function.block(id).is_entrance) {
            let (at, is_entry) = (function.block(id).body.start, id == function.entry);
            let count = |counts: &FxHashMap<Address, u64>| counts.get(&at).copied().unwrap_or(0);
            let (from_old, from_new) = (count(&self.from_old), count(&self.from_new));
            let is_value = (self.survey.references_into(at..at + 1).iter())
                .any(|reference| !matches!(reference.kind, Mention::Jump | Mention::ConditionalJump | Mention::Call));
            let in_table = || function.tables.iter().any(|table| table.blocks.contains(&id));
            let arrivals = hot.counts.arrivals[id as usize].saturating_sub(if is_entry { inlined } else { 0 });
            let pointers_bounce = arrivals > 0 && is_value && (is_entry || !in_table());
            let by_pointer = if pointers_bounce { arrivals.saturating_sub(from_new) } else { 0 };
            if by_pointer.max(from_old) > 0 {
                self.pass_through(at, by_pointer.max(from_old), Some(index));
            }
        }
    }

    fn finish(mut self) -> Execution {
        let calls = std::mem::take(&mut self.from_old).into_iter().chain(std::mem::take(&mut self.from_new));
        for (stub, count) in calls.filter(|call| self.survey.plt_slot(call.0).is_some()) {
            self.pass_through(stub, count, None);
        }
        self.execution
    }
}

/// `drafts` are those of `copied`, and `image` is the linked `program`.
pub(super) fn measure(
    (survey, profile, summary): (&Survey, Option<&Profile>, &Summary),
    copied: &[Hot],
    mut drafts: Vec<Draft>,
    inlined: &FxHashMap<Address, u64>,
    (program, image): (&Program, &[u8]),
) -> Result<Heat> {
    let counted = summary.skipped.iter().filter(|skipped| skipped.counted);
    let lifted = |skipped: &Skipped| {
        let function = lift(survey, survey.function_at(skipped.address)?).ok()?;
        let counts = Counts::new(&function, profile);
        let inlinable = Inlinable::find(&function, &counts);
        Some((Hot { function, counts, inlinable }, skipped.reason))
    };
    let mut left: Vec<(Hot, SkipReason)> = counted.filter_map(lifted).collect();
    let (mut before, mut functions) = (Recorder::new(survey, &survey.elf), Vec::new());
    for (index, hot) in (0..).zip(copied.iter().chain(left.iter().map(|left| &left.0))) {
        before.original(index, hot, false);
        functions.push(describe(survey, hot));
    }

    let (layout, output) = (Layout::new(survey, program)?, Elf::parse(image)?);
    let numbers: FxHashMap<Address, usize> = program.functions.iter().map(|copy| copy.address).zip(0..).collect();
    let inlined = |hot: &Hot| inlined.get(&hot.function.address()).copied().unwrap_or(0);
    let mut after = Recorder::new(survey, &output);
    for ((index, hot), draft) in (0..).zip(copied).zip(&mut drafts) {
        draft.carry_counts(hot, inlined(hot));
        let number = numbers[&hot.function.address()];
        functions[index as usize].fragments = after.copy(index, draft, |place| layout.address(number, place));
    }
    for (index, (hot, reason)) in (copied.len() as u32..).zip(&mut left) {
        carry::subtract_inlined(hot, inlined(hot));
        after.original(index, hot, *reason == SkipReason::NoGain);
    }
    (0..).zip(copied).for_each(|(index, hot)| after.bounces(index, hot, inlined(hot)));
    let (old_code, new_code) = (survey.elf.code.clone(), layout.segments.code.clone());
    Ok(Heat { old_code, new_code, before: before.finish(), after: after.finish(), functions })
}

fn describe(survey: &Survey, Hot { function, counts, .. }: &Hot) -> FunctionHeat {
    FunctionHeat {
        symbol: name_of(survey, function.id),
        address: function.address(),
        bytes: function.parts.iter().map(|part| part.len() as u32).sum(),
        entries: counts.entries(function),
        instructions: counts.instructions(function),
        fragments: Vec::new(),
    }
}
