//! On x86-64 a call pushes its return address, and a forwarding jump is `jmp rel32`.

use crate::arch::Arch;

pub const JUMP_BYTES: u64 = 5;
pub const ARCH: Arch = Arch { jump_bytes: JUMP_BYTES, stack_pointer: gimli::X86_64::RSP, pushed_by_call: 8 };
