//! Samples a command through perf events, which it does not notice.

use super::usage::Usage;
use crate::launch::Launch;
use crate::watch::{Ending, Watch};
use anyhow::Result;
use hotcold_sample::{Settings, sample_children};

/// Shares of whole files need far fewer samples than a profile does.
const SETTINGS: Settings = Settings { frequency: Some(4000), clock_only: true };

/// If the kernel refuses, there is no result, and nothing was prepared or started.
pub fn run(prepare: impl FnOnce() -> Result<Launch>, watch: &mut Watch) -> Option<Result<(Ending, Usage)>> {
    let (ending, recording) = sample_children(SETTINGS, || watch.wait(prepare()?.spawn()?)).ok()?;
    let mut usage = Usage { samples: recording.samples, ..Usage::default() };
    for file in recording.files {
        file.offsets().for_each(|(offset, count)| usage.add(&file.identity.path, offset, count));
        *usage.files.entry(file.identity.path).or_default() += file.samples;
    }
    Some(ending.map(|ending| (ending, usage)))
}
