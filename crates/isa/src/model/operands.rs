//! What one instruction does: to the flow of control, to registers and to memory.

use super::registers::{Register, RegisterSet};
use hotcold_ids::InputAddr;

/// How control leaves an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// To the next one. That includes a trap, as a signal handler may step over it.
    Next,
    Call,
    IndirectCall,
    Jump,
    /// A conditional jump.
    Branch,
    IndirectJump,
    Return,
    /// The bytes are no known instruction.
    Invalid,
}

impl Flow {
    pub fn is_call(self) -> bool {
        matches!(self, Self::Call | Self::IndirectCall)
    }
}

/// What a conditional branch asks of the last comparison.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Test {
    Overflow,
    Below,
    Equal,
    BelowOrEqual,
    Negative,
    Parity,
    Less,
    LessOrEqual,
}

/// When a conditional branch is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Condition {
    pub test: Test,
    pub is_negated: bool,
}

impl Condition {
    pub const EQUAL: Self = Self { test: Test::Equal, is_negated: false };
    pub const NOT_BELOW: Self = Self { test: Test::Below, is_negated: true };

    pub fn inverse(self) -> Self {
        Self { is_negated: !self.is_negated, ..self }
    }
}

/// A whole register or a word of memory, such as an indirect call takes its target from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Register(Register),
    /// The index comes with the factor that it is scaled by.
    Memory {
        base: Option<Register>,
        index: Option<(Register, u8)>,
        displacement: i32,
    },
    /// A word that is addressed from the program counter.
    Slot(InputAddr),
}

impl Operand {
    pub fn uses(self, register: Register) -> bool {
        match self {
            Self::Register(own) => own == register,
            Self::Memory { base, index, .. } => {
                base == Some(register) || index.is_some_and(|index| index.0 == register)
            }
            Self::Slot(_) => false,
        }
    }
}

/// The memory that an instruction accesses, or only computes the address of.
#[derive(Clone, Copy)]
pub struct Memory {
    pub base: Option<Register>,
    pub index: Option<(Register, u8)>,
    pub displacement: u64,
    pub bytes: usize,
}

/// The general registers that an instruction uses.
#[derive(Clone, Copy, Default)]
pub struct Effect {
    pub read: RegisterSet,
    /// Possibly changed.
    pub written: RegisterSet,
    /// Certainly changed, in all bits.
    pub replaced: RegisterSet,
}

/// An instruction that gives a whole register or word exactly the value of its source.
#[derive(Clone, Copy)]
pub struct Assignment {
    pub to: Operand,
    pub from: Source,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// A number, or an address that is computed from the program counter.
    Constant(u64),
    Operand(Operand),
}

/// A rough view of the arithmetic that may be done to a pointer. It ignores how wide the operands are.
#[derive(Clone, Copy)]
pub struct Computation {
    pub operator: Operator,
    /// The registers among the first two operands. The first receives the result.
    pub first: Option<Register>,
    pub second: Option<Register>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    /// To a general register.
    Move,
    /// To memory or to a vector register.
    Store,
    /// Moves a number that is too large for any other instruction, as only the large code model does.
    MoveFar,
    /// Computes the address of its memory operand.
    LoadAddress,
    Add,
    Increment,
    Subtract,
    Compare,
    AlignToPage,
    Other,
}
