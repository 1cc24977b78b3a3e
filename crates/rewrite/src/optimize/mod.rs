//! Copies the functions that ran, made faster and in a better order. `driver.rs` has the phases for the file, and
//! `draft.rs` the passes for each function.

mod account;
mod draft;
mod driver;
mod lifting;
mod stay;

pub use driver::{Optimized, optimize};
