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

use super::values::Effects;
use super::{CALLER_SAVED, Flow, Operand, Register, decoder, flow};
use crate::Address;
use iced_x86::{Code, Instruction, Mnemonic, OpKind};
use std::ops::Range;

pub const MOST_CROSSED: usize = 4;

pub struct Lender {
    pub register: Register,
    /// The instructions between the comparison and the call. Where one clears a register by `xor`,
    /// which would change the flags, that register is given too.
    pub crossed: Vec<(Range<Address>, Option<Register>)>,
}

fn cleared(instruction: &Instruction) -> Option<Register> {
    let is_xor = matches!(instruction.code(), Code::Xor_rm32_r32 | Code::Xor_r32_rm32);
    Register::of(instruction.op0_register())
        .filter(|_| is_xor && instruction.op0_register() == instruction.op1_register())
}

/// `before` is straight code that starts at `address` and is followed by a call through `operand`.
pub fn find(before: &[u8], address: Address, operand: Operand) -> Option<Lender> {
    let instructions: Vec<_> = decoder(before, address).into_iter().collect();
    // A branch that skips a `lock` prefix is copied within its block, and may land among these.
    instructions.iter().all(|instruction| flow(instruction) != Flow::Branch).then_some(())?;
    let (mut effects, mut crossed) = (Effects::default(), Vec::new());
    for instruction in instructions.iter().rev().take(MOST_CROSSED) {
        let only_moves = matches!(
            instruction.mnemonic(),
            Mnemonic::Mov | Mnemonic::Lea | Mnemonic::Movzx | Mnemonic::Movsx | Mnemonic::Movsxd
        );
        let can_cross = only_moves && instruction.op0_kind() == OpKind::Register || cleared(instruction).is_some();
        // If anything here faults, a landing pad may still read what a callee has to keep.
        let register = Register::of(instruction.op0_register())
            .filter(|&it| can_cross && CALLER_SAVED & it.bit() != 0 && !operand.uses(it))?;
        crossed.insert(0, (instruction.ip32()..instruction.next_ip32(), cleared(instruction)));
        let effect = effects.of(instruction);
        if effect.replaced & !effect.read & register.bit() != 0 {
            return Some(Lender { register, crossed });
        }
    }
    None
}
