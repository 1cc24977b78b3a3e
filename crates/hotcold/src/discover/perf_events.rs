//! Samples a command through perf events, which do not change how it behaves.

use super::tally::SampleTally;
use crate::process::launch::Launch;
use crate::process::signals::{Ending, SignalGuard};
use anyhow::Result;
use hotcold_sample::{Settings, sample_children};

/// Shares of whole files need far fewer samples than a profile does.
const SETTINGS: Settings = Settings { frequency: Some(4000), clock_only: true };

/// Returns `None` if the kernel refuses perf events. `prepare` has then not been called.
pub fn run(prepare: impl FnOnce() -> Result<Launch>, guard: &mut SignalGuard) -> Option<Result<(Ending, SampleTally)>> {
    let (ending, recording) = sample_children(SETTINGS, || guard.wait(prepare()?.spawn()?)).ok()?;
    let mut tally = SampleTally { samples: recording.samples, ..SampleTally::default() };
    for file in recording.files {
        file.offsets().for_each(|(offset, count)| tally.add(&file.identity.path, offset, count));
        *tally.files.entry(file.identity.path).or_default() += file.samples;
    }
    Some(ending.map(|ending| (ending, tally)))
}
