//! Line tables.
//!
//! Each unit has a program in `.debug_line`. Run, it gives rows, each of which says that a file and
//! line hold from some address on. The rows of one stretch of code form a sequence. A debugger puts
//! breakpoints only at rows that are marked as statements, or as the end of a prologue.

pub mod old;
mod opcodes;
mod row;

pub use opcodes::Opcodes;
pub use row::{Row, row_at, within};
