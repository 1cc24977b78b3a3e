//! The control-flow graph (CFG) of one function. `lift.rs` takes the steps that make it.

mod blocks;
mod disassembly;
mod forward;
mod function;
mod labels;
mod lift;
mod liveness;
mod tables;

pub use function::{
    Block, BlockId, Destination, Exit, Forward, Function, Indirect, JumpTable, RelativeAddress, Role, Site, TableId,
    TableRead,
};
pub use lift::lift;
#[cfg(feature = "planted-faults")]
pub use liveness::plant_fault;
