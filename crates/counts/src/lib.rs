//! Lays a profile on a binary, so that each block and edge of a function has a count.
//!
//! A profile speaks only of addresses. Exact counts from an instrumented run become [`Counts`] directly. Everything
//! else is first turned into such counts: samples by [`resolve`], a profile of another build by [`stale`], and
//! BOLT's text profiles by [`fdata`]. [`coverage`] and [`Summary`] tell how much of the program's work they describe.

mod code;
mod counted;
pub mod coverage;
mod exact;
pub mod fdata;
mod inference;
mod inlinable;
mod profiles;
pub mod stale;
mod summary;

pub use counted::{CountedFunction, index_of};
pub use coverage::blind_spots;
pub use exact::{Counts, START_UP_RUNS};
pub use inference::{infer_counts, resolve};
pub use inlinable::Inlinable;
pub use profiles::{ensure_code_is_constant, functions_at, functions_with_counts};
pub use summary::{Calls, Cost, Coverage, Samples, Skipped, Summary};
