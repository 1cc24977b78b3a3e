//! Which way an interrupted program was about to branch, as far as its registers tell.
//!
//! An interrupt mostly comes just behind a load, and the next instructions often test what was loaded.

use super::decode::{Decoder, Instruction};
use super::effects::Effects;
use super::registers::{holding, is_high_byte};
use crate::model::operands::{Condition, Test};
use crate::model::registers::{Register, RegisterValues, SampledRegisters};
use hotcold_ids::{Address, Space};
use iced_x86::{FlowControl, Mnemonic, OpKind};

const MOST_STEPS: usize = 24;
const CARRY: u64 = 1 << 0;
const ZERO: u64 = 1 << 6;
const SIGN: u64 = 1 << 7;
const OVERFLOW: u64 = 1 << 11;

pub fn look_ahead<'c, S: Space>(
    mut at: Address<S>,
    registers: &SampledRegisters,
    code_at: impl Fn(Address<S>) -> &'c [u8],
    mut branch: impl FnMut(Address<S>, Address<S>),
) {
    let (effects, flags) = (Effects::new(), Some(registers.flags));
    let mut emulator = Emulator { effects, general: RegisterValues::default(), flags };
    (0..).zip(registers.general).for_each(|(number, value)| emulator.general.set(Register(number), value));
    let decode = |at: Address<S>| Decoder::new(code_at(at), at.get()).next();
    for _ in 0..MOST_STEPS {
        let Some(instruction) = decode(at) else { return };
        at = match instruction.flow_control() {
            FlowControl::Next => {
                emulator.run(&instruction);
                instruction.end()
            }
            FlowControl::UnconditionalBranch => instruction.target(),
            _ => {
                let known = instruction.condition().zip(emulator.flags);
                let Some(taken) = known.and_then(|(condition, flags)| holds(condition, flags)) else { return };
                let to = if taken { instruction.target() } else { instruction.end() };
                // In new code, a branch and the jump behind it may stand for one old branch.
                let onward = decode(to).filter(|onward| onward.is_jmp_short_or_near());
                branch(at, onward.map_or(to, |jump| jump.target()));
                to
            }
        };
    }
}

/// Runs the simplest arithmetic on the values that are known. All else makes them unknown.
struct Emulator {
    effects: Effects,
    general: RegisterValues<u64>,
    flags: Option<u64>,
}

impl Emulator {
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
        // Narrower writes keep a part of the old value.
        let whole = holding(destination).filter(|&register| destination.size() >= 4 && written.contains(register));
        self.general.step(written, whole.zip(value).map(|(to, value)| (to, value & mask(destination.size()))));
    }

    fn operand(&self, instruction: &Instruction, index: u32) -> Option<u64> {
        match instruction.op_kinds().nth(index as usize)? {
            OpKind::Register => {
                let part = instruction.op_register(index);
                let shift = if is_high_byte(part) { 8 } else { 0 };
                Some(self.general.get(holding(part)?)? >> shift & mask(part.size()))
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

fn holds(condition: Condition, flags: u64) -> Option<bool> {
    let [carry, zero, sign, overflow] = [CARRY, ZERO, SIGN, OVERFLOW].map(|flag| flags & flag != 0);
    let result = match condition.test {
        Test::Overflow => overflow,
        Test::Below => carry,
        Test::Equal => zero,
        Test::BelowOrEqual => carry || zero,
        Test::Negative => sign,
        Test::Parity => return None,
        Test::Less => sign != overflow,
        Test::LessOrEqual => sign != overflow || zero,
    };
    Some(result != condition.is_negated)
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
            let (registers, mut found) = (SampledRegisters { general: [rax; 16], flags: 0 }, Vec::new());
            let code_at = |at: hotcold_ids::InputAddr| &code[at.get() as usize..];
            look_ahead(Address::ZERO, &registers, code_at, |from, to| found.push((from.get(), to.get())));
            found
        };
        assert_eq!(branches(0x8000_0000), [(0, 2), (7, 9)]);
        assert_eq!(branches(0xffff_ffff_0000_0100), [(0, 2), (7, 10), (13, 9)]);
        assert_eq!(branches(1), [(0, 2), (7, 10), (13, 15)]);
    }
}
