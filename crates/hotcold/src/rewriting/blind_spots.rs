//! Describes the code of a file that gets no counters, for messages about an empty profile.

use crate::files::Input;
use hotcold_binary::Selection;
use hotcold_profile::Sample;
use hotcold_report::coverage::{self, MOSTLY_BLIND};

/// The code of a file that has no counters.
pub struct BlindSpots {
    /// A clause for use in a message.
    pub description: String,
    /// Whether most samples fell into that code or, without samples, much of the file is such code.
    pub is_likely_cause: bool,
}

pub fn blind_spots(input: &Input, selection: &Selection, samples: &[Sample]) -> Option<BlindSpots> {
    let found = hotcold_counts::blind_spots(&input.bytes, selection, samples).ok()?;
    let is_likely_cause =
        found.samples.map_or(found.blind_share() >= MOSTLY_BLIND, |samples| 2 * samples.in_copies < samples.all);
    Some(BlindSpots { description: coverage::blind_spots(&found)?, is_likely_cause })
}
