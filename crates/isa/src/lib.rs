//! What hotcold knows of each instruction set and its ABI. The other crates know none of it.
//!
//! There are three layers. `model` has the terms in which any architecture is described. A folder such as
//! `x86_64` answers in those terms for one architecture. [`Arch`] and [`Instruction`] pass each question on to the
//! right folder, so their methods are the list of what a new architecture must supply.

mod arch;
mod instruction;
mod model;
mod x86_64;

pub use arch::Arch;
pub use instruction::{Decoder, Effects, Instruction};
pub use model::abi::{Abi, Costs, DynamicRelocation, JumpForm, StaticRelocation, UNWIND_COLUMNS, Unwinding};
pub use model::fixup::{Code, Field, Fixup, FixupKind, OutOfReach};
pub use model::idioms::{FreeRegister, MOST_CROSSED, Peculiarity, SetjmpSigns, Signature, StackGuess};
pub use model::operands::{Assignment, Computation, Condition, Effect, Flow, Memory, Operand, Operator, Source, Test};
pub use model::operation::{Operation, Scratch};
pub use model::registers::{Flags, Register, RegisterSet, RegisterValues, SampledRegisters};
pub use model::routines::{Placeholder, Routine, Routines};
pub use model::tables::{Bound, Change, StraightCode, TableForm, TableJump, TableLoad, TargetSource};
