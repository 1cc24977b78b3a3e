//! Fresh copies of the files under comparison.
//!
//! Where a file's pages lie in memory, and how they got there, changes its speed by about 1%. With
//! new copies for each round this is noise, which the interval covers, and not a bias.

use crate::files::{Input, Pending, Scratch, ensure_programs_run_in};
use crate::stand_in::mount::stand_in_folder;
use anyhow::Result;
use std::path::{Path, PathBuf};

/// The temporary folder if programs may run from it, and else the one that holds `beside`.
pub fn workplace(beside: &Path) -> Result<Scratch> {
    let usual = std::env::temp_dir();
    if ensure_programs_run_in(&usual).is_ok() {
        return Scratch::new(&usual);
    }
    let beside = beside.canonicalize()?;
    Scratch::new(beside.parent().unwrap_or(&beside))
}

pub struct FreshCopy {
    pub path: PathBuf,
    _folder: Scratch,
}

impl FreshCopy {
    /// Makes a copy with the bytes of `file`, and the name and mode of `original`.
    pub fn new(file: &Input, original: &Input, workplace: &Path) -> Result<Self> {
        let folder = stand_in_folder(workplace)?;
        let path = folder.path().join(original.path.file_name().unwrap_or_default());
        let copy = Pending::program(&path, &file.bytes)?;
        copy.inherit(original, false)?;
        copy.finish()?;
        Ok(Self { path, _folder: folder })
    }
}
