//! The facts of an architecture's ABI, and the sizes that decisions are based on.

use super::fixup::Field;
use super::registers::{Flags, Register, RegisterSet};
use std::ops::Range;

/// How many of the registers that DWARF numbers may have an unwind rule.
pub const UNWIND_COLUMNS: usize = 33;

pub struct Abi {
    /// Segments start at multiples of this.
    pub page_bytes: u32,
    /// The entries of the procedure linkage table (PLT) start at multiples of this.
    pub plt_alignment: usize,
    pub stack_pointer: Register,
    pub frame_pointer: Register,
    /// The registers that pass arguments, and the one that passes a signal handler its `ucontext_t`.
    pub arguments: RegisterSet,
    pub third_argument: Register,
    /// Where a `ucontext_t` holds the address of the interrupted instruction.
    pub context_pc_offset: u64,
    pub first_result: Register,
    pub results: RegisterSet,
    /// The registers that a call may change.
    pub caller_saved: RegisterSet,
    pub status_flags: Flags,
    /// The instruction on which an indirect branch must land where the processor tracks those.
    pub landing_marker: &'static [u8],
    /// Fills the space between pieces of new code. Running it raises a signal.
    pub trap_byte: u8,
    /// Unconditional and conditional jumps, each in its short and its long form. The long ones reach everywhere.
    pub jumps: [JumpForm; 2],
    pub branches: [JumpForm; 2],
    pub unwinding: Unwinding,
    pub costs: Costs,
    /// The bits by which perf events select the [`crate::SampledRegisters`]: the general ones, and the flags.
    pub perf_registers: ([u32; 16], u32),
}

impl Abi {
    /// How much of the old code a jump to a copy overwrites.
    pub fn forwarding_bytes(&self) -> u32 {
        self.jumps[1].bytes
    }
}

/// One encoding of a direct jump.
#[derive(Clone, Copy)]
pub struct JumpForm {
    pub bytes: u32,
    pub field: Field,
}

/// How call frame information (CFI) describes this architecture. Registers have their DWARF numbers.
pub struct Unwinding {
    pub stack_pointer: u8,
    pub frame_pointer: u8,
    pub return_address: u8,
    /// The registers that every callee keeps, and that a frame can therefore be found from during a call.
    pub preserved: &'static [u8],
    /// The two in which the unwinder hands a landing pad its exception.
    pub exception_data: Range<usize>,
    /// The unit of distances in code, and that of distances on the stack.
    pub code_alignment: u64,
    pub data_alignment: i64,
    /// At a function's entry: how far the canonical frame address (CFA) lies above the stack pointer, and how many
    /// units from it the return address lies.
    pub cfa_at_entry: i32,
    pub return_address_slot: i16,
    /// The number of the ABI in the header of `.sframe`.
    pub sframe_abi: u8,
}

/// Bytes that code is taken to need before it is written.
pub struct Costs {
    pub call: u32,
    /// What a comparison and a direct call add to an indirect call.
    pub promotion: u64,
    /// A conditional branch in inlined code.
    pub branch: u32,
    /// The jumps at the end of a block whose place is not known yet.
    pub block_end: u32,
}

/// What the loader writes for a relocation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DynamicRelocation {
    /// The file's base plus the addend.
    Relative,
    /// What the resolver at the addend returns.
    Resolver,
    /// A symbol's address, into a slot of the global offset table (GOT).
    Slot,
    /// A symbol's address plus the addend, as a whole word.
    Word,
    /// Something else that is derived from a symbol.
    Derived,
}

/// What the linker wrote for a relocation that it kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StaticRelocation {
    Address,
    /// A distance of the kind that instructions hold. In code, decoding shows it too.
    ShortDistance,
    LongDistance,
}
