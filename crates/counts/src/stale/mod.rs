//! Carries a profile over from one build of a program to another. A wrong match costs speed only.
//!
//! First the functions of the two builds are paired, and then the blocks of each pair. The old counts become evidence
//! on the new blocks, and inference fills the gaps.

mod blocks;
mod carry;
mod functions;

pub use carry::{Build, Matched, carry_over};
