//! Questions about control-flow and call graphs, answered without knowing ELF or LLVM.

pub mod graph;
pub mod hot_path;
pub mod order;

pub use graph::{Graph, Node};
