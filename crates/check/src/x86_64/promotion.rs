//! Recognizes the comparisons that turn an indirect call or jump into a direct one.
//!
//! ```text
//! at a fixed address       position-independent         early
//!
//! cmp $target, operand     push %reg                    lea target(%rip), %reg
//! je direct                lea target(%rip), %reg       cmp %reg, operand
//!                          cmp %reg, operand            instructions of the original
//!                          pop %reg                     je direct
//!                          je direct
//! ```
//!
//! The early form saves no register, as the first of the original's instructions overwrites it. None
//! of them may change the flags, memory, or a register of the operand, so that the comparison still
//! holds at the call.

use super::isa::X86_64;
use super::operands::{access, location, same_first_operand};
use super::sequence::{NewInstruction, OldInstruction, Pair, outcomes};
use crate::address::Old;
use crate::idioms::{EarlyComparison, TargetComparison};
use crate::isa::Isa;
use iced_x86::{Code, ConditionCode, InstructionInfoFactory, Mnemonic, Register};

const MOST_CROSSED: usize = 8;

pub fn target_comparison(
    pair: &Pair,
    transfer: &OldInstruction,
    first: &NewInstruction,
    may_push: bool,
) -> Option<TargetComparison> {
    let (target, mut comparison, branch, mut steps) = match first.code() {
        Code::Cmp_rm64_imm32 if pair.old.is_fixed() => {
            (first.immediate(1), **first, first.end(), vec![(first.at(), 0)])
        }
        Code::Push_r64 if may_push => {
            let (borrowed, load) = (first.op0_register(), pair.new.decode(first.end()));
            let comparison = pair.new.decode(load.end());
            let pop = pair.new.decode(comparison.end());
            let is_sequence = (load.code(), load.op0_register(), load.memory_base())
                == (Code::Lea_r64_m, borrowed, Register::RIP)
                && (comparison.code(), comparison.op1_register()) == (Code::Cmp_rm64_r64, borrowed)
                && (pop.code(), pop.op0_register()) == (Code::Pop_r64, borrowed);
            let in_use = [transfer.op0_register(), transfer.memory_base(), transfer.memory_index(), Register::RSP];
            let is_free = in_use.iter().all(|register| register.full_register() != borrowed);
            let steps = vec![(first.at(), 0), (load.at(), 8), (comparison.at(), 8), (pop.at(), 8)];
            (is_sequence && is_free).then_some((load.memory_displacement64(), *comparison, pop.end(), steps))?
        }
        _ => return None,
    };
    // After the push, an operand on the stack lies eight bytes further from `rsp`.
    if comparison.memory_base() == Register::RSP && steps.len() > 1 {
        comparison.set_memory_displacement64(comparison.memory_displacement64().wrapping_sub(8));
    }
    let (equal, other) = outcomes(pair, branch, ConditionCode::e)?;
    steps.push((branch, 0));
    same_first_operand(&comparison, transfer).then_some(TargetComparison { target: Old(target), steps, equal, other })
}

fn only_moves(instruction: &NewInstruction) -> bool {
    use Mnemonic::{Lea, Mov, Movsx, Movsxd, Movzx};
    matches!(instruction.mnemonic(), Mov | Lea | Movzx | Movsx | Movsxd) && instruction.op0_register().is_gpr()
}

/// `mov $0, %reg` stands for `xor %reg, %reg`, which would spoil the comparison's flags. Both sets of flags are dead.
fn both_clear(old: &OldInstruction, new: &NewInstruction) -> bool {
    matches!(old.code(), Code::Xor_rm32_r32 | Code::Xor_r32_rm32)
        && new.code() == Code::Mov_r32_imm32
        && [old.op0_register(), old.op1_register()] == [new.op0_register(); 2]
        && new.immediate32() == 0
}

pub fn early_comparison(pair: &Pair, first: &OldInstruction, load: &NewInstruction) -> Option<EarlyComparison<X86_64>> {
    (load.code() == Code::Lea_r64_m && load.memory_base() == Register::RIP).then_some(())?;
    let (borrowed, comparison) = (load.op0_register(), pair.new.decode(load.end()));
    (comparison.code() == Code::Cmp_rm64_r64 && comparison.op1_register() == borrowed).then_some(())?;
    let access = access(first, &mut InstructionInfoFactory::new());
    (access.replaces & !access.reads & location(borrowed) != 0).then_some(())?;

    let operand = [comparison.op0_register(), comparison.memory_base(), comparison.memory_index()];
    let (mut old, mut new, mut crossed) = (*first, comparison, Vec::new());
    while !old.is_call_near() && !old.is_call_near_indirect() {
        new = pair.new.decode(new.end());
        let written = location(new.op0_register());
        let keeps_operand = operand.iter().all(|&register| location(register) != written);
        // A fault may lead to a landing pad, which must find these as the original leaves them.
        (written & (X86_64::CALLEE_SAVED | location(Register::RSP)) == 0).then_some(())?;
        let is_twin = old == new || both_clear(&old, &new);
        (is_twin && only_moves(&new) && keeps_operand && crossed.len() < MOST_CROSSED).then_some(())?;
        crossed.push((old.at(), new.at()));
        old = pair.old.decode(old.end());
    }
    // A direct call must lead to a PLT entry, whose jump has the operand.
    let transfer = if old.is_call_near() { pair.old.skip_idle(old.target()) } else { old };
    let reads_slot = transfer.is_jmp_near_indirect() && transfer.memory_base() == Register::RIP;
    let is_its_operand = (!old.is_call_near() || reads_slot) && same_first_operand(&comparison, &transfer);
    let (equal, other) =
        outcomes(pair, new.end(), ConditionCode::e).filter(|_| is_its_operand && !crossed.is_empty())?;
    let (target, added) = (Old(load.memory_displacement64()), [load.at(), comparison.at()]);
    Some(EarlyComparison { target, added, branch: new.end(), crossed, call: old, equal, other })
}
