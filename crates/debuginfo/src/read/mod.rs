//! Reads the input's DWARF.
//!
//! `.debug_info` is a series of units, about one for each source file. A unit is a tree of entries
//! (DIEs), which describe functions, scopes, variables and types by their attributes. With split
//! DWARF, the program holds only a skeleton of each unit, and the rest is in a `.dwo` or `.dwp` file.

mod input;
mod outline;
mod source;

pub use input::Input;
pub use outline::{Scope, is_composite};
pub use source::{Die, Entry, Source, Value};
