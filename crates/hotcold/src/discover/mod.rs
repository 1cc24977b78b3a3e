//! `optimize -o DIR`: a first run of the command finds the files in which it spends its time, and a
//! second run trains them.

pub mod discovery;
mod outcome;
mod perf_events;
pub mod ptrace;
mod tally;

#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
#[cfg_attr(not(target_arch = "x86_64"), path = "other_host.rs")]
mod host;
