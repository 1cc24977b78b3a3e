//! Jump tables, by which compilers write `switch` statements and computed gotos.

use super::operands::Effect;
use super::registers::Register;
use hotcold_ids::InputAddr;

/// A function's instructions, as seen from an indirect jump. Positions are indices into them.
pub struct StraightCode<'c, I> {
    pub instructions: &'c [I],
    pub effects: &'c [Effect],
    pub jump: usize,
    /// Whenever the jump runs, all from this one up to it have just run. Some may be branches that were not taken.
    pub first: usize,
    /// From this one on, none is a branch.
    pub first_in_block: usize,
}

impl<I> StraightCode<'_, I> {
    /// No idiom reaches back further from its jump.
    pub const REACH: usize = 100;
}

/// The instructions by which code jumps through a table.
#[derive(Clone, Copy)]
pub struct TableJump {
    /// The position of the instruction that reads the entry, and that of the jump. They may be the same.
    pub load: usize,
    pub jump: usize,
    /// The table is at the base register's value plus the displacement.
    pub base: Option<Register>,
    pub displacement: i32,
    pub index: Register,
    /// Receives the entry, unless the jump reads it itself.
    pub into: Option<Register>,
    /// For a table of distances: the position of the instruction that adds what they count from, and its register.
    pub anchor: Option<(usize, Register)>,
}

/// How an indirect jump came by its target.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TargetSource {
    Memory,
    /// From arithmetic, so it may be an address that nothing in the file refers to.
    Computed,
    /// From another register, or another block.
    Unknown,
}

/// How many values a table's index can have.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Bound {
    pub values: u64,
    /// It comes from a comparison, and so is the table's length. A mask may allow far more.
    pub is_tight: bool,
}

/// What a table's entries hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TableForm {
    /// Four-byte distances from an anchor.
    Distances {
        anchor: InputAddr,
    },
    Addresses,
    /// Addresses that the loader relocates. The copy holds distances, which need no relocation.
    Relocated {
        anchor: InputAddr,
    },
}

impl TableForm {
    /// What the entries of the copy count from, unless they are addresses.
    pub fn anchor(self) -> Option<InputAddr> {
        match self {
            Self::Distances { anchor } | Self::Relocated { anchor } => Some(anchor),
            Self::Addresses => None,
        }
    }
}

/// What is needed to write the instruction that reads a table anew.
#[derive(Clone, Copy, Debug)]
pub struct TableLoad {
    /// The base register, if there is one, and the address that it holds.
    pub base: Option<(Register, InputAddr)>,
    pub index: Register,
    /// Receives the entry, unless the jump reads it itself.
    pub into: Option<Register>,
    /// The jump may land where there is no landing marker.
    pub no_track: bool,
}

/// A register that holds something else after a jump through a copied table, by what the original has in it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Change {
    Target(Register),
    Index(Register),
    /// The table's entry.
    Distance(Register),
}

impl Change {
    pub fn register(self) -> Register {
        let (Self::Target(register) | Self::Index(register) | Self::Distance(register)) = self;
        register
    }
}
