//! The message for a command that never opened a file's stand-in.

use super::loader;
use crate::process::launch::Mechanism;

pub fn never_ran(files: &str, mechanism: Mechanism) -> String {
    let doubt = if mechanism == Mechanism::Loader {
        format!(", or not its stand-in: {}", loader::LIMITS)
    } else {
        String::new()
    };
    format!(
        "the command never ran {files} (a daemon that was up already does not count, and another hard link may not){doubt}"
    )
}
