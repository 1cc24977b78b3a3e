//! The ways in which a file refers to its own code.

use hotcold_ids::InputAddr;

/// A reference to a code address. Calls of a function's start are too many to list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reference {
    pub to: InputAddr,
    /// The instruction or the word that refers to it.
    pub from: InputAddr,
    pub kind: ReferenceKind,
    /// Where a fixed-address file holds it as a number, which a relocation can confirm.
    pub field: Option<InputAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReferenceKind {
    Jump,
    ConditionalJump,
    Call,
    /// A dynamic symbol.
    Export,
    /// An instruction reads or writes there.
    Access,
    /// An instruction certainly takes the address.
    Taken,
    /// An instruction of a fixed-address file holds a number that may be the address.
    Immediate,
    /// Data certainly holds the address.
    Pointer,
    /// Data of a fixed-address file holds a number that may be the address.
    Number,
    /// Data or code holds its distance from some other place.
    Distance,
    /// A section that tools or the program treat as a table of code addresses holds it.
    Listed,
}

impl ReferenceKind {
    pub fn is_jump(self) -> bool {
        matches!(self, Self::Jump | Self::ConditionalJump)
    }

    /// Whether the program may get hold of the address, and not only go there.
    pub fn is_value(self) -> bool {
        !self.is_jump() && self != Self::Call
    }
}

/// Whether a number that could be an address is more likely three letters, or up to two runs of bits.
pub fn is_text_or_mask(number: InputAddr) -> bool {
    let number = number.get();
    number.to_le_bytes()[..3].iter().all(u8::is_ascii_graphic) || (number ^ number << 1).count_ones() <= 4
}
