//! Finished code as a list of steps, for following counts through it.

use hotcold_ids::{Address, Space};
use hotcold_isa::{Arch, Condition, Flow};
use std::ops::Range;

pub struct Step<S> {
    pub range: Range<Address<S>>,
    pub action: Action<S>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action<S> {
    /// With the addresses that it may hold: relative to itself, and as an immediate.
    Plain([Option<Address<S>>; 2]),
    /// The target is `None` where it is indirect.
    Call(Option<Address<S>>),
    Jump(Address<S>),
    /// Some branches have no condition that could be inverted.
    Branch(Option<Condition>, Address<S>),
    /// A return, an indirect jump, or bytes that are no instruction.
    Leave,
}

pub fn steps<S: Space>(arch: Arch, bytes: &[u8], address: Address<S>) -> impl Iterator<Item = Step<S>> {
    arch.decode(bytes, address).map(|instruction| {
        let action = match instruction.flow() {
            Flow::Next => {
                let held = [instruction.relative_address(), instruction.wide_immediate().map(|(number, _)| number)];
                Action::Plain(held.map(|number| Address::checked(number?)))
            }
            Flow::Call => Action::Call(Some(instruction.target())),
            Flow::IndirectCall => Action::Call(None),
            Flow::Jump => Action::Jump(instruction.target()),
            Flow::Branch => Action::Branch(instruction.condition(), instruction.target()),
            Flow::IndirectJump | Flow::Return | Flow::Invalid => Action::Leave,
        };
        Step { range: instruction.range(), action }
    })
}
