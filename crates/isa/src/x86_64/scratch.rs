//! Finds a register that a promoted call may use without saving it.
//!
//! Position-independent code needs a register to compare a call's target with a function's address.
//! One of the instructions that set the arguments up usually overwrites a register, so the comparison
//! goes before that instruction, and the branch stays behind it:
//!
//! ```text
//! mov %rbx, %rdi            lea usual(%rip), %rdi
//! call *16(%rax)            cmp %rdi, 16(%rax)
//!                           mov %rbx, %rdi
//!                           jne other
//! ```

use super::abi::ABI;
use super::decode::{Decoder, Instruction};
use super::effects::Effects;
use super::registers::holding;
use crate::model::idioms::{FreeRegister, MOST_CROSSED};
use crate::model::operands::{Flow, Operand};
use crate::model::registers::Register;
use hotcold_ids::InputAddr;
use iced_x86::{Code, Mnemonic, OpKind};

/// The register of `xor %eax, %eax` and the like.
fn cleared(instruction: &Instruction) -> Option<Register> {
    let is_xor = matches!(instruction.code(), Code::Xor_rm32_r32 | Code::Xor_r32_rm32);
    holding(instruction.op0_register()).filter(|_| is_xor && instruction.op0_register() == instruction.op1_register())
}

pub fn free_register(before: &[u8], address: InputAddr, operand: Operand) -> Option<FreeRegister> {
    use Mnemonic::{Lea, Mov, Movsx, Movsxd, Movzx};
    let instructions: Vec<_> = Decoder::new(before, address.get()).collect();
    // A branch that skips a `lock` prefix is copied within its block, and may land among these.
    instructions.iter().all(|instruction| instruction.flow() != Flow::Branch).then_some(())?;
    let (mut effects, mut crossed) = (Effects::new(), Vec::new());
    for instruction in instructions.iter().rev().take(MOST_CROSSED) {
        let only_moves = matches!(instruction.mnemonic(), Mov | Lea | Movzx | Movsx | Movsxd);
        let can_cross = only_moves && instruction.op0_kind() == OpKind::Register || cleared(instruction).is_some();
        // If anything here faults, a landing pad may still read what a callee has to keep.
        let register = holding(instruction.op0_register())
            .filter(|&it| can_cross && ABI.caller_saved.contains(it) && !operand.uses(it))?;
        crossed.insert(0, (instruction.address()..instruction.end(), cleared(instruction)));
        let effect = effects.of(instruction);
        if (effect.replaced & !effect.read).contains(register) {
            return Some(FreeRegister { register, crossed });
        }
    }
    None
}
