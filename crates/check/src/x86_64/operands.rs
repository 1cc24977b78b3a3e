//! Registers and memory operands, in the checker's neutral terms.
//!
//! A general register has parts of 1, 2, 4 and 8 bytes. Writing four bytes clears the upper half;
//! writing fewer leaves the rest as it was.

use crate::isa::{self, Access, Locations, REGISTERS};
use iced_x86::{Instruction, InstructionInfoFactory, InstructionInfoOptions, Mnemonic, OpAccess, OpKind, Register};

/// OF, SF, ZF, AF, CF and PF, as iced-x86 numbers them.
pub const STATUS_FLAGS: Locations = 0x3f;

/// The general register that `part` is a part of, if any.
pub fn general(part: Register) -> Option<isa::Register> {
    part.is_gpr().then(|| isa::Register(part.full_register().number() as u8))
}

pub fn location(part: Register) -> Locations {
    general(part).map_or(0, isa::Register::location)
}

/// For constants. The registers must be whole ones.
pub const fn locations(registers: &[Register]) -> Locations {
    match registers {
        [] => 0,
        [first, rest @ ..] => isa::Register(*first as u8 - Register::RAX as u8).location() | locations(rest),
    }
}

pub fn flags_modified(instruction: &Instruction) -> Locations {
    Locations::from(instruction.rflags_modified()) & STATUS_FLAGS
}

pub fn access(instruction: &Instruction, factory: &mut InstructionInfoFactory) -> Access {
    if matches!(instruction.mnemonic(), Mnemonic::Syscall | Mnemonic::Int) {
        let may_write = locations(&[Register::RAX, Register::RCX, Register::R11]);
        return Access { reads: REGISTERS, may_write, replaces: 0 };
    }
    let mut access = Access::default();
    for used in factory.info_options(instruction, InstructionInfoOptions::NO_MEMORY_USAGE).used_registers() {
        let (register, kind) = (location(used.register()), used.access());
        let if_so = |condition: bool| if condition { register } else { 0 };
        access.reads |= if_so(!matches!(kind, OpAccess::Write | OpAccess::CondWrite | OpAccess::None));
        access.may_write |= if_so(!matches!(kind, OpAccess::Read | OpAccess::CondRead | OpAccess::None));
        access.replaces |= if_so(kind == OpAccess::Write && used.register().size() >= 4);
    }
    access
}

/// Whether the first operands of two instructions are one register, or one word of memory.
pub fn same_first_operand(one: &Instruction, other: &Instruction) -> bool {
    let memory = |of: &Instruction| {
        let segment = Some(of.memory_segment()).filter(|segment| matches!(segment, Register::FS | Register::GS));
        (of.memory_base(), of.memory_index(), of.memory_index_scale(), of.memory_displacement64(), segment)
    };
    match (one.op0_kind(), other.op0_kind()) {
        (OpKind::Register, OpKind::Register) => one.op0_register() == other.op0_register(),
        (OpKind::Memory, OpKind::Memory) => memory(one) == memory(other),
        _ => false,
    }
}

/// Whether an indirect branch must land on `endbr64`. The prefix `notrack`, which is that of `ds`, exempts it.
pub fn is_tracked(branch: &Instruction) -> bool {
    branch.segment_prefix() != Register::DS
}
