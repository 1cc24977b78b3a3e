//! Why a training counted nothing in a file. That the command never ran it is only one cause.

use crate::files::{Input, named};
use hotcold_report::coverage;
use hotcold_rewrite::Selection;

/// The code of `input` that has no counters, as a clause.
pub fn blind_spots(input: &Input, selection: &Selection) -> Option<String> {
    coverage::blind_spots(&hotcold_rewrite::blind_spots(&input.bytes, selection).ok()?)
}

/// Why nothing was counted in a file that ran, if it has such code.
pub fn in_blind_spots(input: &Input, selection: &Selection) -> Option<String> {
    blind_spots(input, selection).map(|spots| format!("nothing was counted in it: {spots}"))
}

pub fn cause(input: &Input, selection: &Selection, was_opened: bool) -> String {
    if !was_opened {
        return never_ran(&named(&input.path));
    }
    let cause = in_blind_spots(input, selection);
    let cause = cause.as_deref().unwrap_or("called none of its functions, or could not open the profile");
    format!("the command opened {}, but {cause}", named(&input.path))
}

pub fn never_ran(files: &str) -> String {
    format!("the command never ran {files} (a daemon that was up already does not count, nor does another hard link)")
}
