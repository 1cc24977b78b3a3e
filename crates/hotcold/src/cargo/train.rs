//! Trains the files that Cargo built, in the places where Cargo keeps them.

use super::builds::Builds;
use super::stand_ins::StandIns;
use crate::files::{self, Input};
use crate::process::launch::Launch;
use crate::process::signals::SignalGuard;
use crate::training::session::{Trained, Training};
use crate::ui::progress::note;
use anyhow::Result;
use hotcold_binary::Selection;
use hotcold_profile::{Fingerprint, Profile};
use std::path::Path;

/// What a training of Cargo's files left.
pub struct Profiles {
    /// One for each file. That of a refused file is empty.
    pub profiles: Vec<Profile>,
    /// For each file, whether it was refused and so ran without counters.
    pub refused: Vec<bool>,
    pub fault: Option<String>,
    /// Whether Cargo compiled a file again, and so replaced its instrumented copy.
    pub was_rebuilt: bool,
}

/// Each of `files` comes with the path at which Cargo keeps it.
pub fn train(builds: &Builds, files: &[(&Input, &Path)], launch: Launch, guard: &mut SignalGuard) -> Result<Profiles> {
    let staging = files::Scratch::new(&builds.results)?;
    let (mut training, mut refused) = (Training::new(guard, staging.path()), Vec::new());
    for (input, _) in files {
        refused.push(match training.add(input, &Selection::default())? {
            // One that is refused need not hold up the others.
            Err(cause) if files.len() > 1 && cause.is::<hotcold_binary::Error>() => {
                note(&format!("{cause:#}"));
                true
            }
            added => added.map(|()| false)?,
        });
    }
    let places = files.iter().zip(&refused).filter(|(_, is_refused)| !**is_refused).map(|(file, _)| file.1);
    let stand_ins = StandIns::place(builds, places.zip(training.swaps().iter().map(|swap| swap.stand_in)))?;
    let Trained { counted, fault, .. } = training.run(launch, "training");
    let removed = stand_ins.remove();
    let fault = fault.or_else(|| removed.as_ref().err().map(|error| format!("{error:#}")));

    let mut counted = counted.into_iter();
    let profiles = files.iter().zip(&refused).map(|((input, _), &is_refused)| {
        let counted = if is_refused { None } else { counted.next() };
        counted.map_or_else(|| Profile::new(Fingerprint::of(&input.bytes)), |counted| counted.profile)
    });
    Ok(Profiles { profiles: profiles.collect(), refused, fault, was_rebuilt: removed.unwrap_or(false) })
}
