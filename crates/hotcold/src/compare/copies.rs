//! Fresh copies of the files under comparison.
//!
//! Where a file's pages lie in memory, and how they got there, changes its speed by about 1%. With
//! new copies for each round this is noise, which the interval covers, and not a bias.

use crate::files::{Input, Pending};
use crate::train::passable_folder;
use anyhow::Result;
use rustix::fs::{StatVfsMountFlags, inotify, statvfs};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use tempfile::TempDir;

/// The temporary folder if programs may run from it, and else the one that holds `beside`.
pub fn workplace(beside: &Path) -> Result<TempDir> {
    let usual = std::env::temp_dir();
    if !statvfs(&usual).is_ok_and(|system| system.f_flag.contains(StatVfsMountFlags::NOEXEC)) {
        return passable_folder(&usual);
    }
    let beside = beside.canonicalize()?;
    passable_folder(beside.parent().unwrap_or(&beside))
}

pub struct Copy {
    pub path: PathBuf,
    _folder: TempDir,
}

impl Copy {
    /// It has the bytes of `file`, and the name and mode of `original`.
    pub fn new(file: &Input, original: &Input, workplace: &Path) -> Result<Self> {
        let folder = passable_folder(workplace)?;
        let path = folder.path().join(original.path.file_name().unwrap_or_default());
        let copy = Pending::program(&path, &file.bytes)?;
        copy.inherit(original, false)?;
        copy.finish()?;
        Ok(Self { path, _folder: folder })
    }
}

/// Learns whether a command opens some copies at all. Where the kernel will not tell, it says yes.
pub struct Witness {
    events: Option<OwnedFd>,
}

impl Witness {
    pub fn new() -> Self {
        Self { events: inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK).ok() }
    }

    pub fn observe(&mut self, copies: &[Copy]) {
        let watch = |events: &OwnedFd, copy: &Copy| inotify::add_watch(events, &copy.path, inotify::WatchFlags::OPEN);
        self.events = self.events.take().filter(|events| copies.iter().all(|copy| watch(events, copy).is_ok()));
    }

    /// Since it was last asked.
    pub fn saw_use(&self) -> bool {
        let Some(events) = &self.events else { return true };
        let mut buffer = [MaybeUninit::uninit(); 1024];
        let (mut reader, mut saw_use) = (inotify::Reader::new(events, &mut buffer), false);
        while let Ok(event) = reader.next() {
            saw_use |= event.events().intersects(inotify::ReadFlags::OPEN | inotify::ReadFlags::QUEUE_OVERFLOW);
        }
        saw_use
    }
}
