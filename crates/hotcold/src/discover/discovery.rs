//! The steps of `optimize -o DIR`: find, train, choose, rewrite, and replace the set.

use super::outcome::{LeftAlone, Outcome, Rewritten};
use super::tally::SampleTally;
use super::{perf_events, ptrace};
use crate::files::{self, Input, Scratch, named};
use crate::process::launch::{Launch, Mechanism};
use crate::process::signals::{Ending, SignalGuard};
use crate::process::stdin::StdinReplay;
use crate::rewriting::optimize::optimize_file;
use crate::rewriting::write::{write_debug_files, write_program};
use crate::sets::member::Member;
use crate::sets::set::Set;
use crate::stand_in::loader;
use crate::training::copy::Counts;
use crate::training::no_counts::{self, CopyUse};
use crate::training::session::{Trained, Training};
use crate::ui::output::Format;
use crate::ui::progress::{announce_run, note};
use anyhow::{Context, Result, bail, ensure};
use hotcold_binary::Selection;
use hotcold_profile::Profile;
use hotcold_rewrite::Options;
use rustix::time::{ClockId, clock_gettime};
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

const NOT_REPEATED: &str = "the second run did not use it, or did not get its stand-in";
const REPEAT: &str = "COMMAND must do the same work each time, as `sh -c 'make clean && make'` does";
const MADE: &str = "the command itself makes or removes it; build it first, and give only the command that runs it";
const MISSING: &str = "no such file is there: the command removes it, or runs it under another root folder (chroot)";
const OTHER_ROOT: &str = "files under another root folder (chroot) are not found";

pub struct Discovery<'a> {
    pub folder: &'a Path,
    pub command: &'a [OsString],
    /// Files that take less of the time than this, from 0 to 1, are left out.
    pub least_share: f64,
    pub options: Options,
    pub format: Format,
}

/// A file that the first run found, with its share of the samples.
struct Candidate {
    input: Input,
    share: f64,
}

/// What both runs and the steps between them share.
struct Steps<'a> {
    discovery: &'a Discovery<'a>,
    staging: &'a Path,
    guard: &'a mut SignalGuard,
    stdin: StdinReplay,
    left: Vec<LeftAlone>,
    /// The files that were trained, and then failed to be rewritten.
    not_rewritten: Vec<PathBuf>,
}

impl Discovery<'_> {
    pub fn run(&self) -> Result<()> {
        let mut guard = SignalGuard::new()?;
        let is_new = !self.folder.exists();
        if is_new {
            fs::create_dir(self.folder).with_context(|| named(self.folder))?;
        }
        let outcome = self.fill_folder(&mut guard);
        if is_new && outcome.is_err() {
            let _ = fs::remove_dir(self.folder);
        }
        outcome?.print(self.folder, self.format)
    }

    fn prepare(&self, launch: Launch, stdin: &StdinReplay) -> Result<Launch> {
        let mut launch = launch.keep_off_stdout(self.format);
        launch.command.stdin(stdin.next()?);
        Ok(launch)
    }

    fn ensure_any<T>(&self, remaining: &[T], left: &[LeftAlone], advice: &str) -> Result<()> {
        let reasons: String = left.iter().map(|left| format!("; {}: {}", named(&left.path), left.reason)).collect();
        let least = 100.0 * self.least_share;
        ensure!(!remaining.is_empty(), "no file that takes {least}% of the time can be optimized{reasons}{advice}");
        Ok(())
    }

    fn fill_folder(&self, guard: &mut SignalGuard) -> Result<Outcome> {
        let start = SystemTime::now();
        Set::ensure_room(self.folder)?;
        files::ensure_programs_run_in(self.folder)?;
        let staging = Scratch::new(self.folder)?;
        let mut steps = Steps {
            discovery: self,
            staging: staging.path(),
            guard,
            stdin: StdinReplay::of_stdin()?,
            left: vec![],
            not_rewritten: vec![],
        };

        let tally = steps.find(start)?;
        let (candidates, mut trained) = steps.train(&tally, start)?;
        let counted = std::mem::take(&mut trained.counted);
        let files: Vec<TrainedFile> = candidates.into_iter().zip(counted).collect();
        let outcome = steps.finish(&files, &trained, &tally);

        // Counts that did not get into the set stay beside it.
        let is_lost = |path: &Path| outcome.is_err() || steps.not_rewritten.iter().any(|failed| failed == path);
        let lost = files.iter().filter(|(file, counted)| !counted.profile.is_empty() && is_lost(&file.input.path));
        let kept: Vec<String> = lost.map(|(file, counted)| self.save_beside(&file.input.path, counted)).collect();
        match outcome {
            Err(error) if !kept.is_empty() => bail!("{error:#}; {}", kept.join("; ")),
            outcome => {
                kept.iter().for_each(|place| note(place));
                outcome
            }
        }
    }

    /// Saves a profile as `DIR.NAME.profile`, or under a numbered name if that is taken, and says where it is.
    fn save_beside(&self, original: &Path, counted: &Counts) -> String {
        let mut path = self.folder.canonicalize().unwrap_or_else(|_| self.folder.into()).into_os_string();
        path.extend([".".as_ref(), original.file_name().unwrap_or_default(), ".profile".as_ref()]);
        let path = files::free_name(path.as_ref());
        match counted.file.save(&path) {
            Ok(()) => format!("the profile of {} is {}", named(original), named(&path)),
            Err(error) => format!("{}: {error:#}", named(original)),
        }
    }
}

impl Steps<'_> {
    fn find(&mut self, start: SystemTime) -> Result<SampleTally> {
        note("the command will run twice: first to find the files in which it spends its time, then to train them");
        announce_run("first run");
        // File times come from the kernel's coarse clock, which lags. Wait until it has passed `start`, so
        // that every file which the command writes is dated later.
        while SystemTime::UNIX_EPOCH + Duration::try_from(clock_gettime(ClockId::RealtimeCoarse))? <= start {
            std::thread::sleep(Duration::from_micros(500));
        }
        let (discovery, stdin) = (self.discovery, &self.stdin);
        let launch = || {
            let mut launch = Launch::plain(discovery.command);
            loader::withdraw(&mut launch.command);
            discovery.prepare(launch, stdin)
        };
        let sampled = perf_events::run(launch, self.guard);
        let is_traced = sampled.is_none();
        let (ending, tally) = sampled.unwrap_or_else(|| ptrace::run(launch()?, self.guard))?;
        if let Some(fault) = ending.fault() {
            let traced = is_traced && ending != Ending::Terminated;
            let doubt =
                if traced { "; it ran under ptrace, which debuggers and leak checkers cannot bear" } else { "" };
            bail!("{fault}, so nothing was written{doubt}");
        }
        Ok(tally)
    }

    fn ensure_staging_exists(&self) -> Result<()> {
        let folder = named(self.discovery.folder);
        ensure!(self.staging.exists(), "{folder}: the command removed or emptied it; {}", no_counts::CLEANED);
        Ok(())
    }

    /// Instruments the files that the first run found, and runs the command again.
    fn train(&mut self, tally: &SampleTally, start: SystemTime) -> Result<(Vec<Candidate>, Trained)> {
        self.guard.ensure_no_signal()?;
        self.ensure_staging_exists()?;
        let (mut training, mut candidates) = (Training::new(self.guard, self.staging), Vec::new());
        for (path, share) in tally.candidates(self.discovery.least_share) {
            let added = match open_lasting(&path, start) {
                Ok(input) => training.add(&input, &Selection::default())?.map(|()| input),
                refused => refused,
            };
            match added {
                Ok(input) => candidates.push(Candidate { input, share }),
                Err(cause) => self.left.push(LeftAlone::because(path, share, &cause)),
            }
        }
        self.discovery.ensure_any(&candidates, &self.left, "")?;
        let launch = self.discovery.prepare(training.launch(self.discovery.command, false)?, &self.stdin)?;
        Ok((candidates, training.run(launch, "second run")))
    }

    /// Rewrites the files that matter, and puts the new set in place of the old one.
    fn finish(&mut self, files: &[TrainedFile], trained: &Trained, tally: &SampleTally) -> Result<Outcome> {
        if let Some(fault) = &trained.fault {
            let has_failed = matches!(trained.ending, Some(Ending::Failed(_)));
            let advice = if has_failed { format!("; {REPEAT}") } else { String::new() };
            bail!("{fault} in its second run, so nothing was written{advice}");
        }
        self.stdin.ensure_whole()?;
        self.ensure_staging_exists()?;
        let chosen = self.choose(files, trained, tally)?;
        let (mut members, done): (Vec<Member>, Vec<Rewritten>) = self.rewrite(chosen, tally)?.into_iter().unzip();
        self.guard.ensure_no_signal()?;
        Set::replace(self.discovery.folder, self.staging, &mut members)?;
        Ok(Outcome { members, done, left: std::mem::take(&mut self.left), is_sampled: tally.is_conclusive() })
    }

    /// Picks the files to rewrite. If the first run gave too few samples, the second run's exact counts decide.
    fn choose<'f>(
        &mut self,
        files: &'f [TrainedFile],
        trained: &Trained,
        tally: &SampleTally,
    ) -> Result<Vec<Chosen<'f>>> {
        let Trained { mechanism, missed, .. } = trained;
        let total: f64 = files.iter().map(|(_, counted)| branches(&counted.profile)).sum();
        let mut chosen = Vec::new();
        for (number, (candidate, counted)) in files.iter().enumerate() {
            let (input, sampled) = (&candidate.input, candidate.share);
            let (path, profile) = (self.staging.join(format!("{number}.profile")), &counted.profile);
            let share = if tally.is_conclusive() { sampled } else { branches(profile) / total.max(1.0) };
            if input.has_changed() {
                self.left.push(LeftAlone { path: input.path.clone(), share: sampled, reason: MADE.into() });
            } else if !profile.is_empty() && share >= self.discovery.least_share {
                counted.file.write(&path)?;
                chosen.push(Chosen { input, share, path, profile });
            } else if profile.is_empty()
                && counted.copy_use == CopyUse::Opened
                && let Some(reason) = no_counts::missing_counters(input, &tally.samples_in(&input.path, &input.bytes))
            {
                self.left.push(LeftAlone { path: input.path.clone(), share: sampled, reason });
            } else if profile.is_empty()
                && (sampled >= self.discovery.least_share || counted.copy_use == CopyUse::Unopened)
            {
                // The first run used this file. Even if it got no samples there, it may be the one that matters.
                let reason = match missed.iter().find(|(original, _)| *original == input.path) {
                    Some((_, reason)) => reason.clone(),
                    None if counted.copy_use == CopyUse::CutOff => no_counts::CUT_OFF.into(),
                    None => NOT_REPEATED.into(),
                };
                self.left.push(LeftAlone { path: input.path.clone(), share: sampled, reason });
            }
        }
        let is_repeated = self.left.iter().all(|left| left.reason != NOT_REPEATED);
        let unrepeated: f64 = self.left.iter().filter(|left| left.reason == NOT_REPEATED).map(|left| left.share).sum();
        let advice =
            format!("; {REPEAT}, and {}", if *mechanism == Mechanism::Loader { loader::LIMITS } else { OTHER_ROOT });
        // If the second run skipped most of the work, the files that it did use were trained on the wrong work too.
        ensure!(unrepeated < 0.5, "the second run left out most of the work, so nothing was written{advice}");
        if !tally.is_conclusive() {
            // These shares are among the instrumented files only, which together may be a small part of the work.
            let counted = tally.most_outside(self.left.iter().map(|left| left.share).sum());
            chosen.retain(|chosen| chosen.share * counted >= self.discovery.least_share);
        }
        self.discovery.ensure_any(&chosen, &self.left, if is_repeated { "" } else { &advice })?;
        if !is_repeated {
            note(&format!("the second run did not use all that the first did{advice}"));
        }
        chosen.sort_by(|one, other| other.share.total_cmp(&one.share));
        Ok(chosen)
    }

    fn rewrite(&mut self, chosen: Vec<Chosen>, tally: &SampleTally) -> Result<Vec<(Member, Rewritten)>> {
        let mut results = Vec::new();
        for Chosen { input, share, path, profile } in chosen {
            self.guard.ensure_no_signal()?;
            let output = path.with_extension("");
            let options =
                Options { samples: tally.samples_in(&input.path, &input.bytes), ..self.discovery.options.clone() };
            let written = optimize_file(input, None, Some((&path, profile)), &options).and_then(|optimized| {
                write_program(input, &output, &optimized.image, false)?.finish()?;
                write_debug_files(input, &optimized)?;
                Ok(Rewritten { share, summary: optimized.summary, listing: optimized.listing })
            });
            let name = output.file_name().unwrap_or_default().display().to_string();
            results.extend(match written {
                Ok(done) => Some((Member::new(input, name), done)),
                Err(cause) if cause.is::<io::Error>() => return Err(cause),
                Err(cause) => {
                    self.left.push(LeftAlone::because(input.path.clone(), share, &cause));
                    self.not_rewritten.push(input.path.clone());
                    None
                }
            });
        }
        self.discovery.ensure_any(&results, &self.left, "")?;
        Ok(results)
    }
}

/// A file that was instrumented, with what the second run counted in it.
type TrainedFile = (Candidate, Counts);

/// A file that is to be rewritten.
struct Chosen<'a> {
    input: &'a Input,
    share: f64,
    /// Where its profile is staged.
    path: PathBuf,
    profile: &'a Profile,
}

fn branches(profile: &Profile) -> f64 {
    let edges = profile.edges.iter().map(|edge| edge.count);
    edges.chain(profile.arrivals.iter().map(|arrival| arrival.count)).map(|count| count as f64).sum()
}

/// Opens a file, unless a stand-in for it would be of no use: it is gone, the command itself made it, or it
/// has privileges that a copy would lack.
fn open_lasting(path: &Path, start: SystemTime) -> Result<Input> {
    ensure!(path.exists(), MISSING);
    let input = Input::open(path)?;
    let file = &input.metadata;
    let is_recent = |time: io::Result<SystemTime>| time.map_or(true, |time| time > start);
    let changed = SystemTime::UNIX_EPOCH + Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32);
    ensure!(changed <= start || !is_recent(file.modified()) && !is_recent(file.created()), MADE);
    if let Some(rights) = input.lost_rights(0) {
        bail!("a file in its place would lack its {rights}");
    }
    input.ensure_no_checksum_file()?;
    Ok(input)
}
