//! Optimizes a file in memory, and checks the result.

use super::blind_spots::blind_spots;
use super::checked::make_checked;
use crate::files::{Input, named};
use crate::profiles::errors::foreign_profile;
use crate::profiles::load::instrumented_functions;
use crate::ui::progress::during;
use anyhow::{Context, Result, bail};
use hotcold_binary::{Error, Selection};
use hotcold_profile::Profile;
use hotcold_rewrite::{Optimized, Options};
use std::path::Path;

/// Makes the output in memory, and checks it. If its future path is given, its debug files are made too.
pub fn optimize_file(
    input: &Input,
    output: Option<&Path>,
    profile: Option<(&Path, &Profile)>,
    options: &Options,
) -> Result<Optimized> {
    let mut options = options.clone();
    options.instrumented = profile.and_then(|(path, profile)| instrumented_functions(path, profile));
    (options.debug.input, options.debug.output) = (Some(input.path.clone()), output.map(Path::to_path_buf));
    let selection = options.selection.clone();
    let make = |selection: &Selection| {
        options.selection = selection.clone();
        attempt(input, profile, &options)
    };
    Ok(make_checked(input, &selection, make, |made| &made.image, |_| ())?.0)
}

fn attempt(input: &Input, profile: Option<(&Path, &Profile)>, options: &Options) -> Result<Optimized> {
    match (
        during("rewriting", || hotcold_rewrite::optimize(&input.bytes, profile.map(|pair| pair.1), options)),
        profile,
    ) {
        (Err(Error::ForeignProfile), Some((path, _))) => Err(foreign_profile(path, &input.path)),
        (Ok(_), Some((path, profile))) if profile.is_empty() && !options.all_functions => {
            let blind = blind_spots(input, &options.selection, &[]).map(|spots| spots.description);
            bail!(
                "{}: the profile holds no counts; run the instrumented file first, as a user who may write to the profile{}",
                named(path),
                blind
                    .map(|spots| format!(". If it did run, it ran only code that is not counted: {spots}"))
                    .unwrap_or_default()
            )
        }
        (result, _) => result.with_context(|| named(&input.path)),
    }
}
