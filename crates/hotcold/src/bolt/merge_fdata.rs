//! `merge-fdata`.

use super::flags::{Flags, Known};
use crate::files::{self, Input, Pending, named};
use anyhow::{Context, Result, ensure};
use hotcold_counts::fdata::{self, Merger};
use hotcold_profile::Profile;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

pub const FLAGS: Known =
    Known { mapped: "o= version help|h|help-hidden|help-list|help-list-hidden", implied: "", ignored: "q print=" };

pub fn run(flags: &Flags) -> Result<()> {
    ensure!(!flags.files.is_empty(), "no profile was given");
    let mut merger = Merger::default();
    for path in &flags.files {
        add(&mut merger, path)?;
    }
    let text = merger.finish();
    match flags.path("o").filter(|&path| path != "-") {
        // Clang's recipe passes its previous output as an input. That is in the sum, so replacing it loses nothing.
        Some(path) => {
            let sources: Vec<&Path> = flags.files.iter().map(PathBuf::as_path).collect();
            Pending::data(&files::destination(path, &[])?, files::mode_of_data_from(&sources), &text)?.finish()
        }
        None => io::stdout().write_all(&text).context("standard output"),
    }
}

/// Adds a profile, or all that are in a folder.
fn add(merger: &mut Merger, path: &Path) -> Result<()> {
    if path.is_dir() {
        let entries = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut entries: Vec<PathBuf> = entries.with_context(|| named(path))?;
        entries.retain(|entry| !(entry.is_symlink() && entry.is_dir()));
        entries.sort();
        return entries.iter().try_for_each(|entry| add(merger, entry));
    }
    let file = Input::open(path)?.bytes;
    let added = match Profile::has_magic(&file) {
        true => fdata::export_carried(&file).and_then(|text| merger.add(&text)),
        false => merger.add(&file),
    };
    added.with_context(|| named(path))
}
