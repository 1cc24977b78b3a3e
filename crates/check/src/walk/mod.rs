//! Walks old code and its copy side by side, along every path.
//!
//! Padding and direct jumps do nothing, so both sides pass over them. Every other instruction must
//! have its twin, in the same unwind state. Where the copy reaches old code or another entrance,
//! the two must be at the same place; that entrance is proven by its own walk.
//!
//! The walk notes what added code changes, and which tables it reads. `dataflow` then proves those harmless.
//!
//! The files add methods to one `Walker`, and each calls only those of the files before it:
//! `walker`, `states`, `progress`, `tables`, `steps`, `function`.

mod function;
mod progress;
mod states;
mod steps;
mod tables;
mod walker;

pub use walker::Walker;
