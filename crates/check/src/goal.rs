//! Facts about a register that `dataflow::premises` sets out to prove.

use crate::isa::Register;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Goal {
    Holds(Register, u64),
    Below(Bound),
    /// Needed where a 32-bit comparison bounds a 64-bit index.
    UpperHalfZero(Register),
}

/// The low `bytes` of a register are less than `limit`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Bound {
    pub register: Register,
    pub bytes: usize,
    pub limit: u64,
    /// Set between a comparison and its branch: 0 if the path was taken for "below", 1 for "below or equal".
    pub slack: Option<u64>,
}

impl Goal {
    pub fn register(self) -> Register {
        let (Self::Holds(register, _) | Self::Below(Bound { register, .. }) | Self::UpperHalfZero(register)) = self;
        register
    }
}

/// What becomes of a goal when it is carried backward over an instruction.
pub enum Before {
    Met,
    Needs(Goal),
    Fails,
}
