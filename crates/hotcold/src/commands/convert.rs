//! `hotcold convert`.

use crate::files::{self, Input, Pending, named};
use crate::progress::during;
use crate::{stale, steps, summary};
use anyhow::{Context, Result, ensure};
use hotcold_rewrite::fdata;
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
    origin: stale::Origin,
    /// The .fdata file to write
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
}

pub fn run(Arguments { file, profile: path, origin, output }: Arguments, json: bool) -> Result<()> {
    let input = Input::open(&file)?;
    let destination = files::destination(&output, &[&[file.as_path(), &path], origin.path().as_slice()].concat())?;
    let (profile, matched) = origin.load(&path, &input)?;
    ensure!(!profile.is_empty(), "{}: the profile holds no counts for {}", named(&path), named(&file));
    let text = match during("converting", || fdata::export(&profile, &input.bytes)) {
        Err(hotcold_rewrite::Error::ForeignProfile) => return Err(stale::foreign_profile(&path, &file)),
        result => result.with_context(|| named(&file))?,
    };
    Pending::data(&destination, files::mode_of_data_from(&[&file, &path]), &text)?.finish()?;
    let lines = fdata::lines(&text).count();
    steps::print(&if json {
        let summary = serde_json::json!({ "output": output.to_string_lossy(), "lines": lines });
        format!("{}\n", stale::json(summary, matched))
    } else {
        format!("{}Wrote {lines} lines to {}.\n", stale::line(matched), summary::quoted(&output))
    })
}
