//! Recognizes a promoted call whose comparison stands before the last instructions that set its arguments up.
//!
//! ```text
//! lea target(%rip), %reg; cmp %reg, operand; instructions of the original; je direct
//! ```
//!
//! The first of those instructions must overwrite the register. None may change the flags, memory,
//! or a register of the operand, so that the comparison still holds at the call.

use crate::Pair;
use crate::added::{outcomes, same_operand};
use crate::liveness::{Access, location};
use crate::walk::resting;
use iced_x86::{Code, ConditionCode, Instruction, InstructionInfoFactory, Mnemonic, Register};

const MOST_CROSSED: usize = 8;
const KEPT_BY_CALLEES: [Register; 7] =
    [Register::RBX, Register::RSP, Register::RBP, Register::R12, Register::R13, Register::R14, Register::R15];

pub struct EarlyComparison {
    pub target: u64,
    /// The addresses of the copy's `lea` and `cmp`, and of its branch.
    pub added: [u64; 2],
    pub branch: u64,
    /// Each crossed instruction of the original, and its twin.
    pub crossed: Vec<(u64, u64)>,
    pub call: Instruction,
    pub equal: u64,
    pub other: u64,
}

fn only_moves(instruction: &Instruction) -> bool {
    use Mnemonic::{Lea, Mov, Movsx, Movsxd, Movzx};
    matches!(instruction.mnemonic(), Mov | Lea | Movzx | Movsx | Movsxd) && instruction.op0_register().is_gpr()
}

/// The flags that `xor` would set are dead, as the comparison's are.
fn both_clear(old: &Instruction, new: &Instruction) -> bool {
    matches!(old.code(), Code::Xor_rm32_r32 | Code::Xor_r32_rm32)
        && new.code() == Code::Mov_r32_imm32
        && [old.op0_register(), old.op1_register()] == [new.op0_register(); 2]
        && new.immediate32() == 0
}

pub fn recognize(pair: &Pair, first: &Instruction, load: &Instruction) -> Option<EarlyComparison> {
    (load.code() == Code::Lea_r64_m && load.memory_base() == Register::RIP).then_some(())?;
    let (borrowed, comparison) = (load.op0_register(), pair.new.decode(load.next_ip()));
    (comparison.code() == Code::Cmp_rm64_r64 && comparison.op1_register() == borrowed).then_some(())?;
    let access = Access::of(first, &mut InstructionInfoFactory::new());
    (access.replaces & !access.reads & location(borrowed) != 0).then_some(())?;

    let operand = [comparison.op0_register(), comparison.memory_base(), comparison.memory_index()];
    let (mut old, mut new, mut crossed) = (*first, comparison, Vec::new());
    while !old.is_call_near() && !old.is_call_near_indirect() {
        new = pair.new.decode(new.next_ip());
        let keeps_operand = operand.iter().all(|&register| location(register) != location(new.op0_register()));
        // A fault may lead to a landing pad, which must find these as the original leaves them.
        (!KEPT_BY_CALLEES.contains(&new.op0_register().full_register())).then_some(())?;
        let is_twin = old == new || both_clear(&old, &new);
        (is_twin && only_moves(&new) && keeps_operand && crossed.len() < MOST_CROSSED).then_some(())?;
        crossed.push((old.ip(), new.ip()));
        old = pair.old.decode(old.next_ip());
    }
    // A direct call must lead to an entry of the procedure linkage table.
    let transfer = if old.is_call_near() { resting(&pair.old, old.near_branch_target()) } else { old };
    let reads_slot = transfer.is_jmp_near_indirect() && transfer.memory_base() == Register::RIP;
    let is_its_operand = (!old.is_call_near() || reads_slot) && same_operand((&comparison, 0), (&transfer, 0));
    let (equal, other) =
        outcomes(&pair.new, &new, ConditionCode::e).filter(|_| is_its_operand && !crossed.is_empty())?;
    let (target, added) = (load.memory_displacement64(), [load.ip(), comparison.ip()]);
    Some(EarlyComparison { target, added, branch: new.next_ip(), crossed, call: old, equal, other })
}
