//! Loads BOLT's profiles, which refer to functions by name.

use super::errors::foreign_profile;
use crate::files::{Input, named};
use crate::ui::progress::{during, note};
use anyhow::{Context, Result};
use hotcold_counts::fdata::{self, Error, Imported};
use hotcold_profile::{Fingerprint, Profile};
use std::borrow::Cow;
use std::path::Path;

/// Returns `None` if `file`, the contents of `path`, is another kind of profile.
pub fn load(path: &Path, file: &[u8], input: &Input) -> Result<Option<Profile>> {
    let text = if fdata::is_text(file) {
        Cow::Borrowed(file)
    } else if fdata::carries_names(file)
        && Profile::parse(file).is_ok_and(|own| own.input != Fingerprint::of(&input.bytes))
    {
        // A profile from `llvm-bolt -instrument` must still apply after a rebuild, as BOLT's own does, so
        // it is matched by name.
        Cow::Owned(fdata::export_carried(file).with_context(|| named(path))?)
    } else {
        return Ok(None);
    };
    let is_first = |number| fdata::lines(&text).next().is_some_and(|line| line.0 == number);
    let Imported { profile, functions, stale } =
        match during("reading the profile", || fdata::import(&text, &input.bytes)) {
            Err(Error::Program(error)) => return Err(error).context(named(&input.path)),
            Err(Error::Foreign) => return Err(foreign_profile(path, &input.path)),
            Err(error @ Error::Line(number, _)) if is_first(number) => {
                return Err(error).context(format!("{}: not a hotcold profile, nor one of BOLT's", named(path)));
            }
            result => result.with_context(|| named(path))?,
        };
    if stale > 0 {
        note(&format!(
            "{}: {stale} of its {functions} functions are not in {}, or have changed; --profile-of OLD matches them by content",
            named(path),
            named(&input.path)
        ));
    }
    Ok(Some(profile))
}
