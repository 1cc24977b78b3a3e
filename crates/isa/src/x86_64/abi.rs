//! The facts of the System V ABI for x86-64.

use super::registers::{RAX, RBP, RDX, RSP};
use crate::model::abi::{Abi, Costs, DynamicRelocation, JumpForm, StaticRelocation, Unwinding};
use crate::model::fixup::{Field, FixupKind};
use crate::model::registers::{Flags, RegisterSet};
use iced_x86::RflagsBits as Bits;
use object::elf::{self, RelocationType};

/// A jump ends in its distance, which counts from the end of the instruction.
const fn jump(bytes: u32, kind: FixupKind, field_bytes: u32) -> JumpForm {
    JumpForm { bytes, field: Field { offset: bytes - field_bytes, kind, addend: -(field_bytes as i32) } }
}

pub const ABI: Abi = Abi {
    page_bytes: 4096,
    plt_alignment: 8,
    stack_pointer: RSP,
    frame_pointer: RBP,
    // rdi, rsi, rdx, rcx, r8 and r9.
    arguments: RegisterSet(0b11_1100_0110),
    third_argument: RDX,
    context_pc_offset: 0xa8,
    first_result: RAX,
    results: RegisterSet(0b101),
    // The arguments, rax, r10 and r11.
    caller_saved: RegisterSet(0b1111_1100_0111),
    status_flags: Flags((Bits::OF | Bits::SF | Bits::ZF | Bits::AF | Bits::CF | Bits::PF) as u8),
    // endbr64
    landing_marker: b"\xf3\x0f\x1e\xfa",
    // int3
    trap_byte: 0xcc,
    jumps: [jump(2, FixupKind::Relative8, 1), jump(5, FixupKind::Relative32, 4)],
    branches: [jump(2, FixupKind::Relative8, 1), jump(6, FixupKind::Relative32, 4)],
    unwinding: Unwinding {
        stack_pointer: 7,
        frame_pointer: 6,
        return_address: 16,
        // rbx, rbp, rsp, and r12 to r15.
        preserved: &[3, 6, 7, 12, 13, 14, 15],
        exception_data: 0..2,
        code_alignment: 1,
        data_alignment: -8,
        // A call pushes the return address.
        cfa_at_entry: 8,
        return_address_slot: 1,
        sframe_abi: 3,
    },
    costs: Costs { call: 5, promotion: 8, branch: 4, block_end: 3 },
    perf_registers: ([0, 2, 3, 1, 7, 6, 4, 5, 16, 17, 18, 19, 20, 21, 22, 23], 9),
};

pub fn abi() -> &'static Abi {
    &ABI
}

pub fn dynamic_relocation(kind: RelocationType) -> Option<DynamicRelocation> {
    Some(match kind {
        elf::R_X86_64_RELATIVE => DynamicRelocation::Relative,
        elf::R_X86_64_IRELATIVE => DynamicRelocation::Resolver,
        elf::R_X86_64_JUMP_SLOT | elf::R_X86_64_GLOB_DAT => DynamicRelocation::Slot,
        elf::R_X86_64_64 => DynamicRelocation::Word,
        elf::R_X86_64_32 | elf::R_X86_64_PC32 | elf::R_X86_64_PC64 => DynamicRelocation::Derived,
        _ => return None,
    })
}

pub fn static_relocation(kind: RelocationType) -> Option<StaticRelocation> {
    Some(match kind {
        elf::R_X86_64_64 | elf::R_X86_64_32 | elf::R_X86_64_32S => StaticRelocation::Address,
        elf::R_X86_64_PC32 | elf::R_X86_64_PLT32 => StaticRelocation::ShortDistance,
        elf::R_X86_64_PC64 | elf::R_X86_64_GOTOFF64 | elf::R_X86_64_PLTOFF64 => StaticRelocation::LongDistance,
        _ => return None,
    })
}
