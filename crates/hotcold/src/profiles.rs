//! Loads a profile of any kind, which its content tells.

use crate::files::{self, Input, named};
use anyhow::{Context, Result};
use hotcold_profile::{Error, Profile};
use std::path::Path;

/// Other tools' profiles are laid over `input`. hotcold's own names its file, which need not be `input`.
pub fn load(path: &Path, input: &Input) -> Result<Profile> {
    let file = Input::open(path)?;
    if Profile::has_magic(&file.bytes) {
        return files::read_profile(path);
    }
    import(&file.bytes, input).with_context(|| named(path))
}

fn import(_file: &[u8], _input: &Input) -> Result<Profile> {
    Err(Error::NotAProfile.into())
}
