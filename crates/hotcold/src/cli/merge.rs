//! `hotcold merge`: adds profiles up.

use crate::files::{self, Input, Pending, named};
use crate::profiles::load::load_profile;
use crate::ui::output::Format;
use crate::ui::text::quoted;
use anyhow::{Context, Result, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};
use hotcold_profile::{Profile, Sum};
use std::ffi::{OsStr, OsString};
use std::num::NonZeroU64;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const EXAMPLES: &str = "Examples:
  hotcold merge -o fleet.profile hosts/*.profile
  hotcold merge -o all.profile --weighted 3,today.profile yesterday.profile
  hotcold merge -o host.profile --file ./server perf.data";

/// Add up profiles of one file; order and grouping do not change the result
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[arg(value_name = "PROFILE", required_unless_present = "weighted")]
    profiles: Vec<PathBuf>,
    /// The profile to write
    #[arg(short, long, value_name = "P")]
    output: PathBuf,
    /// A profile that counts N times. May be repeated
    #[arg(long, value_name = "N,PROFILE", value_parser = OsStringValueParser::new().try_map(weighted))]
    weighted: Vec<(u64, PathBuf)>,
    /// The file that was profiled; needed only for other tools' profiles, such as perf.data
    #[arg(long)]
    file: Option<PathBuf>,
}

fn weighted(word: OsString) -> Result<(u64, PathBuf), &'static str> {
    let mut parts = word.as_bytes().splitn(2, |&byte| byte == b',');
    let weight = parts.next().and_then(|digits| str::from_utf8(digits).ok()?.parse::<NonZeroU64>().ok());
    let both = weight.zip(parts.next()).map(|(weight, path)| (weight.get(), OsStr::from_bytes(path).into()));
    both.ok_or("expected a whole number above zero, a comma and a profile")
}

#[derive(serde::Serialize)]
struct MergeJson {
    profile: String,
    merged: usize,
}

pub fn run(Arguments { profiles: plain, output, weighted, file }: Arguments, format: Format) -> Result<()> {
    let parts: Vec<(u64, PathBuf)> = plain.into_iter().map(|path| (1, path)).chain(weighted).collect();
    let inputs: Vec<&Path> = parts.iter().map(|part| part.1.as_path()).chain(file.as_deref()).collect();
    let destination = files::profile_destination(&output, &inputs)?;
    let input = file.as_deref().map(Input::open).transpose()?;

    let mut sum = Sum::default();
    for (weight, path) in &parts {
        let profile = match &input {
            Some(input) => load_profile(path, input)?,
            None => own_profile(path)?,
        };
        sum.add(&profile, *weight).with_context(|| format!("{} and {}", named(inputs[0]), named(path)))?;
    }
    let bytes = sum.finish().context("no profile is given")?.into_bytes();
    Pending::data(&destination, files::mode_of_data_from(&inputs), &bytes)?.finish()?;
    format.print(
        || MergeJson { profile: named(&output), merged: parts.len() },
        || format!("Wrote {}, the sum of {} profile(s).\n", quoted(&output), parts.len()),
    )
}

fn own_profile(path: &Path) -> Result<Profile> {
    ensure!(
        Profile::has_magic(&Input::open(path)?.bytes),
        "{}: not a hotcold profile; for perf.data or BOLT's profiles, give the profiled file with --file",
        named(path)
    );
    files::read_profile(path)
}
