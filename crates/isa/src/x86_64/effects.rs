//! Which general registers an instruction reads and writes.

use super::decode::Instruction;
use super::registers::{R11, RAX, RCX, holding};
use crate::model::operands::Effect;
use crate::model::registers::RegisterSet;
use iced_x86::{Code, InstructionInfoFactory, InstructionInfoOptions, OpAccess};

pub struct Effects(InstructionInfoFactory);

impl Effects {
    pub(crate) fn new() -> Self {
        Self(InstructionInfoFactory::new())
    }

    pub fn of(&mut self, instruction: &Instruction) -> Effect {
        use OpAccess::{CondRead, CondWrite, Read, ReadCondWrite, ReadWrite, Write};
        if matches!(instruction.code(), Code::Syscall | Code::Int_imm8) {
            let written = RegisterSet::of(RAX) | RegisterSet::of(RCX) | RegisterSet::of(R11);
            return Effect { read: RegisterSet::ALL, written, replaced: RegisterSet::NONE };
        }
        let mut effect = Effect::default();
        for used in self.0.info_options(instruction, InstructionInfoOptions::NO_MEMORY_USAGE).used_registers() {
            let Some(register) = holding(used.register()).map(RegisterSet::of) else { continue };
            if matches!(used.access(), Read | CondRead | ReadWrite | ReadCondWrite) {
                effect.read |= register;
            }
            if matches!(used.access(), Write | CondWrite | ReadWrite | ReadCondWrite) {
                effect.written |= register;
            }
            // A write of one or two bytes keeps the rest of the register.
            if used.access() == Write && used.register().size() >= 4 {
                effect.replaced |= register;
            }
        }
        effect
    }
}
