//! The instruction sequences that a copy may have and its original lacks, as an architecture reports them.
//!
//! The architecture vouches only for what a sequence computes. The walk checks its unwind rows, where
//! it leads, and that what it changes is dead.

use crate::address::{New, Old};
use crate::code::Instruction;
use crate::dispatch::{Constant, Dispatch};
use crate::goal::{Before, Goal};
use crate::isa::{Isa, Locations, Register};
use crate::pair::Pair;

/// The address of an added instruction, and how many bytes its sequence has pushed before it.
pub type AddedStep = (New, i64);

/// Code of an instrumented file that only counts.
pub struct Counting {
    /// A call is listed by its last byte too, where an unwinder looks it up.
    pub steps: [Option<AddedStep>; 6],
    pub changed_flags: Locations,
    /// Whether it reads the coming jump's operand while it has moved the stack pointer.
    pub reads_with_stack_moved: bool,
    pub next: New,
    pub other_next: Option<New>,
}

/// A promoted call or jump: its operand is compared with a likely target, which is then reached directly.
pub struct TargetComparison {
    pub target: Old,
    /// The branch is the last.
    pub steps: Vec<AddedStep>,
    pub equal: New,
    pub other: New,
}

/// A promoted call whose comparison stands before the last instructions that set its arguments up.
pub struct EarlyComparison<A: Isa> {
    pub target: Old,
    /// The instructions that load the target and compare it.
    pub added: [New; 2],
    pub branch: New,
    /// Each instruction of the original that now lies between comparison and branch, and its twin.
    pub crossed: Vec<(Old, New)>,
    pub call: Instruction<A, Old>,
    pub equal: New,
    pub other: New,
}

/// A comparison of a jump table's index with a number, and the branch on it.
pub struct IndexComparison {
    pub number: u64,
    pub steps: [New; 2],
    pub test: IndexTest,
}

#[derive(Clone, Copy)]
pub enum IndexTest {
    /// Keeps an index that is `number` or more away from the copied table.
    Bound { beyond: New, within: New },
    /// Takes the most frequent case without the table.
    Case { equal: New, other: New },
}

/// In each, `new` is the first instruction of the sequence, and `old` is what the original does next.
pub trait Idioms: Isa {
    /// `at_start` says that nothing lives below the stack pointer, as at a function's entry.
    fn counting(
        pair: &Pair<Self>,
        old: &Instruction<Self, Old>,
        new: &Instruction<Self, New>,
        at_start: bool,
    ) -> Option<Counting>;

    /// Whether counting code could begin with the very bytes of `old`, and so be taken for its copy.
    fn resembles_counting(old: &Instruction<Self, Old>) -> bool;

    /// `may_push` allows the sequence to use the memory below the stack pointer.
    fn target_comparison(
        pair: &Pair<Self>,
        old: &Instruction<Self, Old>,
        new: &Instruction<Self, New>,
        may_push: bool,
    ) -> Option<TargetComparison>;

    fn early_comparison(
        pair: &Pair<Self>,
        old: &Instruction<Self, Old>,
        new: &Instruction<Self, New>,
    ) -> Option<EarlyComparison<Self>>;

    /// `old` loads from the table.
    fn index_comparison(
        pair: &Pair<Self>,
        old: &Instruction<Self, Old>,
        new: &Instruction<Self, New>,
    ) -> Option<IndexComparison>;

    /// `old` loads from a jump table, and `new` from its copy.
    fn dispatch(pair: &Pair<Self>, old: &Instruction<Self, Old>, new: &Instruction<Self, New>) -> Option<Dispatch>;

    /// What an instruction puts into a register, if that is a constant and it does nothing else.
    fn constant_load(new: &Instruction<Self, New>) -> Option<(Register, Constant)>;

    /// What must hold before `new` for `goal` to hold after it. `is_taken` tells which way a branch
    /// went, and `writes` whether the instruction may change the goal's register.
    fn goal_before(pair: &Pair<Self>, new: &Instruction<Self, New>, goal: Goal, is_taken: bool, writes: bool)
    -> Before;
}
