//! Which way an interrupted program was about to branch, as far as its registers tell.
//!
//! An interrupt mostly comes just behind a load, and the next instructions often test what was loaded.

use super::values::Effects;
use super::{Register, decoder};
use crate::Address;
use iced_x86::{ConditionCode, FlowControl, Instruction, Mnemonic, OpKind, Register as Part};

const MOST_STEPS: usize = 24;
const CARRY: u64 = 1 << 0;
const ZERO: u64 = 1 << 6;
const SIGN: u64 = 1 << 7;
const OVERFLOW: u64 = 1 << 11;

#[derive(Clone, Copy)]
pub struct Registers {
    /// By their numbers in instruction encodings.
    pub general: [u64; 16],
    pub flags: u64,
}

#[derive(Default)]
pub struct Foresight {
    effects: Effects,
    general: [Option<u64>; 16],
    flags: Option<u64>,
}

impl Foresight {
    /// Tells `branch` of each conditional branch that is certain to come, and where it goes.
    pub fn follow<'c>(
        &mut self,
        (mut at, registers): (Address, &Registers),
        code_at: impl Fn(Address) -> &'c [u8],
        mut branch: impl FnMut(Address, Address),
    ) {
        (self.general, self.flags) = (registers.general.map(Some), Some(registers.flags));
        for _ in 0..MOST_STEPS {
            let instruction = decoder(code_at(at), at).decode();
            let (target, next) = (instruction.near_branch_target() as Address, instruction.next_ip32());
            at = match instruction.flow_control() {
                FlowControl::Next => {
                    self.run(&instruction);
                    next
                }
                FlowControl::UnconditionalBranch => target,
                FlowControl::ConditionalBranch if instruction.is_jcc_short_or_near() => {
                    let Some(taken) = self.flags.and_then(|flags| holds(instruction.condition_code(), flags)) else {
                        return;
                    };
                    let to = if taken { target } else { next };
                    // In new code, a branch and the jump behind it may stand for one old branch.
                    let onward = decoder(code_at(to), to).decode();
                    branch(at, if onward.is_jmp_short_or_near() { onward.near_branch_target() as Address } else { to });
                    to
                }
                _ => return,
            };
        }
    }

    fn run(&mut self, instruction: &Instruction) {
        let (destination, mnemonic) = (instruction.op0_register(), instruction.mnemonic());
        let (left, right) = (self.operand(instruction, 0), self.operand(instruction, 1));
        let computed = left.zip(right).and_then(|(left, right)| compute(mnemonic, left, right, destination.size()));
        let value =
            if matches!(mnemonic, Mnemonic::Mov | Mnemonic::Movzx) { right } else { computed.map(|both| both.0) };
        if instruction.rflags_modified() != 0 {
            self.flags = computed.map(|both| both.1);
        }
        let written = self.effects.of(instruction).written;
        for (number, slot) in self.general.iter_mut().enumerate().filter(|(number, _)| written >> number & 1 == 1) {
            // Narrower writes keep a part of the old value.
            let is_whole = destination.size() >= 4 && Register::of(destination).is_some_and(|it| it.index() == number);
            *slot = value.filter(|_| is_whole).map(|value| value & mask(destination.size()));
        }
    }

    fn operand(&self, instruction: &Instruction, index: u32) -> Option<u64> {
        match instruction.op_kinds().nth(index as usize)? {
            OpKind::Register => {
                let part = instruction.op_register(index);
                let shift = if matches!(part, Part::AH | Part::BH | Part::CH | Part::DH) { 8 } else { 0 };
                Some(self.general[Register::of(part)?.index()]? >> shift & mask(part.size()))
            }
            _ => instruction.try_immediate(index).ok(),
        }
    }
}

fn mask(bytes: usize) -> u64 {
    u64::MAX >> (64 - 8 * bytes)
}

/// The result and the flags.
fn compute(mnemonic: Mnemonic, left: u64, right: u64, bytes: usize) -> Option<(u64, u64)> {
    // Shifted to the top, operands of any width carry and overflow as whole words do.
    let spare = 64usize.checked_sub(8 * bytes).filter(|&spare| spare < 64)?;
    let (a, b) = (left << spare, right << spare);
    let ((result, carry), overflow) = match mnemonic {
        Mnemonic::Cmp | Mnemonic::Sub => (a.overflowing_sub(b), (a as i64).overflowing_sub(b as i64).1),
        Mnemonic::Add => (a.overflowing_add(b), (a as i64).overflowing_add(b as i64).1),
        Mnemonic::Test | Mnemonic::And => ((a & b, false), false),
        Mnemonic::Or => ((a | b, false), false),
        Mnemonic::Xor => ((a ^ b, false), false),
        _ => return None,
    };
    let flags = [(carry, CARRY), (result == 0, ZERO), ((result as i64) < 0, SIGN), (overflow, OVERFLOW)];
    Some((result >> spare, flags.iter().filter(|flag| flag.0).map(|flag| flag.1).sum()))
}

fn holds(condition: ConditionCode, flags: u64) -> Option<bool> {
    let [carry, zero, sign, overflow] = [CARRY, ZERO, SIGN, OVERFLOW].map(|flag| flags & flag != 0);
    // Conditions come in pairs, each with its inverse. Parity is not followed.
    let number = (condition as usize).checked_sub(1)?;
    let less = sign != overflow;
    let pairs = [
        Some(overflow),
        Some(carry),
        Some(zero),
        Some(carry || zero),
        Some(sign),
        None,
        Some(less),
        Some(less || zero),
    ];
    Some(pairs[number / 2]? != (number % 2 == 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn branches_are_followed_until_memory_decides() {
        let code = [
            0x74, 0x00, // 0: je 2
            0x89, 0xc1, // 2: mov ecx, eax
            0x83, 0xf9, 0xff, // 4: cmp ecx, -1
            0x7f, 0x01, // 7: jg 10
            0xc3, // 9: ret
            0xf6, 0xc4, 0x01, // 10: test ah, 1
            0x75, 0xfa, // 13: jne 9
            0x48, 0x8b, 0x00, // 15: mov rax, [rax]
            0x48, 0x85, 0xc0, // 18: test rax, rax
            0x74, 0xf2, // 21: je 9
        ];
        let branches = |rax| {
            let (registers, mut found) = (Registers { general: [rax; 16], flags: 0 }, Vec::new());
            Foresight::default().follow((0, &registers), |at| &code[at as usize..], |from, to| found.push((from, to)));
            found
        };
        assert_eq!(branches(0x8000_0000), [(0, 2), (7, 9)]);
        assert_eq!(branches(0xffff_ffff_0000_0100), [(0, 2), (7, 10), (13, 9)]);
        assert_eq!(branches(1), [(0, 2), (7, 10), (13, 15)]);
    }
}
