//! `hotcold record`: makes a profile by sampling a command or a running process.

use crate::files::{self, Input, named};
use crate::process::launch::Launch;
use crate::process::signals::{Ending, SignalGuard, ending_signals};
use crate::profiles::samples::{self, Recorded, Sampled};
use crate::profiles::unsaved::Unsaved;
use crate::ui::output::Format;
use crate::ui::progress::{announce_run, note};
use crate::ui::text::quoted;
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

#[derive(serde::Serialize)]
struct RecordJson {
    profile: String,
    source: &'static str,
    samples: u64,
    all_samples: u64,
    lost: u64,
}

pub fn run(arguments: Arguments, format: Format) -> Result<()> {
    let Arguments { file, profile: path, pid, duration, frequency, clock, command } = arguments;
    let input = Input::open(&file)?;
    let subject = samples::subject(&input)?;
    let destination = files::profile_destination(&path, &[&file])?;
    files::Pending::ensure_possible(&destination)?;

    let settings = Settings { frequency: frequency.map(NonZeroU32::get), clock_only: clock };
    // It lasts until the samples are saved, so that a second Ctrl-C does not lose them.
    let mut guard = SignalGuard::new()?;
    let (fault, recording) = match pid {
        Some(pid) => (None, attach(pid.get(), duration, settings)?),
        None => {
            let (ending, recording) = sample_children(settings, || {
                announce_run("sampling");
                guard.wait(Launch::plain(&command).keep_off_stdout(format).spawn()?)
            })?;
            match ending {
                Err(error) if recording.samples == 0 => return Err(error),
                ending => (Ending::fault_of(&ending), recording),
            }
        }
    };
    let extracted = samples::extract(&recording, &input, &subject, Recorded::JustNow);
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
    let all_samples = recording.samples;
    let text = || {
        let (path, file) = (quoted(&path), quoted(&file));
        let original = if Subject::is_optimized(&input.bytes) { "ORIGINAL" } else { &file };
        format!(
            "Wrote {path}: {samples} of {all_samples} samples ({source}) fell into {file}.\n\
                 Next: hotcold rewrite {original} --profile {path} -o OUT\n"
        )
    };
    format.print(|| RecordJson { profile: named(&path), source, samples, all_samples, lost: recording.lost }, text)
}

/// Samples a running process. A signal ends the recording, and is not passed on to the process.
fn attach(pid: u32, duration: Option<Duration>, settings: Settings) -> Result<Recording> {
    let mut signals = Signals::new(ending_signals())?;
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
