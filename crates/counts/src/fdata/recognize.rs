//! Tells the kinds of profile files apart by their contents.

use super::directory;
use super::text::{self, lines};

/// Whether a file is meant to be one of the text profiles, even if it has faults.
pub fn is_text(file: &[u8]) -> bool {
    let start = &file[..file.len().min(1024)];
    !start.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace()) && lines(file).next().is_some()
}

/// Whether a file begins with a line of `.fdata`.
pub fn is_fdata(file: &[u8]) -> bool {
    lines(file).next().is_some_and(|(_, line)| text::read(line, |_| {}).is_ok())
}

/// Whether a profile ends in the names of its functions, which [`super::directory()`] writes.
pub fn carries_names(file: &[u8]) -> bool {
    file.ends_with(directory::MAGIC)
}
