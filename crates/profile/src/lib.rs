//! What is known of how one file ran: exact counts, samples, or both.
//!
//! An instrumented program counts in a file of format 3, or formerly 1 (`live`). Format 2 (`stored`) holds any
//! profile. `docs/profile-format.md` gives both layouts.
//!
//! [`origins`] is the map in an output that leads from its new code back to the addresses that profiles speak of.

mod fingerprint;
mod format;
mod live;
mod merge;
pub mod origins;
mod profile;
mod read;
mod stored;

pub use fingerprint::Fingerprint;
pub use format::Error;
pub use live::{Blank, CODE_CHANGED_WORD, PAGE_BYTES, PRIVATE_WORD, Probe, RESERVED_WORDS, TARGET_SLOTS};
pub use merge::Sum;
pub use profile::{Arrival, COUNT_CAP, OUTSIDE, Profile, Sample, Transfer};
