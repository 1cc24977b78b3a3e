//! Finished code as a list of steps, for following counts through it.

use super::{Condition, Flow, decoder, flow, is_padding, is_trap, wide_immediate};
use crate::Address;
use iced_x86::{ConditionCode, Instruction};
use std::ops::Range;

pub struct Step {
    pub range: Range<Address>,
    pub action: Action,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// With the addresses that it may hold: relative to itself, and as an immediate.
    Plain([Option<Address>; 2]),
    /// The target is `None` where it is indirect.
    Call(Option<Address>),
    Jump(Address),
    /// `loop` and `jrcxz` have no condition that could be inverted.
    Branch(Option<Condition>, Address),
    /// A return, an indirect jump, or bytes that are no instruction.
    Leave,
}

pub fn steps(bytes: &[u8], address: Address) -> impl Iterator<Item = Step> {
    decoder(bytes, address).into_iter().map(|instruction| {
        let target = instruction.near_branch_target() as Address;
        let action = match flow(&instruction) {
            Flow::Next => {
                let relative = instruction.is_ip_rel_memory_operand().then(|| instruction.ip_rel_memory_address());
                Action::Plain([relative, wide_immediate(&instruction)].map(|held| held?.try_into().ok()))
            }
            Flow::Call => Action::Call(Some(target)),
            Flow::IndirectCall => Action::Call(None),
            Flow::Jump => Action::Jump(target),
            Flow::Branch => Action::Branch(condition(&instruction), target),
            Flow::IndirectJump | Flow::Return | Flow::Trap => Action::Leave,
        };
        Step { range: instruction.ip32()..instruction.next_ip32(), action }
    })
}

fn condition(branch: &Instruction) -> Option<Condition> {
    // The decoder lists the conditions in the order of their encodings, from overflow on.
    branch.is_jcc_short_or_near().then(|| Condition(branch.condition_code() as u8 - ConditionCode::o as u8))
}

/// How many of the bytes between two functions come before the padding that aligns the second.
pub fn unpadded_length(bytes: &[u8]) -> u32 {
    let is_filler = |instruction: &Instruction| {
        is_padding(instruction)
            || is_trap(instruction)
            // Assemblers begin long padding with a jump over it.
            || flow(instruction) == Flow::Jump && instruction.near_branch_target() == bytes.len() as u64
            || bytes[instruction.ip() as usize..][..instruction.len()].iter().all(|&byte| byte == 0)
    };
    decoder(bytes, 0)
        .into_iter()
        .filter(|instruction| !is_filler(instruction))
        .last()
        .map_or(0, |last| last.next_ip32())
}
