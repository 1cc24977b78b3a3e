//! The addresses inside a function that are values: what each is for, and whether a copy can do without it.
//!
//! A label that is only jumped to is harmless, as the old code stays. One that may be compared with
//! a program counter is not.

use super::disassembly::Disassembly;
use super::function::{Block, Destination, Exit, Function};
use super::tables::{Jumps, Labels};
use crate::analysis::{Binary, ReferenceKind, inspect, is_text_or_mask};
use crate::error::SkipReason;
use crate::unwind::Unwind;
use hotcold_ids::InputAddr;
use hotcold_isa::{Abi, Assignment, Instruction, Operand, Operator, SetjmpSigns, TableForm};

/// A number in other code seldom equals an address in a function of so few instructions.
const SMALL_FUNCTION: usize = 128;
/// How far apart a compiler may put two instructions that belong together.
const SCHEDULING_REACH: usize = 16;

/// Marks the lines that other code and data refer to. Returns the labels, and those of them that
/// are certainly not mere numbers.
pub fn mark_references(binary: &Binary, code: &mut Disassembly) -> Result<(Labels, Vec<usize>), SkipReason> {
    let mut labels = Labels { lines: Vec::new(), taken: false };
    let (mut certain, mut signs) = (Vec::new(), None);
    let entry = code.lines[code.entry].address;
    for part in code.parts.clone() {
        for reference in binary.references_into(part).iter().filter(|reference| reference.to != entry) {
            let own = code.contains(reference.from);
            match (reference.kind, code.line_at(reference.to)) {
                (ReferenceKind::Jump | ReferenceKind::ConditionalJump, _) if own => {}
                (
                    ReferenceKind::Jump | ReferenceKind::ConditionalJump | ReferenceKind::Call | ReferenceKind::Export,
                    _,
                ) => code.mark_entrance(code.require(reference.to)?),
                (ReferenceKind::Taken, Some(line)) if !own => code.mark_entrance(line),
                (ReferenceKind::Taken, Some(line)) if own && is_large_model_base(binary, code, line) => {}
                (ReferenceKind::Taken | ReferenceKind::Immediate, Some(line))
                    if own
                        && may_resume_at(
                            *signs.get_or_insert_with(|| binary.arch().setjmp_signs(&code.instructions)),
                            code,
                            line,
                        ) =>
                {
                    labels.taken = true;
                    labels.lines.push(line);
                    code.mark_entrance(line);
                }
                (ReferenceKind::Taken | ReferenceKind::Pointer, None) => {
                    return Err(SkipReason::LabelIsValue(reference.to));
                }
                (kind, Some(line)) => {
                    code.lines[line].targeted = true;
                    let taken = own && matches!(kind, ReferenceKind::Taken | ReferenceKind::Immediate);
                    labels.taken |= taken;
                    let is_unlikely_by_chance = kind == ReferenceKind::Immediate
                        && code.lines.len() <= SMALL_FUNCTION
                        && !is_text_or_mask(reference.to);
                    certain.extend((taken || is_unlikely_by_chance || kind == ReferenceKind::Pointer).then_some(line));
                    labels.lines.extend(
                        (taken || matches!(kind, ReferenceKind::Pointer | ReferenceKind::Number)).then_some(line),
                    );
                }
                (_, None) => {}
            }
        }
    }
    labels.lines.dedup();
    Ok((labels, certain))
}

/// Whether `__builtin_longjmp` may resume at a line. Nothing runs on into such a label, though it may follow a call
/// that is not known never to return.
fn may_resume_at(signs: SetjmpSigns, code: &Disassembly, line: usize) -> bool {
    let previous = (0..line).rfind(|&before| !code.is_filler(before));
    let follows_call = previous.is_some_and(|before| code.lines[before].flow.is_call());
    signs.takes_stack_pointer && code.follows_barrier(line) || signs.fills_buffer && follows_call
}

/// Large-model code finds its global offset table by taking the address of a label, and adding their distance.
fn is_large_model_base(binary: &Binary, code: &Disassembly, line: usize) -> bool {
    let label = u64::from(code.lines[line].address);
    let is_table = |address: u64| {
        let tables = binary.elf.sections.iter().filter(|section| section.name.starts_with(b".got"));
        tables.map(|table| table.range()).any(|table| (table.start.into()..=table.end.into()).contains(&address))
    };
    let numbers = code.instructions[line..]
        .iter()
        .take(SCHEDULING_REACH)
        .filter(|it| it.computation().operator == Operator::MoveFar);
    numbers.filter_map(Instruction::immediate).any(|distance| is_table(label.wrapping_add(distance)))
}

/// A label that no jump of the function can use is there to be compared with.
pub fn explain_labels(
    binary: &Binary,
    code: &Disassembly,
    unwind: &Unwind,
    jumps: &Jumps,
    certain: &[usize],
) -> Result<(), SkipReason> {
    if certain.is_empty() {
        return Ok(());
    }
    // A jump keeps the stack, and one through a slot of the loader's leaves the function.
    let frame = |line: usize| unwind.state_at(code.lines[line].address).row.cfa;
    let leaves = |line: usize| match code.instructions[line].target_operand() {
        Some(Operand::Slot(slot)) => binary.elf.is_got(slot),
        _ => false,
    };
    let mut frames: Vec<_> =
        jumps.unresolved().filter(|jump| !leaves(jump.line)).map(|jump| frame(jump.line)).collect();
    frames.dedup();
    let may_be_jumped_to = |line: usize| frames.contains(&frame(line)) && !may_reach_handler(binary, code, line);
    let mut explained = vec![false; code.lines.len()];
    for table in &jumps.tables {
        let anchor = if let TableForm::Distances { anchor } = table.form { code.line_at(anchor) } else { None };
        table.lines.iter().copied().chain(anchor).for_each(|line| explained[line] = true);
    }
    certain
        .iter()
        .find(|&&line| !explained[line] && !may_be_jumped_to(line))
        .map_or(Ok(()), |&line| Err(SkipReason::LabelIsValue(code.lines[line].address)))
}

/// Whether a label is stored where a signal handler that reads the program counter could find it.
/// Interpreters store theirs too, but list them in data.
fn may_reach_handler(binary: &Binary, code: &Disassembly, label: usize) -> bool {
    let references = binary.references_into(code.lines[label].address.byte());
    let mut takers = references.iter().filter(|it| it.kind.is_value()).filter_map(|it| code.line_at(it.from));
    binary.reads_interrupted_addresses
        && !references.iter().any(|it| matches!(it.kind, ReferenceKind::Pointer | ReferenceKind::Number))
        && takers.any(|taker| is_stored_outside_frame(binary.elf.abi(), &code.instructions[taker..]))
}

/// Whether what the first of these instructions takes is soon stored as it is.
fn is_stored_outside_frame(abi: &Abi, instructions: &[Instruction]) -> bool {
    let Some(Assignment { to, .. }) = instructions[0].assignment() else { return false };
    let is_outside = |store: &Instruction| {
        let is_frame = |base| base == abi.stack_pointer || base == abi.frame_pointer;
        store.memory().is_some_and(|memory| !memory.base.is_some_and(is_frame))
    };
    let Operand::Register(register) = to else { return is_outside(&instructions[0]) };
    let holding =
        instructions[1..].iter().take(SCHEDULING_REACH).take_while(|it| it.computation().first != Some(register));
    let stores_it =
        |it: &&Instruction| it.computation().operator == Operator::Store && it.computation().second == Some(register);
    holding.filter(stores_it).any(is_outside)
}

/// What speaks against copying a function that nothing refers to, and that can so be found only by arithmetic.
///
/// Without an FDE and without an end, it is data before the next function. And if it holds code that
/// nothing leads to, a run time finds that by its offset, and may look return addresses up in the same way.
pub fn doubt_about_unreferenced(binary: &Binary, function: &Function) -> Option<SkipReason> {
    let entry = function.address();
    if binary.facts[function.id].called || !binary.references_into(entry.byte()).is_empty() {
        return None;
    }
    let is_prefix = |block: &Block| {
        block.last.is_empty() && !block.stops && matches!(block.exit, Exit::Next(Destination::Outside(_)))
    };
    if !function.unwind.has_fde && function.blocks.iter().all(is_prefix) {
        return Some(SkipReason::ReadAsData(entry));
    }
    let is_left_out = |at: &InputAddr| function.block_containing(*at).is_none();
    let is_work = |instruction: &Instruction| !instruction.is_trap() && !instruction.is_landing_marker();
    inspect::instructions(binary, function.id)
        .filter(is_work)
        .map(|instruction| instruction.address())
        .find(is_left_out)
        .map(SkipReason::KnownByOffset)
}
