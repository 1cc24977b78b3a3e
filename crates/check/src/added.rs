//! Recognizes the instruction sequences that a copy may have and its original lacks.

use crate::Pair;
use crate::liveness::{Locations, STATUS_FLAGS};
use iced_x86::{Code, ConditionCode, Instruction, Mnemonic, OpKind, Register};

const RED_ZONE: i64 = 128;

/// Whether operand `first` of one instruction and `second` of the other are one register or one word.
pub fn same_operand((one, first): (&Instruction, u32), (other, second): (&Instruction, u32)) -> bool {
    let memory = |of: &Instruction| {
        let segment = Some(of.memory_segment()).filter(|segment| matches!(segment, Register::FS | Register::GS));
        (of.memory_base(), of.memory_index(), of.memory_index_scale(), of.memory_displacement64(), segment)
    };
    match (one.op_kind(first), other.op_kind(second)) {
        (OpKind::Register, OpKind::Register) => one.op_register(first) == other.op_register(second),
        (OpKind::Memory, OpKind::Memory) => memory(one) == memory(other),
        _ => false,
    }
}

/// Where the branch after `comparison` goes if `condition` holds, and where if not.
pub fn outcomes(file: &crate::Code, comparison: &Instruction, condition: ConditionCode) -> Option<(u64, u64)> {
    let mut branch = file.decode(comparison.next_ip());
    let (taken, next) = (branch.near_branch_target(), branch.next_ip());
    if !branch.is_jcc_short_or_near() {
        return None;
    }
    if branch.condition_code() == condition {
        return Some((taken, next));
    }
    branch.negate_condition_code();
    (branch.condition_code() == condition).then_some((next, taken))
}

/// Code that only counts.
pub struct Counting {
    /// Each instruction's address, and how much the sequence has pushed before it.
    /// A call is listed by its last byte too, where an unwinder looks it up.
    pub steps: [Option<(u64, i64)>; 6],
    pub changed_flags: Locations,
    pub next: u64,
    pub other_next: Option<u64>,
}

/// `next` is what the original does next. At a call or at its start, it keeps nothing below the stack pointer.
#[inline]
pub fn counting(pair: &Pair, first: &Instruction, next: &Instruction, at_start: bool) -> Option<Counting> {
    if pair.manifest.routines.is_empty() {
        return None;
    }
    let at_counter = first.memory_base() == Register::RIP
        && first.segment_prefix() == Register::None
        && is_counter(pair, first.memory_displacement64(), 8);
    // The training watches the old entries, to see whether the program changes them.
    let reads_old_code = || {
        let is_plain = first.memory_base() == Register::RIP && first.segment_prefix() == Register::None;
        let expects_it = pair.new.signed_at(first.memory_displacement64()) == Some((first.immediate32() as i32).into());
        is_plain && expects_it && !pair.old.code_at(first.memory_displacement64()).is_empty()
    };
    let found = Counting {
        steps: [Some((first.ip(), 0)), None, None, None, None, None],
        changed_flags: first.rflags_modified(),
        next: first.next_ip(),
        other_next: None,
    };
    let with_branch = |mut found: Counting| {
        let (equal, other) = outcomes(&pair.new, first, ConditionCode::e)?;
        found.steps[1] = Some((first.next_ip(), 0));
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

fn is_counter(pair: &Pair, address: u64, bytes: u64) -> bool {
    let counters = &pair.manifest.counters;
    counters.contains(&address) && address.is_multiple_of(8) && counters.end - address >= bytes
}

fn routine_call(pair: &Pair, mut instruction: Instruction, next: &Instruction, at_start: bool) -> Option<Counting> {
    let moves_stack = |instruction: &Instruction, by: i64| {
        (instruction.code(), instruction.op0_register(), instruction.memory_base(), instruction.memory_index())
            == (Code::Lea_r64_m, Register::RSP, Register::RSP, Register::None)
            && instruction.memory_displacement64() as i64 == by
    };
    let mut steps = [None; 6];
    let mut unused = steps[1..].iter_mut();
    let mut step = |instruction: &mut Instruction, depth: i64| {
        *unused.next()? = Some((instruction.ip(), depth));
        *instruction = pair.new.decode(instruction.next_ip());
        Some(())
    };
    let skipped = if moves_stack(&instruction, -RED_ZONE) { RED_ZONE } else { 0 };
    if skipped != 0 {
        step(&mut instruction, 0)?;
    }
    let mut pushed = 0;
    if instruction.code() == Code::Push_rm64 {
        // Reading anything but the coming jump's or call's own operand could fault.
        let is_own =
            matches!(next.code(), Code::Call_rm64 | Code::Jmp_rm64) && same_operand((&instruction, 0), (next, 0));
        is_own.then(|| step(&mut instruction, skipped))??;
        pushed += 1;
    }
    let word = (instruction.code() == Code::Pushq_imm32).then(|| instruction.immediate(0))?;
    step(&mut instruction, skipped + 8 * pushed)?;
    pushed += 1;
    let routine = pair
        .manifest
        .routines
        .iter()
        .find(|routine| instruction.is_call_near() && routine.address == instruction.near_branch_target())?;
    if routine.arguments != pushed as u64 || skipped == 0 && !at_start && !next.is_call_near_indirect() {
        return None;
    }
    is_counter(pair, pair.manifest.counters.start.wrapping_add(word.wrapping_mul(8)), 8 * routine.words)
        .then_some(())?;
    let last_byte = (instruction.next_ip() - 1, skipped + 8 * pushed);
    step(&mut instruction, last_byte.1)?;
    if skipped != 0 {
        moves_stack(&instruction, RED_ZONE).then(|| step(&mut instruction, RED_ZONE))??;
    }
    steps[0] = Some(last_byte);
    Some(Counting {
        steps,
        changed_flags: if routine.keeps_flags { 0 } else { STATUS_FLAGS },
        next: instruction.ip(),
        other_next: None,
    })
}

/// A comparison of an indirect call's or jump's operand with the address of a function.
pub struct TargetComparison {
    pub target: u64,
    /// Each instruction's address, and how much the sequence has pushed before it. The branch is the last.
    pub steps: Vec<(u64, i64)>,
    pub equal: u64,
    pub other: u64,
}

/// Recognizes `cmp $target, operand`, or in position-independent code and where `may_push`:
///
/// ```text
/// push %reg; lea target(%rip), %reg; cmp %reg, operand; pop %reg
/// ```
pub fn target_comparison(
    pair: &Pair,
    first: &Instruction,
    transfer: &Instruction,
    may_push: bool,
) -> Option<TargetComparison> {
    let (target, mut comparison, last, mut steps) = match first.code() {
        Code::Cmp_rm64_imm32 if pair.old.is_fixed() => (first.immediate(1), *first, *first, vec![(first.ip(), 0)]),
        Code::Push_r64 if may_push => {
            let (borrowed, load) = (first.op0_register(), pair.new.decode(first.next_ip()));
            let comparison = pair.new.decode(load.next_ip());
            let pop = pair.new.decode(comparison.next_ip());
            let is_sequence = (load.code(), load.op0_register(), load.memory_base())
                == (Code::Lea_r64_m, borrowed, Register::RIP)
                && (comparison.code(), comparison.op1_register()) == (Code::Cmp_rm64_r64, borrowed)
                && (pop.code(), pop.op0_register()) == (Code::Pop_r64, borrowed);
            let in_use = [transfer.op0_register(), transfer.memory_base(), transfer.memory_index(), Register::RSP];
            let is_free = in_use.iter().all(|register| register.full_register() != borrowed);
            let steps = vec![(first.ip(), 0), (load.ip(), 8), (comparison.ip(), 8), (pop.ip(), 8)];
            (is_sequence && is_free).then_some((load.memory_displacement64(), comparison, pop, steps))?
        }
        _ => return None,
    };
    if comparison.memory_base() == Register::RSP && steps.len() > 1 {
        comparison.set_memory_displacement64(comparison.memory_displacement64().wrapping_sub(8));
    }
    let (equal, other) = outcomes(&pair.new, &last, ConditionCode::e)?;
    steps.push((last.next_ip(), 0));
    same_operand((&comparison, 0), (transfer, 0)).then_some(TargetComparison { target, steps, equal, other })
}

/// If `first` compares the index of the table that `load` reads with a number, returns the number.
pub fn index_comparison(first: &Instruction, load: &Instruction) -> Option<u64> {
    let compares = first.mnemonic() == Mnemonic::Cmp
        && first.op0_register().is_gpr64()
        && first.op0_register() == load.memory_index();
    first.try_immediate(1).ok().filter(|_| compares)
}
