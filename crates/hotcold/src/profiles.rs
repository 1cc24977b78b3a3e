//! Loads a profile of any kind, which its content tells.

use crate::files::{self, Input, Pending, named};
use crate::sampled;
use anyhow::{Context, Result};
use hotcold_profile::{Error, Profile};
use hotcold_sample::perf_data;
use std::path::Path;

pub fn store(destination: &Path, profile: Profile, sources: &[&Path]) -> Result<()> {
    Pending::data(destination, files::mode_of_data_from(sources), &profile.into_bytes())?.finish()
}

/// Other tools' profiles are laid over `input`. hotcold's own names its file, which need not be `input`.
pub fn load(path: &Path, input: &Input) -> Result<Profile> {
    let file = Input::open(path)?;
    if let Some(profile) = crate::bolt::profiles::load(path, &file.bytes, input)? {
        return Ok(profile);
    }
    if Profile::has_magic(&file.bytes) {
        return files::read_profile(path);
    }
    if perf_data::has_magic(&file.bytes) {
        return sampled::read_perf_data(&file.bytes, input).with_context(|| named(path));
    }
    Err(Error::NotAProfile).with_context(|| named(path))
}
