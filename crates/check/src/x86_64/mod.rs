//! All that the checker knows of x86-64.

mod counting;
mod goals;
mod idioms;
mod isa;
mod operands;
mod operation;
mod promotion;
mod scan;
mod sequence;
mod tables;

pub use isa::X86_64;
