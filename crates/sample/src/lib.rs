//! Samples from the kernel's perf events, taken `live` or read from `perf_data`.
//!
//! Both give the same `records`. The `collector` follows each process's mappings and tallies the
//! samples by file into a `recording`, and a `subject` turns one file's into a profile.

mod collector;
mod live;
pub mod perf_data;
mod recording;
mod records;
mod subject;

pub use live::{Refusal, Settings, Source, is_running, probe, sample_children, sample_process};
pub use recording::{BuildId, Identity, MappedFile, Recording};
pub use subject::{Subject, Unusable};
