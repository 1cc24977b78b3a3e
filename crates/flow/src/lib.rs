//! Questions about control-flow and call graphs, answered without knowing ELF or LLVM.

pub mod coldness;
pub mod dominators;
pub mod frequency;
pub mod graph;
pub mod guards;
pub mod hot_path;
pub mod inference;
pub mod loops;
pub mod order;
pub mod predict;
pub mod regions;

pub use graph::{Graph, Node};
