//! Explains why a training counted nothing in a file. That the command never ran it is only one of the causes.

use crate::files::{Input, named};
use crate::process::launch::Mechanism;
use crate::rewriting::blind_spots::{BlindSpots, blind_spots};
use crate::stand_in::unused::never_ran;
use hotcold_binary::Selection;
use hotcold_profile::Sample;

pub const CUT_OFF: &str = "it was only read, or it could not open its profile, as under chroot or with a private /tmp";

pub const CLEANED: &str = "write the output to a place that the command does not clean";

/// What a command did with an instrumented copy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CopyUse {
    Unopened,
    Opened,
    /// The copy was opened but its profile was not, although every run of this file opens it.
    CutOff,
    /// The copy was removed without being opened, as by a command that cleans the folder it is in.
    Removed,
}

/// If the likely reason for an empty profile is that the code which ran has no counters, says so.
pub fn missing_counters(input: &Input, samples: &[Sample]) -> Option<String> {
    let spots = blind_spots(input, &Selection::default(), samples).filter(|spots| spots.is_likely_cause)?;
    Some(format!("nothing was counted in it: {}", spots.description))
}

pub fn cause(input: &Input, selection: &Selection, copy_use: CopyUse, mechanism: Mechanism) -> String {
    match copy_use {
        CopyUse::Unopened => return never_ran(&named(&input.path), mechanism),
        CopyUse::CutOff => return format!("the command opened {}, but {CUT_OFF}", named(&input.path)),
        CopyUse::Removed => {
            return format!("the command removed the instrumented copy, which lies beside the output ({CLEANED})");
        }
        CopyUse::Opened => {}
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
