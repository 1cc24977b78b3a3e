//! What an unwinder knows about each instruction.
//!
//! Call frame information (CFI) tells where the caller's frame is. `.eh_frame` holds it in one frame description
//! entry (FDE) for each stretch of code, and what many of those share in a common information entry (CIE). An FDE
//! may point to a language-specific data area (LSDA), which tells where an exception lands.

mod cfi;
mod eh_frame;
mod lsda;
mod states;

pub use cfi::{Cfa, Row, Rows, Rule, Rules};
pub use eh_frame::{EhFrameSection, Entry, Fde, Pointer, width};
pub use lsda::{Handler, Lsda, Source, starts_without_base};
pub use states::{FrameState, Unwind};
