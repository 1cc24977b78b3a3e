//! Recognizes the counting code of an instrumented file.
//!
//! ```text
//! incq counter(%rip)         cmpq $0, counter(%rip)       cmpl $bytes, old_entry(%rip)
//!                            je ...                       je ...
//!
//! lea -128(%rsp), %rsp       unless the function keeps nothing below the stack pointer here
//! push operand               only before an indirect call or jump, whose target is then counted
//! push $number_of_counter
//! call routine               which pops its arguments
//! lea 128(%rsp), %rsp
//! ```
//!
//! The 128 bytes are the red zone, in which the ABI lets a function keep data without moving `rsp`.

use super::operands::{STATUS_FLAGS, flags_modified, same_first_operand};
use super::sequence::{NewInstruction, OldInstruction, Pair, outcomes};
use crate::idioms::Counting;
use iced_x86::{Code, ConditionCode, Register};

const RED_ZONE: i64 = 128;

pub fn recognize(pair: &Pair, next: &OldInstruction, first: &NewInstruction, at_start: bool) -> Option<Counting> {
    let is_plain = first.memory_base() == Register::RIP && first.segment_prefix() == Register::None;
    let address = first.memory_displacement64();
    let at_counter = is_plain && is_counter(pair, address, 8);
    // The training run watches the old entries, to see whether the program changes them.
    let reads_old_code = || {
        let expects_it = pair.new.signed_at(address) == Some((first.immediate32() as i32).into());
        is_plain && expects_it && !pair.old.code_at(address).is_empty()
    };
    let found = Counting {
        steps: [Some((first.at(), 0)), None, None, None, None, None],
        changed_flags: flags_modified(first),
        reads_with_stack_moved: false,
        next: first.end(),
        other_next: None,
    };
    let with_branch = |mut found: Counting| {
        let (equal, other) = outcomes(pair, first.end(), ConditionCode::e)?;
        found.steps[1] = Some((first.end(), 0));
        Some(Counting { next: other, other_next: Some(equal), ..found })
    };
    match first.code() {
        Code::Inc_rm64 if at_counter => Some(found),
        Code::Cmp_rm64_imm8 if at_counter && first.immediate(1) == 0 => with_branch(found),
        Code::Cmp_rm32_imm32 if reads_old_code() => with_branch(found),
        Code::Lea_r64_m | Code::Push_rm64 | Code::Pushq_imm32 => routine_call(pair, *first, next, at_start),
        _ => None,
    }
}

pub fn may_begin_routine_call(old: &OldInstruction) -> bool {
    matches!(old.code(), Code::Push_rm64 | Code::Pushq_imm32) || old.op0_register() == Register::RSP
}

fn is_counter(pair: &Pair, address: u64, bytes: u64) -> bool {
    let counters = &pair.manifest.counters;
    counters.contains(&address) && address.is_multiple_of(8) && counters.end - address >= bytes
}

fn routine_call(
    pair: &Pair,
    mut instruction: NewInstruction,
    next: &OldInstruction,
    at_start: bool,
) -> Option<Counting> {
    let moves_stack = |instruction: &NewInstruction, by: i64| {
        (instruction.code(), instruction.op0_register(), instruction.memory_base(), instruction.memory_index())
            == (Code::Lea_r64_m, Register::RSP, Register::RSP, Register::None)
            && instruction.memory_displacement64() as i64 == by
    };
    let mut steps = [None; 6];
    let mut unused = steps[1..].iter_mut();
    let mut step = |instruction: &mut NewInstruction, depth: i64| {
        *unused.next()? = Some((instruction.at(), depth));
        *instruction = pair.new.decode(instruction.end());
        Some(())
    };
    let skipped = if moves_stack(&instruction, -RED_ZONE) { RED_ZONE } else { 0 };
    if skipped != 0 {
        step(&mut instruction, 0)?;
    }
    let pushes_operand = instruction.code() == Code::Push_rm64;
    if pushes_operand {
        // Reading anything but the coming jump's or call's own operand could fault.
        let is_own = matches!(next.code(), Code::Call_rm64 | Code::Jmp_rm64) && same_first_operand(&instruction, next);
        is_own.then(|| step(&mut instruction, skipped))??;
    }
    let arguments = i64::from(pushes_operand) + 1;
    let word = (instruction.code() == Code::Pushq_imm32).then(|| instruction.immediate(0))?;
    step(&mut instruction, skipped + 8 * (arguments - 1))?;
    let mut routines = pair.manifest.routines.iter();
    let routine = routines.find(|routine| instruction.is_call_near() && routine.address == instruction.target())?;
    if routine.arguments != arguments as u64 || skipped == 0 && !at_start && !next.is_call_near_indirect() {
        return None;
    }
    is_counter(pair, pair.manifest.counters.start.wrapping_add(word.wrapping_mul(8)), 8 * routine.words)
        .then_some(())?;
    let last_byte = (instruction.end() - 1, skipped + 8 * arguments);
    step(&mut instruction, last_byte.1)?;
    if skipped != 0 {
        moves_stack(&instruction, RED_ZONE).then(|| step(&mut instruction, RED_ZONE))??;
    }
    steps[0] = Some(last_byte);
    Some(Counting {
        steps,
        changed_flags: if routine.keeps_flags { 0 } else { STATUS_FLAGS },
        reads_with_stack_moved: pushes_operand && skipped != 0,
        next: instruction.at(),
        other_next: None,
    })
}
