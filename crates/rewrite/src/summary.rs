//! What a run did, for people and for scripts.

use crate::Address;
use crate::chunk::{Area, Assembled};
use crate::error::SkipReason;
use crate::select::name_of;
use crate::survey::Survey;
use crate::survey::regions::RegionId;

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
    pub matched: Option<crate::stale::Matched>,
    pub skipped: Vec<Skipped>,
    pub coverage: Coverage,
}

/// The code of which counts say nothing, and what samples say.
#[derive(Clone, Copy, Default)]
pub struct Coverage {
    /// All code but padding, the PLT and the compiler's start files.
    pub all_bytes: u64,
    /// Neither a symbol nor an FDE covers them.
    pub unknown_bytes: u64,
    /// From counted code.
    pub calls_into_unknown: u128,
    /// Functions that are known to have had no counters.
    pub uncounted_functions: usize,
    pub uncounted_bytes: u64,
    pub samples: Option<Samples>,
    /// BOLT wrote the input.
    pub is_bolted: bool,
}

/// Those that fell into the file.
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
    /// They still reach the new code through a jump in the old.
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
    pub address: Address,
    pub reason: SkipReason,
    /// Counted, or for a function that could not be counted, its calls times its length.
    pub executed_instructions: u128,
    pub counted: bool,
    /// Its part of [`Coverage::samples`].
    pub samples: u64,
}

/// What is known of how much a skipped function ran.
pub(crate) enum Cost {
    Counted(u128),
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

    pub(crate) fn skip(&mut self, survey: &Survey, id: RegionId, reason: SkipReason, cost: Cost) {
        let (counted, executed_instructions) = match cost {
            Cost::Counted(instructions) => (true, instructions),
            Cost::Calls(calls) => (false, calls * u128::from(survey.facts[id as usize].instructions)),
        };
        self.executed_instructions += executed_instructions;
        let address = survey.regions.range(id).start;
        self.skipped.push(Skipped {
            function: name_of(survey, id),
            address,
            reason,
            executed_instructions,
            counted,
            samples: 0,
        });
    }

    pub(crate) fn add_copies(&mut self, survey: &Survey, functions: &[Assembled]) {
        let size = |id: RegionId| {
            survey.cold_parts(id).chain([id]).map(|part| survey.regions.range(part).len() as u64).sum::<u64>()
        };
        self.functions_found = survey.functions().count();
        self.code_bytes = survey.regions.iter().map(|region| region.range.len() as u64).sum();
        self.functions_rewritten = functions.len();
        for function in functions {
            self.fragments += function.fragments;
            self.code_bytes_rewritten += survey.regions.starting_at(function.address).map_or(0, size);
            for chunk in &function.chunks[..function.fragments] {
                *if chunk.area == Area::Cold { &mut self.cold_bytes } else { &mut self.hot_bytes } +=
                    chunk.bytes.len() as u64;
            }
        }
        self.skipped.sort_by_key(|skipped| std::cmp::Reverse(skipped.executed_instructions));
    }
}
