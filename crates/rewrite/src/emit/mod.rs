//! The last step: gives finished chunks their addresses, and writes the output's ELF file. [`link`] does both.

mod chunk;
mod debug;
mod elf;
mod fields;
mod fill;
mod layout;
mod link;
mod linker;
mod manifest;
mod mini_debug;
mod names;
mod program;
mod routines;
mod unwind;
mod uses;

pub use chunk::{Area, Assembled, Chunk, ChunkId, Note, Place, Source, Symbol, Word};
pub use debug::{Companion, DebugInfo, DebugOptions, has_debug_information};
pub use link::{Image, link};
pub use names::names_may_vary;
pub use program::{Branch, Counting, Program};
pub use routines::counting_routines;
pub use unwind::eh_frame::{FragmentStates, encode_fdes};
pub use unwind::lsda::encode_lsdas;
