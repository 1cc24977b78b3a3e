//! A profile in memory, whatever format it came from.

use crate::fingerprint::Fingerprint;
use hotcold_ids::InputAddr;

/// Counts are capped far above any real one, so that sums of them cannot overflow.
pub const COUNT_CAP: u64 = 1 << 46;
/// Stands for the end of a sampled branch that lies in another file. Both formats store it as zero.
pub const OUTSIDE: InputAddr = InputAddr::ZERO;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrival {
    pub at: InputAddr,
    pub count: u64,
    /// For a function's entry, its rank in the order of first runs, from 1.
    pub first_run: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub from: InputAddr,
    pub to: InputAddr,
    pub count: u64,
}

/// How often a clock found the program about to run the instruction at an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub at: InputAddr,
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

    pub fn is_empty(&self) -> bool {
        self.arrivals.is_empty() && self.edges.is_empty() && !self.is_sampled()
    }

    /// Whether it holds evidence from which counts are yet to be inferred.
    pub fn is_sampled(&self) -> bool {
        !(self.samples.is_empty() && self.branches.is_empty() && self.runs.is_empty())
    }
}
