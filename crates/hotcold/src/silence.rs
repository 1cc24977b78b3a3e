//! Why a training counted nothing in a file. That the command never ran it is only one cause.

use crate::files::Input;
use hotcold_profile::{Profile, Sample};
use hotcold_report::coverage::{self, MOSTLY_BLIND};
use hotcold_rewrite::Selection;
use std::path::Path;

/// The code of a file that has no counters.
pub struct BlindSpots {
    /// As a clause.
    pub description: String,
    /// Most samples fell there or, without samples, much of the code lies there.
    pub is_likely_cause: bool,
}

pub fn blind_spots(input: &Input, selection: &Selection, samples: &[Sample]) -> Option<BlindSpots> {
    let found = hotcold_rewrite::blind_spots(&input.bytes, selection, samples).ok()?;
    let is_likely_cause =
        found.samples.map_or(found.blind_share() >= MOSTLY_BLIND, |samples| 2 * samples.in_copies < samples.all);
    Some(BlindSpots { description: coverage::blind_spots(&found)?, is_likely_cause })
}

/// Why nothing was counted in a file that the command opened, if it is for want of counters.
pub fn for_want_of_counters(input: &Input, samples: &[Sample]) -> Option<String> {
    let spots = blind_spots(input, &Selection::default(), samples).filter(|spots| spots.is_likely_cause)?;
    Some(format!("nothing was counted in it: {}", spots.description))
}

/// Adds to what the training saw the code that had no counters, if any.
pub fn with_blind_spots(cause: &str, input: &Input, selection: &Selection) -> String {
    let spots = blind_spots(input, selection, &[]);
    spots.map_or_else(|| cause.into(), |spots| format!("{cause} ({})", spots.description))
}

/// The functions that had counters, if the file at `path` from which a profile came tells.
pub fn instrumented(path: &Path, profile: &Profile) -> Option<Vec<u32>> {
    Profile::instrumented_entries(&Input::open(path).ok()?.bytes, profile.input)
}

pub fn never_ran(files: &str) -> String {
    format!("the command never ran {files} (a daemon that was up already does not count, nor does another hard link)")
}
