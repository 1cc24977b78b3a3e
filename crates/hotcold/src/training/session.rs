//! The one training routine, which `optimize` and `cargo hotcold` share: instrument, run, collect.

use super::copy::{Counts, InstrumentedCopy};
use crate::files::{Input, named};
use crate::process::launch::{Launch, Mechanism};
use crate::process::signals::{Ending, SignalGuard};
use crate::stand_in::choice::Substitution;
use crate::stand_in::swap::Swap;
use crate::ui::progress::announce_run;
use anyhow::{Context, Result};
use hotcold_binary::Selection;
use rustix::process::geteuid;
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io::{self};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Instruments some files, runs a command on them, and collects the counts.
///
/// The caller must keep the `SignalGuard` until the counts are saved, so that no signal ends hotcold before that.
pub struct Training<'a> {
    guard: &'a mut SignalGuard,
    /// Where the instrumented copies go.
    folder: &'a Path,
    copies: Vec<InstrumentedCopy>,
}

/// The result of a training, which has counts even if the command failed.
pub struct Trained {
    /// One for each file, in the order in which they were added.
    pub counted: Vec<Counts>,
    /// How the command ended, unless it could not be started or waited for.
    pub ending: Option<Ending>,
    /// Why nothing should be optimized by these counts.
    pub fault: Option<String>,
    pub mechanism: Mechanism,
    /// The originals that no stand-in reached, each with the reason.
    pub missed: Vec<(PathBuf, String)>,
}

impl<'a> Training<'a> {
    pub fn new(guard: &'a mut SignalGuard, folder: &'a Path) -> Self {
        Self { guard, folder, copies: Vec::new() }
    }

    /// Instruments a file. The file that matters most must be added first.
    ///
    /// The inner error concerns this file alone, so the training can go on without it.
    pub fn add(&mut self, input: &Input, selection: &Selection) -> Result<Result<()>> {
        let copy = InstrumentedCopy::new(input, self.folder, selection);
        self.guard.ensure_no_signal()?;
        match copy {
            Err(cause) if cause.is::<io::Error>() => Err(cause),
            copy => Ok(copy.map(|copy| self.copies.push(copy))),
        }
    }

    /// Each original with its instrumented copy.
    pub fn swaps(&self) -> Vec<Swap<'_>> {
        self.copies.iter().map(InstrumentedCopy::swap).collect()
    }

    /// Prepares a command so that it gets the instrumented copies in place of the originals.
    pub fn launch(&self, words: &[OsString], has_placeholder: bool) -> Result<Launch> {
        let launch =
            Substitution { words, swaps: &self.swaps(), has_placeholder, fits_in_place: true }.launch()?.announce();
        // A command that root starts may switch to another user, who must be able to count too. Only the
        // copy holds the profile's secret path, so this is safe as long as others cannot reach the copy.
        if geteuid().is_root() && launch.mechanism != Mechanism::OwnPath {
            for InstrumentedCopy { profile, .. } in &self.copies {
                fs::set_permissions(profile, Permissions::from_mode(0o666)).with_context(|| named(profile))?;
            }
        }
        Ok(launch)
    }

    /// Runs the command. It returns no error, so that no failure can drop what was counted.
    pub fn run(self, mut launch: Launch, stage: &str) -> Trained {
        announce_run(stage);
        let (mechanism, missed) = (launch.mechanism, std::mem::take(&mut launch.missed));
        let ending = launch.spawn().and_then(|child| self.guard.wait(child));
        let mut fault = Ending::fault_of(&ending);
        let mut counted = Vec::new();
        for copy in self.copies {
            counted.push(copy.collect().unwrap_or_else(|error| {
                fault.get_or_insert(format!("{error:#}"));
                copy.empty_counts()
            }));
        }
        Trained { counted, ending: ending.ok(), fault, mechanism, missed }
    }
}
