//! Calls the rewriter and the checker, and writes what they produce.

pub mod blind_spots;
mod checked;
pub mod instrument;
pub mod optimize;
pub mod write;
