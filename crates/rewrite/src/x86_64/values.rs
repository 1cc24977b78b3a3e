//! What instructions do to the general registers, and which known addresses those hold.

use super::{CALLER_SAVED, Flow, Register, flow};
use crate::Address;
use crate::elf::to_address;
use iced_x86::{Code, Instruction, InstructionInfoFactory, InstructionInfoOptions, OpAccess};

/// Sets of registers, as [`Register::bit`]s.
#[derive(Clone, Copy, Default)]
pub struct Effect {
    pub read: u16,
    /// Possibly changed.
    pub written: u16,
    /// Certainly changed in all bits.
    pub replaced: u16,
}

pub struct Effects(InstructionInfoFactory);

impl Default for Effects {
    fn default() -> Self {
        Self(InstructionInfoFactory::new())
    }
}

impl Effects {
    pub fn of(&mut self, instruction: &Instruction) -> Effect {
        let mut effect = Effect::default();
        if matches!(instruction.code(), Code::Syscall | Code::Int_imm8) {
            let written = Register::RAX.bit() | Register::RCX.bit() | Register::R11.bit();
            return Effect { read: u16::MAX, written, replaced: 0 };
        }
        for used in self.0.info_options(instruction, InstructionInfoOptions::NO_MEMORY_USAGE).used_registers() {
            let Some(bit) = Register::of(used.register()).map(Register::bit) else { continue };
            let wide = if used.register().size() >= 4 { bit } else { 0 };
            let access = used.access();
            if matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::ReadWrite | OpAccess::ReadCondWrite) {
                effect.read |= bit;
            }
            if matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite) {
                effect.written |= bit;
            }
            if access == OpAccess::Write {
                effect.replaced |= wide;
            }
        }
        effect
    }
}

/// For each register, the address that it holds on every path seen so far.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Values([Address; 16]);

impl Values {
    const VARIES: Address = Address::MAX;
    pub const UNKNOWN: Self = Self([Self::VARIES; 16]);

    pub fn get(&self, register: Register) -> Option<Address> {
        Some(self.0[register.index()]).filter(|&value| value != Self::VARIES)
    }

    /// The unwinder restores only what every callee keeps.
    pub fn after_unwinding(&self) -> Self {
        Self(std::array::from_fn(|n| if CALLER_SAVED >> n & 1 == 0 { self.0[n] } else { Self::VARIES }))
    }

    pub fn known(&self) -> impl Iterator<Item = Address> {
        self.0.into_iter().filter(|&value| value != Self::VARIES)
    }

    /// Adds a path to those in `seen`, and tells whether that changed anything.
    pub fn merge_into(&self, seen: &mut Option<Self>) -> bool {
        let merged = seen.map_or(*self, |seen| {
            Self(std::array::from_fn(|n| if seen.0[n] == self.0[n] { seen.0[n] } else { Self::VARIES }))
        });
        seen.replace(merged) != Some(merged)
    }

    pub fn step(&mut self, instruction: &Instruction, effect: Effect) {
        let mut written = effect.written
            | match flow(instruction) {
                // A compiler that knows the callee may keep a value in any register but those of results.
                Flow::Call => Register::RAX.bit() | Register::RDX.bit(),
                Flow::IndirectCall => CALLER_SAVED,
                _ => 0,
            };
        let result = match instruction.code() {
            Code::Lea_r64_m if instruction.is_ip_rel_memory_operand() => {
                to_address(instruction.ip_rel_memory_address())
            }
            Code::Mov_r32_imm32 | Code::Mov_rm64_imm32 | Code::Mov_r64_imm64 => to_address(instruction.immediate(1)),
            Code::Mov_r64_rm64 | Code::Mov_rm64_r64 => {
                Register::whole(instruction.op1_register()).and_then(|source| self.get(source))
            }
            _ => None,
        };
        while written != 0 {
            self.0[written.trailing_zeros() as usize] = Self::VARIES;
            written &= written - 1;
        }
        if let Some((register, value)) = Register::of(instruction.op0_register()).zip(result) {
            self.0[register.index()] = value;
        }
    }
}
