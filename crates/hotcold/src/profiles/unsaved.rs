//! Saves the counts of a training. A training may have taken hours, so counts that cannot be written
//! where they belong go to the temporary folder, and the error says where.

use crate::files::{self, Pending, named};
use anyhow::{Error, Result};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// A profile that exists only in memory so far.
pub struct Unsaved {
    bytes: Vec<u8>,
    mode: u32,
}

impl Unsaved {
    /// The profile will be as private as `original`, the file that it describes.
    pub fn new(bytes: Vec<u8>, original: &Path) -> Self {
        Self { bytes, mode: files::mode_of_data_from(&[original]) }
    }

    /// Replaces whatever is at `path`.
    pub fn save(&self, path: &Path) -> Result<()> {
        self.write(path).map_err(|error| self.rescue(error))
    }

    /// Moves any counts that are at `path` to another name first, and says so.
    pub fn save_beside_earlier(&self, path: &Path) -> Result<()> {
        self.save_keeping_earlier(path)?.inspect(|earlier| files::note_kept_counts(path, earlier));
        Ok(())
    }

    /// Like `save_beside_earlier`, but returns that name instead of announcing it.
    pub fn save_keeping_earlier(&self, path: &Path) -> Result<Option<PathBuf>> {
        let saved = files::keep_counts(path).and_then(|earlier| self.write(path).map(|()| earlier));
        saved.map_err(|error| self.rescue(error))
    }

    /// Saves the counts of a failed training without displacing earlier ones, and returns their path.
    /// `resolved` is `path` with its links followed.
    pub fn save_after_failure(&self, path: &Path, resolved: &Path) -> Result<PathBuf> {
        let place = files::place_after_failure(path);
        self.save(if place == path { resolved } else { &place }).map(|()| place)
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        Pending::data(path, self.mode, &self.bytes)?.finish()
    }

    fn rescue(&self, error: Error) -> Error {
        let rescue = || -> io::Result<PathBuf> {
            let mut file = tempfile::Builder::new().prefix("hotcold-").suffix(".profile").tempfile()?;
            file.write_all(&self.bytes)?;
            Ok(file.keep()?.1)
        };
        match rescue() {
            Ok(rescued) => error.context(format!("the profile stays at {}", named(&rescued))),
            Err(_) => error,
        }
    }
}
