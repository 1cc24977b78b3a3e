//! Puts instrumented files in the place of what Cargo built, for one training. Cargo then runs
//! them as it runs anything, with the user's runner and environment, and no namespace is needed.

use super::builds::Builds;
use crate::files::{Input, named};
use anyhow::{Context, Result};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

pub struct StandIns<'a> {
    builds: &'a Builds<'a>,
    /// Each place, and the file of which it holds a copy.
    placed: Vec<(PathBuf, Input)>,
}

fn aside(place: &Path) -> PathBuf {
    place.with_added_extension("aside")
}

pub fn holds(path: &Path, bytes: &[u8]) -> bool {
    fs::metadata(path).is_ok_and(|file| file.len() == bytes.len() as u64)
        && Input::open(path).is_ok_and(|file| *file.bytes == *bytes)
}

fn files_under(folder: &Path, files: &mut Vec<PathBuf>) -> std::io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        match entry.file_type()? {
            kind if kind.is_dir() => files_under(&entry.path(), files)?,
            kind => files.extend(kind.is_file().then(|| entry.path())),
        }
    }
    Ok(())
}

impl<'a> StandIns<'a> {
    /// Takes pairs of a built file and its stand-in.
    pub fn place<'p>(builds: &'a Builds, pairs: impl Iterator<Item = (&'p Path, &'p Path)>) -> Result<Self> {
        let mut files = Vec::new();
        files_under(&builds.folder, &mut files).with_context(|| named(&builds.folder))?;
        builds.mark_dirty()?;
        let mut stand_ins = Self { builds, placed: Vec::new() };
        for (built, stand_in) in pairs {
            let built = Input::open(built)?;
            // Cargo restores a program from a copy in `deps`, whose path it does not tell, so every
            // identical file is replaced.
            for place in files.iter().filter(|file| holds(file, &built.bytes)) {
                let put = || {
                    fs::rename(place, aside(place))?;
                    fs::copy(stand_in, place)?;
                    // Keep the modification time, or Cargo would rebuild all that depends on the file.
                    File::open(place)?.set_modified(fs::metadata(aside(place))?.modified()?)
                };
                put().with_context(|| named(place))?;
                stand_ins.placed.push((place.clone(), Input::open(stand_in)?));
            }
        }
        Ok(stand_ins)
    }

    /// Puts Cargo's files back. Returns whether Cargo rebuilt any meanwhile; those stay as they are.
    pub fn remove(self) -> Result<bool> {
        let mut rebuilt = false;
        for (place, stand_in) in &self.placed {
            let is_there = holds(place, &stand_in.bytes);
            if is_there { fs::rename(aside(place), place) } else { fs::remove_file(aside(place)) }
                .with_context(|| named(place))?;
            rebuilt |= !is_there;
        }
        self.builds.mark_clean().map(|()| rebuilt)
    }
}
