//! What is known of how one file ran: exact counts, samples, or both.
//!
//! An instrumented program counts in a file of format 3, or formerly 1 (`live`). Format 2 (`stored`) holds any
//! profile. `docs/profile-format.md` gives both layouts.

mod live;
mod merge;
mod stored;

pub use live::{Blank, CODE_CHANGED_WORD, PAGE_BYTES, PRIVATE_WORD, Probe, RESERVED_WORDS, TARGET_SLOTS};
pub use merge::Sum;

use xxhash_rust::xxh3::xxh3_128;

const MAGIC: &[u8; 8] = b"HOTCOLD\0";
const SHORT: Error = Error::Damaged("it is cut short");
/// Counts are capped far above any real one, so that sums of them cannot overflow.
pub const COUNT_CAP: u64 = 1 << 46;
/// Stands for the end of a sampled branch that lies in another file.
pub const OUTSIDE: u32 = 0;

/// Identifies the exact bytes of an input file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint(u128);

impl Fingerprint {
    pub fn of(file: &[u8]) -> Self {
        Self(xxh3_128(file))
    }

    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(u128::from_le_bytes(bytes))
    }

    pub fn to_bytes(self) -> [u8; 16] {
        self.0.to_le_bytes()
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("not a hotcold profile")]
    NotAProfile,
    #[error("the profile has format version {0}, and this hotcold reads up to {newest}", newest = live::VERSION)]
    Version(u32),
    #[error("the profile is damaged: {0}")]
    Damaged(&'static str),
    #[error("the profiles were made for different files or builds")]
    DifferentInputs,
    #[error("the program changed its own code during the training, so it cannot be rewritten safely")]
    ChangedOwnCode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrival {
    pub at: u32,
    pub count: u64,
    /// For a function's entry, its rank in the order of first runs, from 1.
    pub first_run: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub from: u32,
    pub to: u32,
    pub count: u64,
}

/// How often a clock found the program about to run the instruction at an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub at: u32,
    pub count: u64,
}

/// What ran: only counts above zero, each list sorted by address, as [`Profile::normalize`] leaves
/// them. Nothing here is trusted to be true, since whoever runs the instrumented program can write
/// to the file.
///
/// The first three lists are exact: what they leave out never ran. The others are raw evidence,
/// from which a rewrite infers counts to add to those.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile {
    pub input: Fingerprint,
    /// At entries, and at blocks reached from a jump table, by an exception or from outside.
    pub arrivals: Vec<Arrival>,
    /// From a conditional branch to either of its sides.
    pub edges: Vec<Transfer>,
    /// The commonest targets of indirect calls and jumps. Their counts are lower bounds.
    pub indirect: Vec<Transfer>,
    pub samples: Vec<Sample>,
    /// Where conditional branches were about to go when a clock's sample was taken. Only the ratio
    /// between the sides of one branch means anything.
    pub outcomes: Vec<Transfer>,
    /// Jumps, calls and returns that were seen, from the instruction to its target. Either end may
    /// be [`OUTSIDE`]. One from anywhere in a block to the block behind it counts as falling through.
    pub branches: Vec<Transfer>,
    /// Stretches that were seen to run with no branch taken, from the first instruction to the last.
    pub runs: Vec<Transfer>,
    /// The training saw the file's code change, or become writable. Such a profile is not added to others.
    pub changed_own_code: bool,
}

impl Profile {
    pub fn new(input: Fingerprint) -> Self {
        let (arrivals, edges, indirect, samples, outcomes, branches, runs) = Default::default();
        Self { input, arrivals, edges, indirect, samples, outcomes, branches, runs, changed_own_code: false }
    }

    /// Whether a file that begins so claims to be a profile.
    pub fn has_magic(start: &[u8]) -> bool {
        start.starts_with(MAGIC)
    }

    /// Reads any format.
    pub fn parse(file: &[u8]) -> Result<Self, Error> {
        let version = file.strip_prefix(MAGIC).ok_or(Error::NotAProfile)?.first_chunk().ok_or(SHORT)?;
        match u32::from_le_bytes(*version) {
            live::FIRST_VERSION | live::VERSION => live::parse(file),
            stored::VERSION => stored::parse(file),
            version => Err(Error::Version(version)),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.arrivals.is_empty() && self.edges.is_empty() && !self.is_sampled()
    }

    /// Whether it holds evidence from which counts are yet to be inferred.
    pub fn is_sampled(&self) -> bool {
        !(self.samples.is_empty() && self.branches.is_empty() && self.runs.is_empty())
    }
}
