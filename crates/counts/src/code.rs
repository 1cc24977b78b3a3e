//! Small questions about code that has not been lifted.

use hotcold_binary::Binary;
use hotcold_ids::{AddressRange, InputAddr};
use hotcold_isa::{Arch, Flow, Instruction};
use std::ops::Range;

/// A hash of each stretch of code between branches, which does not depend on registers. Sorted, and each once.
pub fn stretches(binary: &Binary, range: Range<InputAddr>) -> Vec<u64> {
    let (arch, bytes) = (binary.arch(), binary.elf.bytes(range.clone()));
    let (mut hashes, mut start) = (Vec::new(), range.start);
    for end in arch.decode(bytes, range.start).filter(|instruction| instruction.flow() != Flow::Next) {
        let stretch = &bytes[(start - range.start) as usize..(end.address() - range.start) as usize];
        hashes.push(arch.signature(stretch, start, |_| 0)[1]);
        start = end.end();
    }
    hashes.sort_unstable();
    hashes.dedup();
    hashes
}

/// Where the last instruction of some code starts, padding aside.
pub fn last_instruction(binary: &Binary, range: Range<InputAddr>) -> InputAddr {
    let instructions = binary.arch().decode(binary.elf.bytes(range.clone()), range.start);
    instructions.filter(|instruction| !instruction.is_padding()).last().map_or(range.start, |last| last.address())
}

/// How many of the bytes between two functions come before the padding that aligns the second.
pub fn unpadded_length(arch: Arch, bytes: &[u8]) -> u32 {
    let gap = InputAddr::ZERO.spanning(bytes.len());
    let is_filler = |instruction: &Instruction| {
        instruction.is_padding()
            || instruction.is_trap()
            // Assemblers begin long padding with a jump over it.
            || instruction.flow() == Flow::Jump && instruction.target() == gap.end
            || bytes[(instruction.address() - gap.start) as usize..][..instruction.range().size()].iter().all(|&byte| byte == 0)
    };
    let code = arch.decode(bytes, gap.start).filter(|instruction| !is_filler(instruction));
    code.last().map_or(0, |last| last.end() - gap.start)
}
