//! Makes a copy of the program that counts what it does. `driver.rs` has the phases, and the other files the passes.

mod counters;
mod driver;
mod routine;
mod signals;
mod watch;

pub use driver::{Instrumented, instrument, instrument_carrying};
