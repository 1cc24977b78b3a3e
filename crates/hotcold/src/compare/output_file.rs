//! An `--output-file`. A file that an earlier run left there must not be taken for this run's output.

use crate::files::named;
use anyhow::{Context, Result, ensure};
use rustix::time::{ClockId, clock_gettime};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// The coarsest file systems date their files in steps of this. They give no nanoseconds.
const COARSEST_STEP: Duration = Duration::from_secs(2);

pub struct OutputFile {
    path: PathBuf,
    /// It was there before the first run, so it may hold the user's data and is never removed.
    is_users: bool,
    /// The file's state just before the run.
    found: Option<Stamp>,
}

/// Changes with every write.
#[derive(PartialEq, Eq)]
struct Stamp {
    identity: [u64; 3],
    changed: Duration,
}

fn stamp(path: &Path) -> Option<Stamp> {
    let file = fs::metadata(path).ok()?;
    let changed = Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32);
    Some(Stamp { identity: [file.dev(), file.ino(), file.len()], changed })
}

impl OutputFile {
    pub fn new(path: &Path) -> Self {
        Self { path: path.into(), is_users: path.symlink_metadata().is_ok(), found: None }
    }

    /// Must be called before each run.
    pub fn prepare(&mut self) -> Result<()> {
        if !self.is_users && self.path.symlink_metadata().is_ok() {
            fs::remove_file(&self.path).with_context(|| named(&self.path))?;
        }
        self.found = stamp(&self.path);
        // Files are dated by a clock that ticks, and a write within the same tick would not show.
        if let Some(Stamp { changed, .. }) = self.found {
            let step = if changed.subsec_nanos() == 0 { COARSEST_STEP } else { Duration::ZERO };
            let start = Instant::now();
            while Duration::try_from(clock_gettime(ClockId::RealtimeCoarse))? <= changed + step
                && start.elapsed() < COARSEST_STEP
            {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        Ok(())
    }

    /// A copy of what the run wrote; `None` if it wrote nothing here.
    pub fn snapshot(&self) -> Result<Option<File>> {
        let now = stamp(&self.path);
        if now.is_none() || now == self.found {
            return Ok(None);
        }
        let copy = || {
            ensure!(self.path.is_file(), "not a regular file");
            let mut copy = tempfile::tempfile()?;
            io::copy(&mut File::open(&self.path)?, &mut copy)?;
            Ok(Some(copy))
        };
        copy().with_context(|| named(&self.path))
    }
}
