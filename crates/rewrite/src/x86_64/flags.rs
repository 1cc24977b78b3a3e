//! The status flags: which instructions end their life, and whether the code at an address needs them.

use super::{Flow, decoder, flow, is_trap};
use crate::Address;
use crate::elf::Elf;
use iced_x86::{Code, Instruction, Mnemonic, OpKind, RflagsBits};

pub const STATUS_FLAGS: u32 =
    RflagsBits::OF | RflagsBits::SF | RflagsBits::ZF | RflagsBits::AF | RflagsBits::CF | RflagsBits::PF;
/// If so many instructions do not settle the question, the flags count as needed.
const SEARCH_LIMIT: usize = 2000;

/// The flags that an instruction certainly changes.
pub fn flags_killed(instruction: &Instruction) -> u32 {
    use Mnemonic::{Rcl, Rcr, Rol, Ror, Sal, Sar, Shl, Shld, Shr, Shrd};
    let modified = instruction.rflags_modified() & STATUS_FLAGS;
    if modified == 0 {
        return 0;
    }
    let count_may_be_zero = match instruction.mnemonic() {
        Shl | Sal | Shr | Sar | Rol | Ror | Rcl | Rcr | Shld | Shrd => {
            instruction.op_kind(instruction.op_count() - 1) == OpKind::Register
        }
        _ => instruction.is_string_instruction(),
    };
    if count_may_be_zero || matches!(instruction.code(), Code::Syscall | Code::Int_imm8 | Code::Int3) {
        0
    } else {
        modified
    }
}

/// Whether the code at `start` may read one of `flags` before it writes it. Direct jumps and calls
/// are followed. By the ABI, nothing is passed in the flags through a pointer or by a return.
pub fn needs_flags(elf: &Elf, start: Address, flags: u32) -> bool {
    let (mut budget, mut pending, mut seen) = (SEARCH_LIMIT, Vec::new(), Vec::new());
    let mut path = Some((start, flags));
    while let Some((address, mut flags)) = path.take().or_else(|| pending.pop()) {
        for instruction in decoder(elf.bytes_at(address), address) {
            budget = budget.saturating_sub(1);
            if budget == 0 || instruction.rflags_read() & flags != 0 {
                return true;
            }
            flags &= !flags_killed(&instruction);
            let (flow, onward) = (flow(&instruction), (instruction.near_branch_target() as Address, flags));
            if flags != 0 && matches!(flow, Flow::Call | Flow::Jump | Flow::Branch) && !seen.contains(&onward) {
                seen.push(onward);
                pending.push(onward);
            }
            if flags == 0 || is_trap(&instruction) || !matches!(flow, Flow::Next | Flow::Branch) {
                break;
            }
        }
    }
    false
}
