//! Counts executed instructions by what they do to the flow of control.

use super::{Flow, decoder, flow};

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
    pub(crate) fn add(&mut self, bytes: &[u8], count: u64) {
        let count = u128::from(count);
        for instruction in decoder(bytes, 0) {
            self.instructions += count;
            match flow(&instruction) {
                Flow::Branch => self.branches += count,
                Flow::Jump => self.jumps += count,
                Flow::IndirectJump => self.indirect_jumps += count,
                Flow::Call | Flow::IndirectCall => self.calls += count,
                Flow::Return => self.returns += count,
                Flow::Next | Flow::Trap => {}
            }
        }
    }
}

/// The length of the instructions up to and with the first that may go elsewhere.
pub fn straight_length(bytes: &[u8]) -> u32 {
    decoder(bytes, 0).into_iter().find(|instruction| flow(instruction) != Flow::Next).map_or(0, |last| last.next_ip32())
}
