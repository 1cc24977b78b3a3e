//! Reads an ELF file and never changes it. Each layer uses only those before it:
//!
//! 1. `elf`: headers, sections, symbols and relocations.
//! 2. `unwind`: call frame information (CFI) and exception tables (LSDAs).
//! 3. `analysis`: one look at the whole file, which gives a [`Binary`]: where the functions are, what refers to
//!    them, and which must stay as they are.
//! 4. `cfg`: the control-flow graph of one function, made on demand.

pub mod analysis;
pub mod cfg;
mod dataflow;
pub mod elf;
mod error;
mod names;
mod selection;
pub mod unwind;

pub use analysis::Binary;
pub use error::{Error, Result, SkipReason};
pub use names::demangle;
pub use selection::Selection;
