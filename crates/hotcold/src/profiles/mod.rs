//! Reads profiles of every kind, and saves those that a training made.

mod by_name;
pub mod errors;
pub mod load;
pub mod other_build;
pub mod samples;
pub mod unsaved;
