//! Counts executed instructions by what they do to the flow of control.

use hotcold_ids::InputAddr;
use hotcold_isa::{Arch, Flow};

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub instructions: u128,
    /// Conditional ones, taken or not.
    pub branches: u128,
    pub branches_taken: u128,
    pub jumps: u128,
    pub indirect_jumps: u128,
    pub calls: u128,
    pub returns: u128,
}

impl Tally {
    /// Adds `count` runs of each instruction in `bytes`. Only the caller can know the taken branches.
    pub(crate) fn add(&mut self, arch: Arch, bytes: &[u8], count: u64) {
        let count = u128::from(count);
        for instruction in arch.decode(bytes, InputAddr::ZERO) {
            self.instructions += count;
            match instruction.flow() {
                Flow::Branch => self.branches += count,
                Flow::Jump => self.jumps += count,
                Flow::IndirectJump => self.indirect_jumps += count,
                Flow::Call | Flow::IndirectCall => self.calls += count,
                Flow::Return => self.returns += count,
                Flow::Next | Flow::Invalid => {}
            }
        }
    }
}
