//! The error for a profile that belongs to another file.

use crate::files::named;
use anyhow::anyhow;
use std::path::Path;

pub fn foreign_profile(profile: &Path, file: &Path) -> anyhow::Error {
    anyhow!(
        "{}: the profile was made for another build or another file than {}; to use it all the same, name the file that was profiled with --profile-of OLD",
        named(profile),
        named(file)
    )
}
