//! Whether the code at an address needs the status flags that were set before it.

use crate::elf::Elf;
use hotcold_ids::InputAddr;
use hotcold_isa::{Flags, Flow};

/// If so many instructions do not settle the question, the flags count as needed.
const SEARCH_LIMIT: usize = 2000;

/// Whether the code at `start` may read one of `flags` before it writes it. Direct jumps and calls
/// are followed. By the ABI, nothing is passed in the flags through a pointer or by a return.
pub fn needs_flags(elf: &Elf, start: InputAddr, flags: Flags) -> bool {
    let (mut budget, mut pending, mut seen) = (SEARCH_LIMIT, Vec::new(), Vec::new());
    let mut path = Some((start, flags));
    while let Some((address, mut flags)) = path.take().or_else(|| pending.pop()) {
        for instruction in elf.arch.decode(elf.bytes_at(address), address) {
            budget = budget.saturating_sub(1);
            if budget == 0 || instruction.flags_read().intersects(flags) {
                return true;
            }
            flags = flags & !instruction.flags_killed();
            let (flow, onward) = (instruction.flow(), (instruction.target(), flags));
            if !flags.is_empty() && matches!(flow, Flow::Call | Flow::Jump | Flow::Branch) && !seen.contains(&onward) {
                seen.push(onward);
                pending.push(onward);
            }
            if flags.is_empty() || instruction.is_trap() || !matches!(flow, Flow::Next | Flow::Branch) {
                break;
            }
        }
    }
    false
}
