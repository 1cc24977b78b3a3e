//! Runs a command on instrumented copies of files, and collects the counts.

pub mod copy;
pub mod no_counts;
pub mod session;
mod survivors;
