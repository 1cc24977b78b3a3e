//! Fresh copies of the files under comparison.
//!
//! Where a file's pages lie in memory, and how they got there, changes its speed by about 1%. With
//! new copies for each round this is noise, which the interval covers, and not a bias.

use crate::files::{Input, Pending, Scratch, ensure_programs_run_in};
use anyhow::Result;
use rustix::fs::inotify;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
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

pub struct Copy {
    pub path: PathBuf,
    _folder: Scratch,
}

impl Copy {
    /// It has the bytes of `file`, and the name and mode of `original`.
    pub fn new(file: &Input, original: &Input, workplace: &Path) -> Result<Self> {
        let folder = Scratch::new(workplace)?;
        let path = folder.path().join(original.path.file_name().unwrap_or_default());
        let copy = Pending::program(&path, &file.bytes)?;
        copy.inherit(original, false)?;
        copy.finish()?;
        Ok(Self { path, _folder: folder })
    }
}

/// Learns which of some copies a command opens. Where the kernel will not tell, it says all.
pub struct Witness {
    events: Option<OwnedFd>,
    /// For each copy, the number under which it is watched.
    watches: Vec<Option<i32>>,
}

impl Witness {
    pub fn new() -> Self {
        let events = inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK).ok();
        Self { events, watches: Vec::new() }
    }

    pub fn observe(&mut self, copies: &[Copy]) {
        let watch = |copy: &Copy| inotify::add_watch(self.events.as_ref()?, &copy.path, inotify::WatchFlags::OPEN).ok();
        self.watches = copies.iter().map(watch).collect();
    }

    /// For each copy, whether it was opened since the last call.
    pub fn opened(&self) -> Vec<bool> {
        let mut opened: Vec<bool> = self.watches.iter().map(Option::is_none).collect();
        let Some(events) = &self.events else { return opened };
        let mut buffer = [MaybeUninit::uninit(); 1024];
        let mut reader = inotify::Reader::new(events, &mut buffer);
        while let Ok(event) = reader.next() {
            for (opened, &watch) in opened.iter_mut().zip(&self.watches) {
                *opened |= watch == Some(event.wd()) || event.events().contains(inotify::ReadFlags::QUEUE_OVERFLOW);
            }
        }
        opened
    }
}
