//! What an unwinder and a personality routine read.
//!
//! `.eh_frame` holds call frame information (CFI). An FDE covers a stretch of code, and shares its
//! first instructions with others through a CIE. Run, these instructions give a row for each address:
//! how to find the caller's stack pointer (the CFA) and each saved register. `.eh_frame_hdr` is a sorted
//! index of the FDEs. An FDE may also name an LSDA, in which the language's personality routine finds,
//! for each call site, the landing pad where an exception goes on and the types that are caught there.

mod digest;
pub mod eh_frame;
mod lsda;
pub mod sframe;
mod states;

pub use lsda::Handler;
pub use states::{Cursor, FdeIndex, State};
