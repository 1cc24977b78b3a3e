//! ELF in, ELF out. Functions are copied to new segments and never moved, so the original code
//! stays valid and a reference that is missed costs time, not correctness.
//!
//! Data flows one way: `elf` and `unwind` read the file, `survey` finds functions and what points
//! into them, `x86_64::lift` makes a `function`, `lower` makes a `body` of it under the
//! transformation of `instrument` or `optimize`, `assemble` makes `chunk`s, and `link` places and
//! writes those.

mod assemble;
mod body;
mod chunk;
mod elf;
mod error;
pub mod fdata;
mod function;
mod instrument;
mod link;
mod lower;
mod optimize;
pub mod origins;
mod select;
pub mod stale;
mod summary;
mod survey;
mod unwind;
mod x86_64;

pub use error::{Error, SkipReason};
pub use instrument::{Instrumented, instrument, instrument_carrying};
pub use link::{Companion, DebugInfo, DebugOptions, Image};
pub use optimize::{
    Levers, Optimized, Options, SplitOptions, SplitStrategy, blind_spots, heat, infer_counts, optimize,
};
pub use select::{Selection, demangle};
pub use summary::{Calls, Coverage, Samples, Skipped, Summary};
pub use x86_64::foresee::{Foresight, Registers};

/// An address as the file's headers give it, before the loader adds a base.
pub type Address = u32;

/// All code must reach all data with a signed four-byte distance.
const ADDRESS_LIMIT: u64 = 1 << 31;
/// Begins the names of the sections that are added.
const SECTION_PREFIX: &str = ".hotcold";
