//! The addresses inside a function that are values: what each is for, and whether a copy can do without it.
//!
//! A label that is only jumped to is harmless, as the old code stays. One that may be compared with
//! a program counter is not.

use super::dispatch::{Jumps, Labels};
use super::listing::Listing;
use super::{Flow, inspect, is_trap};
use crate::Address;
use crate::error::SkipReason;
use crate::function::{Block, Destination, Exit, Function, TableForm};
use crate::survey::{Mention, Survey, is_text_or_mask};
use iced_x86::{Code, Instruction, Mnemonic, OpKind, Register};

/// A number in other code seldom equals an address in a function of so few instructions.
const SMALL_FUNCTION: usize = 128;
/// How far apart a compiler may put two instructions that belong together.
const SCHEDULING_REACH: usize = 16;

/// Marks the lines that other code and data mention. Returns the labels, and those of them that
/// are certainly not mere numbers.
pub fn mark_mentions(survey: &Survey, listing: &mut Listing) -> Result<(Labels, Vec<usize>), SkipReason> {
    let mut labels = Labels { lines: Vec::new(), taken: false };
    let (mut certain, mut resumption) = (Vec::new(), None);
    let entry = listing.lines[listing.entry].address;
    for part in listing.parts.clone() {
        for reference in survey.references_into(part).iter().filter(|reference| reference.to != entry) {
            let own = listing.contains(reference.from);
            match (reference.kind, listing.line_at(reference.to)) {
                (Mention::Jump | Mention::ConditionalJump, _) if own => {}
                (Mention::Jump | Mention::ConditionalJump | Mention::Call | Mention::Export, _) => {
                    listing.mark_entrance(listing.require(reference.to)?)
                }
                (Mention::Taken, Some(line)) if !own => listing.mark_entrance(line),
                (Mention::Taken, Some(line)) if own && is_large_model_base(survey, listing, line) => {}
                (Mention::Taken | Mention::Immediate, Some(line))
                    if own && resumption.get_or_insert_with(|| Resumption::of(listing)).may_be_at(listing, line) =>
                {
                    labels.taken = true;
                    labels.lines.push(line);
                    listing.mark_entrance(line);
                }
                (Mention::Taken | Mention::Pointer, None) => return Err(SkipReason::LabelIsValue(reference.to)),
                (kind, Some(line)) => {
                    listing.lines[line].targeted = true;
                    let taken = own && matches!(kind, Mention::Taken | Mention::Immediate);
                    labels.taken |= taken;
                    let is_unlikely_by_chance = kind == Mention::Immediate
                        && listing.lines.len() <= SMALL_FUNCTION
                        && !is_text_or_mask(reference.to);
                    certain.extend((taken || is_unlikely_by_chance || kind == Mention::Pointer).then_some(line));
                    labels.lines.extend((taken || matches!(kind, Mention::Pointer | Mention::Number)).then_some(line));
                }
                (_, None) => {}
            }
        }
    }
    labels.lines.dedup();
    Ok((labels, certain))
}

/// How much a function looks like a user of `__builtin_setjmp`, which stores the frame pointer, the
/// label at which `__builtin_longjmp` resumes, and the stack pointer in a row.
#[derive(Clone, Copy)]
struct Resumption {
    takes_stack_pointer: bool,
    fills_buffer: bool,
}

impl Resumption {
    fn of(listing: &Listing) -> Self {
        let all = &listing.instructions;
        let is_store = |instruction: &Instruction| {
            instruction.mnemonic() == Mnemonic::Mov && instruction.op0_kind() == OpKind::Memory
        };
        let takes = |it: &Instruction| {
            it.mnemonic() == Mnemonic::Mov && it.op1_register() == Register::RSP && it.op0_register() != Register::RBP
        };
        let fills = |taker: usize| {
            // Code that is not optimized moves the stack pointer to a register first.
            let stores_it = |next: &Instruction| is_store(next) && next.op1_register() == all[taker].op0_register();
            let line = taker + usize::from(!is_store(&all[taker]) && all.get(taker + 1).is_some_and(stores_it));
            let follows = |other: &Instruction| {
                let distance = all[line].memory_displacement64().wrapping_sub(other.memory_displacement64());
                is_store(other) && other.memory_base() == all[line].memory_base() && distance == 16
            };
            is_store(&all[line])
                && all.iter().take(line + SCHEDULING_REACH).skip(line.saturating_sub(SCHEDULING_REACH)).any(follows)
        };
        let mut takers = (0..all.len()).filter(|&line| takes(&all[line])).peekable();
        Self { takes_stack_pointer: takers.peek().is_some(), fills_buffer: takers.any(fills) }
    }

    /// Nothing runs on into such a label, though it may follow a call that is not known never to return.
    fn may_be_at(self, listing: &Listing, line: usize) -> bool {
        let previous = (0..line).rfind(|&before| !listing.is_filler(before));
        let follows_call =
            previous.is_some_and(|before| matches!(listing.lines[before].flow, Flow::Call | Flow::IndirectCall));
        self.takes_stack_pointer && listing.follows_barrier(line) || self.fills_buffer && follows_call
    }
}

/// Large-model code finds its global offset table from a label: `1: lea 1b(%rip), %rax; movabs $GOT-1b, %rcx`.
fn is_large_model_base(survey: &Survey, listing: &Listing, line: usize) -> bool {
    let label = u64::from(listing.lines[line].address);
    let is_table = |address: u64| {
        let tables = survey.elf.sections.iter().filter(|section| section.name.starts_with(b".got"));
        tables.map(|table| table.range()).any(|table| (table.start.into()..=table.end.into()).contains(&address))
    };
    let mut numbers =
        listing.instructions[line..].iter().take(SCHEDULING_REACH).filter(|it| it.code() == Code::Mov_r64_imm64);
    numbers.any(|number| is_table(label.wrapping_add(number.immediate64())))
}

/// A label that no jump of the function can use is there to be compared with.
pub fn explain_labels(listing: &Listing, jumps: &Jumps, certain: &[usize]) -> Result<(), SkipReason> {
    if certain.is_empty() || jumps.unresolved().next().is_some() {
        return Ok(());
    }
    let mut explained = vec![false; listing.lines.len()];
    for table in &jumps.tables {
        let anchor = if let TableForm::Distances { anchor } = table.form { listing.line_at(anchor) } else { None };
        table.lines.iter().copied().chain(anchor).for_each(|line| explained[line] = true);
    }
    certain
        .iter()
        .find(|&&line| !explained[line])
        .map_or(Ok(()), |&line| Err(SkipReason::LabelIsValue(listing.lines[line].address)))
}

/// What speaks against copying a function that nothing mentions, and that can so be found only by arithmetic.
///
/// Without an FDE and without an end, it is data before the next function. And if it holds code that
/// nothing leads to, a run time finds that by its offset, and may look return addresses up in the same way.
pub fn doubt_about_unmentioned(survey: &Survey, function: &Function) -> Option<SkipReason> {
    let entry = function.address();
    if survey.facts[function.id as usize].called || !survey.references_into(entry..entry + 1).is_empty() {
        return None;
    }
    let is_prefix = |block: &Block| {
        block.last.is_empty() && !block.stops && matches!(block.exit, Exit::Next(Destination::Outside(_)))
    };
    if !function.unwind.described && function.blocks.iter().all(is_prefix) {
        return Some(SkipReason::ReadAsData(entry));
    }
    let is_left_out = |at: &Address| function.block_containing(*at).is_none();
    let is_work = |instruction: &Instruction| !is_trap(instruction) && instruction.code() != Code::Endbr64;
    inspect::instructions(survey, function.id)
        .filter(is_work)
        .map(|instruction| instruction.ip32())
        .find(is_left_out)
        .map(SkipReason::KnownByOffset)
}
