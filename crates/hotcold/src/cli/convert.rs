//! `hotcold convert`: writes a profile as BOLT's `.fdata`.

use crate::files::{self, Input, Pending, named};
use crate::profiles::errors::foreign_profile;
use crate::profiles::other_build::ProfileSource;
use crate::ui::output::Format;
use crate::ui::progress::during;
use crate::ui::summary;
use crate::ui::summary_json::MatchedJson;
use crate::ui::text::quoted;
use anyhow::{Context, Result, ensure};
use hotcold_counts::fdata;
use std::path::PathBuf;

/// Write a profile of any kind as BOLT's .fdata
#[derive(clap::Args)]
pub struct Arguments {
    /// The executable or shared library whose functions the .fdata will name
    file: PathBuf,
    /// A profile of FILE
    #[arg(long, value_name = "P")]
    profile: PathBuf,
    #[command(flatten)]
    origin: ProfileSource,
    /// The .fdata file to write
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
}

#[derive(serde::Serialize)]
struct ConvertJson {
    output: String,
    lines: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    matched: Option<MatchedJson>,
}

pub fn run(Arguments { file, profile: path, origin, output }: Arguments, format: Format) -> Result<()> {
    let input = Input::open(&file)?;
    let destination = files::destination(&output, &[&[file.as_path(), &path], origin.path().as_slice()].concat())?;
    let (profile, matched) = origin.load(&path, &input)?;
    ensure!(!profile.is_empty(), "{}: the profile holds no counts for {}", named(&path), named(&file));
    let text = match during("converting", || fdata::export(&profile, &input.bytes)) {
        Err(hotcold_binary::Error::ForeignProfile) => return Err(foreign_profile(&path, &file)),
        result => result.with_context(|| named(&file))?,
    };
    Pending::data(&destination, files::mode_of_data_from(&[&file, &path]), &text)?.finish()?;
    let lines = fdata::lines(&text).count();
    format.print(
        || ConvertJson { output: named(&output), lines, matched: matched.map(MatchedJson::from) },
        || format!("{}Wrote {lines} lines to {}.\n", summary::matched_line(matched), quoted(&output)),
    )
}
