//! Loads a profile of any kind: hotcold's own, `perf.data`, or one of BOLT's. The content tells which it is.

use super::{by_name, samples};
use crate::files::{self, Input, named};
use anyhow::{Context, Result};
use hotcold_ids::InputAddr;
use hotcold_profile::{Error, Profile};
use hotcold_sample::perf_data;
use std::path::Path;

/// Another tool's profile is converted to one of `input`. hotcold's own is returned as it is, even if it
/// describes another file.
pub fn load_profile(path: &Path, input: &Input) -> Result<Profile> {
    let file = Input::open(path)?;
    if let Some(profile) = by_name::load(path, &file.bytes, input)? {
        return Ok(profile);
    }
    if Profile::has_magic(&file.bytes) {
        return files::read_profile(path);
    }
    if perf_data::has_magic(&file.bytes) {
        return samples::read_perf_data(&file.bytes, input).with_context(|| named(path));
    }
    Err(Error::NotAProfile).with_context(|| named(path))
}

/// The functions that had counters, if the profile's file at `path` records them.
pub fn instrumented_functions(path: &Path, profile: &Profile) -> Option<Vec<InputAddr>> {
    Profile::instrumented_entries(&Input::open(path).ok()?.bytes, profile.input)
}
