//! `--profile-of`: the profile of one build serves another.

use crate::files::{Input, named};
use crate::profiles;
use crate::progress::during;
use anyhow::{Context, Result, anyhow, ensure};
use hotcold_profile::Profile;
use hotcold_rewrite::stale::{Build, Matched, carry_over};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Origin {
    /// The other build of FILE that the profile was made for. Functions and blocks are matched by name and content
    #[arg(long, value_name = "OLD", requires = "profile")]
    profile_of: Option<PathBuf>,
}

impl Origin {
    pub fn path(&self) -> Option<&Path> {
        self.profile_of.as_deref()
    }

    /// Loads a profile of any kind, and carries it over to `input` if it is of another build.
    pub fn load(&self, path: &Path, input: &Input) -> Result<(Profile, Option<Matched>)> {
        let Some(old) = self.path().map(Input::open).transpose()? else {
            return Ok((profiles::load(path, input)?, None));
        };
        let profile = profiles::load(path, &old)?;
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

pub fn foreign_profile(profile: &Path, file: &Path) -> anyhow::Error {
    anyhow!(
        "{}: the profile was made for another build or another file than {}; to use it all the same, name the file that was profiled with --profile-of OLD",
        named(profile),
        named(file)
    )
}

/// For the summary.
pub fn line(matched: Option<Matched>) -> String {
    matched.map_or_else(String::new, |matched| {
        format!(
            "Matched {} of the {} functions that ran in the old build, {} of them unchanged, and {:.1}% of its executed instructions.\n",
            matched.functions_found,
            matched.functions,
            matched.functions_unchanged,
            100.0 * matched.share()
        )
    })
}

pub fn json(mut summary: Value, matched: Option<Matched>) -> Value {
    if let Some(matched) = matched {
        summary["matched"] = json!({
            "functions": matched.functions,
            "found": matched.functions_found,
            "unchanged": matched.functions_unchanged,
            "executed_share": matched.share(),
        });
    }
    summary
}
