//! Recognizes the instruction sequences that a copy may have and its original lacks.

use crate::Pair;
use crate::file::File;
use crate::walk::resting;
use iced_x86::{Code, ConditionCode, Instruction, Mnemonic, OpKind, Register};

pub const STATUS_FLAGS: u32 = 0x3f;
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
    pub steps: [Option<(u64, i64)>; 5],
    pub spoiled_flags: u32,
    pub next: u64,
    pub other_next: Option<u64>,
}

/// `before_call` tells that the original calls next, and so keeps nothing below the stack pointer.
#[inline]
pub fn counting(pair: &Pair, first: &Instruction, before_call: bool) -> Option<Counting> {
    if pair.manifest.routines.is_empty() {
        return None;
    }
    let at_counter =
        first.is_ip_rel_memory_operand() && pair.manifest.counters.contains(&first.ip_rel_memory_address());
    let mut found = Counting {
        steps: [Some((first.ip(), 0)), None, None, None, None],
        spoiled_flags: first.rflags_modified(),
        next: first.next_ip(),
        other_next: None,
    };
    match first.code() {
        Code::Inc_rm64 if at_counter => Some(found),
        Code::Cmp_rm64_imm8 if at_counter => {
            let (equal, other) = outcomes(&pair.new, first, ConditionCode::e)?;
            found.steps[1] = Some((first.next_ip(), 0));
            Some(Counting { next: other, other_next: Some(equal), ..found })
        }
        Code::Lea_r64_m | Code::Push_rm64 | Code::Pushq_imm32 => routine_call(pair, *first, before_call),
        _ => None,
    }
}

fn routine_call(pair: &Pair, mut instruction: Instruction, before_call: bool) -> Option<Counting> {
    let moves_stack = |instruction: &Instruction, by: i64| {
        (instruction.code(), instruction.op0_register(), instruction.memory_base(), instruction.memory_index())
            == (Code::Lea_r64_m, Register::RSP, Register::RSP, Register::None)
            && instruction.memory_displacement64() as i64 == by
    };
    let mut steps = [None; 5];
    let mut unused = steps.iter_mut();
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
    for code in [Code::Push_rm64, Code::Pushq_imm32] {
        if instruction.code() == code {
            step(&mut instruction, skipped + 8 * pushed)?;
            pushed += 1;
        }
    }
    let routine = pair
        .manifest
        .routines
        .iter()
        .find(|routine| instruction.is_call_near() && routine.address == instruction.near_branch_target())?;
    if routine.arguments != pushed as u64 || skipped == 0 && !before_call {
        return None;
    }
    step(&mut instruction, skipped + 8 * pushed)?;
    if skipped != 0 {
        moves_stack(&instruction, RED_ZONE).then(|| step(&mut instruction, RED_ZONE))??;
    }
    Some(Counting {
        steps,
        spoiled_flags: if routine.keeps_flags { 0 } else { STATUS_FLAGS },
        next: instruction.ip(),
        other_next: None,
    })
}

/// If `first` begins a comparison of the target of `transfer` with a constant, returns that constant
/// and the comparing instruction.
pub fn target_comparison(pair: &Pair, first: &Instruction, transfer: &Instruction) -> Option<(u64, Instruction)> {
    let (value, comparison) = match first.code() {
        Code::Cmp_rm64_imm32 if pair.old.is_fixed() => (first.immediate(1), *first),
        Code::Lea_r64_m if first.op0_register() == Register::R11 && first.is_ip_rel_memory_operand() => {
            let comparison = pair.new.decode(first.next_ip());
            let uses_scratch =
                [transfer.op0_register(), transfer.memory_base(), transfer.memory_index()].contains(&Register::R11);
            (comparison.code() == Code::Cmp_rm64_r64 && comparison.op1_register() == Register::R11 && !uses_scratch)
                .then_some((first.ip_rel_memory_address(), comparison))?
        }
        _ => return None,
    };
    same_operand((&comparison, 0), (transfer, 0)).then_some((value, comparison))
}

/// If `first` compares the index of the table that `load` reads with a number, returns the number.
pub fn index_comparison(first: &Instruction, load: &Instruction) -> Option<u64> {
    let compares = first.mnemonic() == Mnemonic::Cmp
        && first.op0_register().is_gpr64()
        && first.op0_register() == load.memory_index();
    first.try_immediate(1).ok().filter(|_| compares)
}

/// Where the original goes from `load` with an index of `number`, if it does nothing else on the
/// way. The copy handles the other indices at `rest`.
pub fn case(pair: &Pair, load: &Instruction, rest: u64, number: u64) -> Option<u64> {
    let mut new = resting(&pair.new, rest);
    if index_comparison(&new, load).is_some() {
        new = resting(&pair.new, outcomes(&pair.new, &new, ConditionCode::ae)?.1);
    }
    let claim = *pair.manifest.dispatches.get(&new.ip()).filter(|claim| number < claim.entries)?;
    let mut sequence = std::iter::successors(Some(*load), |previous| Some(pair.old.decode(previous.next_ip())));
    let steps = match load.code() {
        Code::Jmp_rm64 => 0,
        Code::Mov_r64_rm64 => 1,
        _ => 2,
    };
    sequence.nth(steps).filter(Instruction::is_jmp_near_indirect)?;
    Some(Tables::recognize(pair, load, &new, claim)?.entry(pair, claim.anchor, number)?.0)
}

/// The entries of a table and of its copy.
pub struct Tables {
    pub new_address: u64,
    /// The instructions that stand for the load; the last may be the jump.
    pub replacement: Vec<Instruction>,
    old_address: u64,
    scales: (u32, u32),
}

impl Tables {
    pub fn recognize(
        pair: &Pair,
        old: &Instruction,
        new: &Instruction,
        claim: crate::manifest::Dispatch,
    ) -> Option<Self> {
        let scales = (old.memory_index_scale(), new.memory_index_scale());
        let mut replacement = vec![*new];
        let same_load = (old.code(), old.op0_register()) == (new.code(), new.op0_register());
        match (old.code(), scales) {
            (Code::Movsxd_r64_rm32, (4, 4)) | (Code::Mov_r64_rm64 | Code::Jmp_rm64, (8, 8)) if same_load => {}
            (Code::Mov_r64_rm64 | Code::Jmp_rm64, (8, 4))
                if new.code() == Code::Movsxd_r64_rm32 && claim.anchor == claim.base_value =>
            {
                let (carrier, add) = (new.op0_register(), pair.new.decode(new.next_ip()));
                let adds_base = (add.code(), add.op0_register(), add.memory_base(), add.memory_index())
                    == (Code::Lea_r64_m, carrier, old.memory_base(), carrier);
                (adds_base
                    && (add.memory_index_scale(), add.memory_displacement64()) == (1, 0)
                    && carrier != old.memory_base())
                .then(|| replacement.push(add))?;
                let jump = pair.new.decode(add.next_ip());
                match old.code() {
                    Code::Jmp_rm64
                        if (jump.code(), jump.op0_register(), old.memory_index())
                            == (Code::Jmp_rm64, carrier, carrier) =>
                    {
                        replacement.push(jump)
                    }
                    Code::Mov_r64_rm64 if old.op0_register() == carrier => {}
                    _ => return None,
                }
            }
            _ => return None,
        }
        let address = |load: &Instruction| claim.base_value.wrapping_add(load.memory_displacement64());
        let same_registers = (old.memory_base(), old.memory_index()) == (new.memory_base(), new.memory_index());
        same_registers.then(|| Self { new_address: address(new), old_address: address(old), replacement, scales })
    }

    pub fn entry(&self, pair: &Pair, anchor: u64, number: u64) -> Option<(u64, u64)> {
        let read = |file: &File, table: u64, scale: u32| {
            let place = table.wrapping_add(number * u64::from(scale));
            if scale == 4 {
                file.signed_at(place).map(|distance| anchor.wrapping_add_signed(distance))
            } else {
                file.pointer_at(place)
            }
        };
        read(&pair.old, self.old_address, self.scales.0).zip(read(&pair.new, self.new_address, self.scales.1))
    }
}
