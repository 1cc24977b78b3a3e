//! Writes the new unit for the copies of an old unit's functions.
//!
//! It repeats each function's entries with new addresses, and with them all that debuggers look for
//! within one unit: declarations, abstract instances and the names that are private to the source
//! file. Types stay in the old unit, unless the new one cannot refer to that, as with a split one.
//!
//! One old entry may be repeated several times: for a function's copy, for each place where it was
//! inlined, and without code. A number, the repetition, tells these apart.
//!
//! These files add methods to one `Writer`, and each calls only those of the files before it:
//! `writer`, `expression`, `attributes`, `scopes`, `statics`, `functions`, `imports`, `unit`.

mod attributes;
mod buffer;
mod context;
mod expression;
mod files;
mod functions;
mod imports;
mod line_table;
mod scopes;
mod statics;
mod unit;
mod writer;

pub use buffer::Share;
pub use unit::unit;
