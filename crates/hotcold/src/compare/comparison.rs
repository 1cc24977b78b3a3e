//! What is to be compared, and the measurements that come of it.

use super::behaviour::Behaviour;
use super::clock::ClockProblem;
use super::timing::Method;
use crate::files::Input;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitStatus;

/// The originals, or one choice of files to stand in for them.
pub struct Variant {
    pub name: String,
    /// One for each original.
    pub files: Vec<Input>,
}

pub struct Comparison {
    pub command: Vec<OsString>,
    /// The first variant holds the originals.
    pub variants: Vec<Variant>,
    /// Whether `{}` stands for the one file.
    pub has_placeholder: bool,
    pub method: Method,
    pub rounds: usize,
    pub output_files: Vec<PathBuf>,
}

/// The times of one variant, and how its behaviour differed.
#[derive(Clone, Default)]
pub struct Measurements {
    /// Each round's median time.
    pub seconds: Vec<f64>,
    /// Each round's median of the original's time over this one's.
    pub ratios: Vec<f64>,
    /// A variant that ends in another way than the original runs no more.
    pub other_status: Option<ExitStatus>,
    /// For each output, the first difference from the original's first run.
    pub differences: Vec<Option<String>>,
}

pub struct Outcome {
    /// What the first run, on the originals, did.
    pub expected: Behaviour,
    pub records: Vec<Measurements>,
    /// Why the times cannot show a gain, if there is a reason.
    pub clock_problem: Option<ClockProblem>,
    /// Clauses that name the files which were not tried, with the cause.
    pub untried: Vec<String>,
}

impl Measurements {
    pub fn add(&mut self, run: &Behaviour, expected: &Behaviour) {
        if run.status != expected.status {
            self.other_status = Some(run.status);
            return;
        }
        for (known, found) in self.differences.iter_mut().zip(run.differences(expected)) {
            *known = known.take().or(found);
        }
    }
}
