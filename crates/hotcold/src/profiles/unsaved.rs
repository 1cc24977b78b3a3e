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

/// The former path and the present one of counts that were set aside. Unless they are discarded, the user is told.
pub struct Superseded(Option<(PathBuf, PathBuf)>);

impl Superseded {
    pub fn discard(mut self) -> Result<()> {
        self.0.take().map_or(Ok(()), |(_, aside)| files::remove(&aside))
    }
}

impl Drop for Superseded {
    fn drop(&mut self) {
        if let Some((path, aside)) = &self.0 {
            files::note_kept_counts(path, aside);
        }
    }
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
        self.save_for_output(path, false).map(drop)
    }

    /// The same, unless those counts `made_old_output`. They then go with that output, once it is replaced.
    pub fn save_for_output(&self, path: &Path, made_old_output: bool) -> Result<Superseded> {
        let aside = files::keep_counts(path).map_err(|error| self.rescue(error))?;
        let earlier = Superseded(aside.map(|aside| (path.into(), aside)));
        self.save(path)?;
        Ok(if made_old_output { earlier } else { Superseded(None) })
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
