//! The intermediate representation (IR) of a function's copy.
//!
//! Blocks hold instructions, each either a run of the input's or something new, with its origin and its unwind
//! state. A run that no pass has touched stays one item however long it is, which keeps all of this cheap. The jumps
//! between blocks are no instructions: they are written once the blocks have their order.

mod body;
mod builder;
mod instruction;
mod lower;
mod print;
mod verify;

pub use body::{Body, End, Ending, NewBlock, NewTable};
pub use builder::Builder;
pub use instruction::{Call, Callee, Edge, Instruction, NewBlockId, Op, Target, Targets};
pub use lower::{exit_origin, lower};
pub use print::print_block;
