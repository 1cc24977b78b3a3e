//! Questions about control-flow and call graphs, answered without knowing ELF or LLVM.

pub mod coldness;
pub mod dominators;
pub mod frequency;
pub mod graph;
pub mod guards;
pub mod loops;
pub mod regions;

pub use graph::{Graph, Node};
