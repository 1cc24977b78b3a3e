//! Infers exact-looking counts from evidence that has gaps, as a flow through each function's graph.

mod branches;
mod clock;
pub mod network;
mod resolve;

pub use resolve::{infer_counts, resolve};
