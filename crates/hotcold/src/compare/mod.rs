//! Runs a command on originals and on the files that stand in for them, and compares what it does and
//! how long it takes.

mod behaviour;
mod clock;
pub mod comparison;
mod copies;
mod interval;
mod orphans;
mod output_file;
mod session;
pub mod timing;
pub mod verdict;
