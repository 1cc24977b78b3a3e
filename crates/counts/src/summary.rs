//! What a run did, for people and for scripts.

use crate::stale::Matched;
use hotcold_binary::analysis::RegionId;
use hotcold_binary::{Binary, SkipReason};
use hotcold_ids::{AddressRange, InputAddr};

#[derive(Default)]
pub struct Summary {
    pub functions_found: usize,
    pub functions_profiled: usize,
    pub functions_rewritten: usize,
    pub fragments: usize,
    pub hot_bytes: u64,
    pub cold_bytes: u64,
    /// The input's bytes in all functions, and in those that were copied.
    pub code_bytes: u64,
    pub code_bytes_rewritten: u64,
    pub executed_instructions: u128,
    pub executed_in_copies: u128,
    pub calls: Calls,
    /// Where the profile was carried over from another build.
    pub matched: Option<Matched>,
    pub skipped: Vec<Skipped>,
    pub coverage: Coverage,
}

/// The code of which counts say nothing, and what samples say.
#[derive(Clone, Copy, Default)]
pub struct Coverage {
    /// All code but padding, the PLT and the compiler's start files.
    pub all_bytes: u64,
    /// The code that neither a symbol nor an FDE covers.
    pub unknown_bytes: u64,
    /// How often counted code called into those bytes.
    pub calls_into_unknown: u128,
    /// Functions that are known to have had no counters.
    pub uncounted_functions: usize,
    pub uncounted_bytes: u64,
    pub samples: Option<Samples>,
    /// BOLT wrote the input.
    pub is_bolted: bool,
}

/// The samples that fell into the file.
#[derive(Clone, Copy, Default)]
pub struct Samples {
    pub all: u64,
    pub in_copies: u64,
    pub in_unknown: u64,
}

impl Coverage {
    /// The share of the code's bytes in which nothing was counted.
    pub fn blind_share(&self) -> f64 {
        (self.unknown_bytes + self.uncounted_bytes) as f64 / self.all_bytes.max(1) as f64
    }
}

/// What became of the calls in the profile, by how often they ran.
#[derive(Clone, Copy, Default)]
pub struct Calls {
    pub total: u128,
    pub inlined: u128,
    pub promoted: u128,
    pub past_plt: u128,
    /// The calls that still reach the new code through a jump in the old.
    pub bouncing: u128,
}

impl std::ops::AddAssign for Calls {
    fn add_assign(&mut self, other: Self) {
        self.total += other.total;
        self.inlined += other.inlined;
        self.promoted += other.promoted;
        self.past_plt += other.past_plt;
        self.bouncing += other.bouncing;
    }
}

pub struct Skipped {
    pub function: String,
    pub address: InputAddr,
    pub reason: SkipReason,
    /// Counted, or for a function that could not be counted, its calls times its length.
    pub executed_instructions: u128,
    pub counted: bool,
    /// Its part of [`Coverage::samples`].
    pub samples: u64,
}

/// What is known of how much a skipped function ran.
pub enum Cost {
    /// The instructions that it executed.
    Counted(u128),
    /// How often it was called.
    Calls(u128),
}

impl Summary {
    /// The share of the file's work that lies in copied functions: by samples, or else by counted instructions.
    pub fn executed_share(&self) -> f64 {
        self.share(self.coverage.samples.map_or(0, |samples| samples.in_copies), self.executed_in_copies)
    }

    /// The same for a function that was left alone.
    pub fn share_of(&self, skipped: &Skipped) -> f64 {
        self.share(skipped.samples, skipped.executed_instructions)
    }

    fn share(&self, samples: u64, instructions: u128) -> f64 {
        match self.coverage.samples {
            Some(Samples { all, .. }) => samples as f64 / all as f64,
            None => instructions as f64 / self.executed_instructions.max(1) as f64,
        }
    }

    /// Records a function that is left alone, and why.
    pub fn skip(&mut self, binary: &Binary, id: RegionId, reason: SkipReason, cost: Cost) {
        let (counted, executed_instructions) = match cost {
            Cost::Counted(instructions) => (true, instructions),
            Cost::Calls(calls) => (false, calls * u128::from(binary.facts[id].instructions)),
        };
        self.executed_instructions += executed_instructions;
        let address = binary.regions.range(id).start;
        self.skipped.push(Skipped {
            function: binary.name_of(id),
            address,
            reason,
            executed_instructions,
            counted,
            samples: 0,
        });
    }

    /// Records the functions that were copied, by their old entries, and puts the costliest skipped ones first.
    pub fn count_copies(&mut self, binary: &Binary, entries: impl ExactSizeIterator<Item = InputAddr>) {
        self.functions_found = binary.functions().count();
        self.code_bytes = known_bytes(binary);
        self.functions_rewritten = entries.len();
        let copied = entries.filter_map(|entry| binary.regions.starting_at(entry));
        self.code_bytes_rewritten += copied.map(|id| function_bytes(binary, id)).sum::<u64>();
        self.skipped.sort_by_key(|skipped| std::cmp::Reverse(skipped.executed_instructions));
    }
}

/// The size of a function with the parts that were split off it.
pub fn function_bytes(binary: &Binary, id: RegionId) -> u64 {
    binary.cold_parts(id).chain([id]).map(|part| binary.regions.range(part).size() as u64).sum()
}

/// The size of all functions.
pub fn known_bytes(binary: &Binary) -> u64 {
    binary.regions.iter().map(|region| region.range.size() as u64).sum()
}
