//! ELF in, ELF out. Functions are copied to new segments and never moved, so the original code
//! stays valid and a reference that is missed costs time, not correctness.
//!
//! Each layer uses only those before it:
//!
//! 1. `emit` gives finished bytes their addresses, and writes the file.
//! 2. `ir` is the form in which a function's copy is worked on: blocks of instructions.
//! 3. `passes` change those, one after another.
//! 4. `layout` puts blocks and functions in order, and assembles them to bytes.
//! 5. `instrument` and `optimize` are the two drivers.

mod emit;
mod instrument;
mod ir;
mod layout;
mod optimize;
mod options;
mod passes;
mod summary;
#[cfg(test)]
mod tests;

pub use emit::{Companion, DebugInfo, DebugOptions, Image};
pub use instrument::{Instrumented, instrument, instrument_carrying};
pub use optimize::{Optimized, optimize};
pub use options::{Levers, Options, SplitOptions, SplitStrategy};
