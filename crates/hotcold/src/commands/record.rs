//! `hotcold record`.

use crate::files::{self, Input, named};
use crate::launch::Launch;
use crate::progress::note;
use crate::sampled::{self, Sampled, Taken};
use crate::summary::quoted;
use crate::unsaved::Unsaved;
use crate::watch::{self, Ending, Watch};
use crate::{steps, train};
use anyhow::{Context, Result, bail};
use hotcold_sample::{Recording, Settings, Subject, is_running, sample_children, sample_process};
use signal_hook::iterator::Signals;
use std::ffi::OsString;
use std::io::{IsTerminal, stderr};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::{Duration, Instant};

const EXAMPLES: &str = "Examples:
  hotcold record ./server --profile server.profile -- ./run-load-test.sh
  hotcold record /usr/sbin/server --profile server.profile --pid 4711 --duration 600";
const LOOK_EVERY: Duration = Duration::from_millis(20);

/// Make a profile of FILE by sampling it unchanged, in a command or in a running process
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// An executable or a shared library. If hotcold wrote it, the profile is of its original
    file: PathBuf,
    /// The profile to create
    #[arg(long, value_name = "P")]
    profile: PathBuf,
    /// Sample this process, its threads and its descendants, until it ends or Ctrl-C
    #[arg(long, conflicts_with = "command")]
    pid: Option<NonZeroU32>,
    /// With --pid, stop after this long
    #[arg(long, value_name = "SECONDS", conflicts_with = "command", value_parser = seconds)]
    duration: Option<Duration>,
    /// Samples for each second of processor time [default: 50000 by the clock, 5000 with branch records, 2000 with --pid]
    #[arg(long, value_name = "N")]
    frequency: Option<NonZeroU32>,
    /// Sample by the clock even where the processor records branches
    #[arg(long)]
    clock: bool,
    /// Runs unchanged, and is sampled with all that it starts
    #[arg(last = true, required_unless_present = "pid")]
    command: Vec<OsString>,
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

pub fn run(arguments: Arguments, json: bool) -> Result<()> {
    let Arguments { file, profile: path, pid, duration, frequency, clock, command } = arguments;
    let input = Input::open(&file)?;
    let subject = sampled::subject(&input)?;
    let destination = files::profile_destination(&path, &[&file])?;
    // A long recording must not end at a folder that cannot be written.
    files::Pending::write(&destination, 0o600, |_| Ok(()))?;

    let settings = Settings { frequency: frequency.map(NonZeroU32::get), clock_only: clock };
    // It lasts until the samples are saved, so that a second Ctrl-C does not lose them.
    let mut watch = Watch::new()?;
    let (fault, recording) = match pid {
        Some(pid) => (None, attach(pid.get(), duration, settings)?),
        None => {
            let (ending, recording) = sample_children(settings, || {
                train::announce("sampling");
                watch.wait(Launch::plain(&command).keep_off_stdout(json).spawn()?)
            })?;
            match ending {
                Err(error) if recording.samples == 0 => return Err(error),
                ending => (Ending::fault_of(&ending), recording),
            }
        }
    };
    let extracted = sampled::extract(&recording, &input, &subject, Taken::JustNow);
    let Sampled { profile, samples } = match &fault {
        Some(fault) => extracted.context(fault.clone())?,
        None => extracted?,
    };
    let source = if profile.branches.is_empty() { "clock" } else { "branches" };
    let profile = Unsaved::new(profile.into_bytes(), &file);
    if let Some(fault) = fault {
        bail!("{fault}; its {samples} samples are in {}", named(&profile.save_after_failure(&path, &destination)?));
    }
    profile.save_beside_earlier(&destination)?;
    if json {
        let (all, lost) = (recording.samples, recording.lost);
        let summary = serde_json::json!({
            "profile": named(&path), "source": source, "samples": samples, "all_samples": all, "lost": lost
        });
        return steps::print(&format!("{summary}\n"));
    }
    let original = if Subject::is_optimized(&input.bytes) { "ORIGINAL".into() } else { quoted(&file) };
    steps::print(&format!(
        "Wrote {path}: {samples} of {} samples ({source}) fell into {}.\nNext: hotcold rewrite {original} --profile {path} -o OUT\n",
        recording.samples,
        quoted(&file),
        path = quoted(&path)
    ))
}

/// Signals end the recording, and never reach the process.
fn attach(pid: u32, duration: Option<Duration>, settings: Settings) -> Result<Recording> {
    let mut signals = Signals::new(watch::ending_signals())?;
    let wait = || {
        if stderr().is_terminal() {
            note(&format!("sampling process {pid}; Ctrl-C ends that and leaves it running"));
        }
        let start = Instant::now();
        while is_running(pid) && signals.pending().count() == 0 && duration.is_none_or(|most| start.elapsed() < most) {
            std::thread::sleep(LOOK_EVERY);
        }
    };
    Ok(sample_process(pid, settings, wait)?.1)
}
