//! `--profile-of`: carries the profile of one build over to another.

use super::load::load_profile;
use crate::files::{Input, named};
use crate::ui::progress::during;
use anyhow::{Context, Result, anyhow, ensure};
use hotcold_counts::stale::{Build, Matched, carry_over};
use hotcold_profile::Profile;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct ProfileSource {
    /// The other build of FILE that the profile was made for. Functions and blocks are matched by name and content
    #[arg(long, value_name = "OLD", requires = "profile")]
    profile_of: Option<PathBuf>,
}

impl ProfileSource {
    pub fn path(&self) -> Option<&Path> {
        self.profile_of.as_deref()
    }

    /// Loads a profile of any kind, and carries it over to `input` if it is of another build.
    pub fn load(&self, path: &Path, input: &Input) -> Result<(Profile, Option<Matched>)> {
        let Some(old) = self.path().map(Input::open).transpose()? else {
            return Ok((load_profile(path, input)?, None));
        };
        let profile = load_profile(path, &old)?;
        let carried = during("matching the two builds", || {
            let (before, after) = rayon::join(|| build(&old), || build(input));
            carry_over(&profile, &before?, &after?).map_err(|_| {
                anyhow!("{}: the profile was not made for {}, which --profile-of names", named(path), named(&old.path))
            })
        });
        let (carried, matched) = carried?;
        ensure!(
            profile.is_empty() || !carried.is_empty(),
            "{}: none of the functions that ran in {} was found in it",
            named(&input.path),
            named(&old.path)
        );
        Ok((carried, Some(matched)))
    }
}

fn build(file: &Input) -> Result<Build<'_>> {
    Build::new(&file.bytes).with_context(|| named(&file.path))
}
