//! The runtime's assembly.

mod entry;
mod gate;
pub mod primitives;
