//! Questions about control-flow and call graphs, answered without knowing ELF or LLVM.

pub mod dominators;
pub mod frequency;
pub mod graph;
pub mod hot_path;
pub mod loops;
pub mod order;
pub mod predict;

pub use graph::{Graph, Node};
