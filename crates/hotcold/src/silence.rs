//! Why a training counted nothing in a file. That the command never ran it is only one cause.

use crate::files::{Input, named};
use crate::launch::Way;
use crate::stand_in::loader;
use hotcold_profile::{Profile, Sample};
use hotcold_report::coverage::{self, MOSTLY_BLIND};
use hotcold_rewrite::Selection;
use std::path::Path;

pub const CUT_OFF: &str = "it was only read, or it could not open its profile, as under chroot or with a private /tmp";

/// What a command did with an instrumented copy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Unopened,
    Opened,
    /// It was opened, and every run of it opens the profile, but nothing did.
    CutOff,
}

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

pub fn cause(input: &Input, selection: &Selection, usage: Use, way: Way) -> String {
    match usage {
        Use::Unopened => return never_ran(&named(&input.path), way),
        Use::CutOff => return format!("the command opened {}, but {CUT_OFF}", named(&input.path)),
        Use::Opened => {}
    }
    let cause = match blind_spots(input, selection, &[]) {
        Some(BlindSpots { description, is_likely_cause: true }) => format!("nothing was counted in it: {description}"),
        Some(BlindSpots { description, .. }) => {
            format!(
                "called none of its counted functions ({description}), or could not open the profile, as under chroot"
            )
        }
        None => "called none of its functions, or could not open the profile, as under chroot".into(),
    };
    format!("the command opened {}, but {cause}", named(&input.path))
}

/// The functions that had counters, if the file at `path` from which a profile came tells.
pub fn instrumented(path: &Path, profile: &Profile) -> Option<Vec<u32>> {
    Profile::instrumented_entries(&Input::open(path).ok()?.bytes, profile.input)
}

pub fn never_ran(files: &str, way: Way) -> String {
    let doubt = if way == Way::Loader { format!(", or not its stand-in: {}", loader::LIMITS) } else { String::new() };
    format!(
        "the command never ran {files} (a daemon that was up already does not count, and another hard link may not){doubt}"
    )
}
