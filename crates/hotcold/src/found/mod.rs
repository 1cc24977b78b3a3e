//! `optimize` without a FILE: one run finds the files that matter, and a second trains them.

mod events;
mod outcome;
pub mod trace;
mod usage;

use crate::files::{self, Input, Scratch, named};
use crate::launch::{Launch, Way};
use crate::progress::note;
use crate::replay::Replay;
use crate::set::{Member, Set};
use crate::silence::{self, Use};
use crate::stand_in::loader;
use crate::steps;
use crate::train::{self, Counted, Trained, Training};
use crate::watch::{Ending, Watch};
use anyhow::{Context, Result, bail, ensure};
use hotcold_profile::Profile;
use hotcold_rewrite::{Options, Selection};
use outcome::{Done, Left, Outcome};
use rustix::time::{ClockId, clock_gettime};
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};
use usage::Usage;

const NOT_REPEATED: &str = "the second run did not use it, or did not get its stand-in";
const REPEAT: &str = "COMMAND must do the same work each time, as `sh -c 'make clean && make'` does";
const MADE: &str = "the command itself makes or removes it; build it first, and give only the command that runs it";
const MISSING: &str = "no such file is there: the command removes it, or runs it under another root folder (chroot)";
const OTHER_ROOT: &str = "files under another root folder (chroot) are not found";

pub struct Search<'a> {
    pub folder: &'a Path,
    pub command: &'a [OsString],
    /// From 0 to 1.
    pub least_share: f64,
    pub options: Options,
    pub json: bool,
}

struct Candidate {
    input: Input,
    share: f64,
}

/// What both runs and the steps between them share.
struct Work<'a> {
    search: &'a Search<'a>,
    staging: &'a Path,
    watch: &'a mut Watch,
    stdin: Replay,
    left: Vec<Left>,
    /// The files that were trained, and then failed to be rewritten.
    not_rewritten: Vec<PathBuf>,
}

impl Search<'_> {
    pub fn run(&self) -> Result<()> {
        let mut watch = Watch::new()?;
        let is_new = !self.folder.exists();
        if is_new {
            fs::create_dir(self.folder).with_context(|| named(self.folder))?;
        }
        let outcome = self.fill_folder(&mut watch);
        if is_new && outcome.is_err() {
            let _ = fs::remove_dir(self.folder);
        }
        outcome?.print(self.folder, self.json)
    }

    fn prepare(&self, launch: Launch, stdin: &Replay) -> Result<Launch> {
        let mut launch = launch.keep_off_stdout(self.json);
        launch.command.stdin(stdin.next()?);
        Ok(launch)
    }

    fn ensure_any<T>(&self, remaining: &[T], left: &[Left], advice: &str) -> Result<()> {
        let reasons: String = left.iter().map(|left| format!("; {}: {}", named(&left.path), left.reason)).collect();
        let least = 100.0 * self.least_share;
        ensure!(!remaining.is_empty(), "no file that takes {least}% of the time can be optimized{reasons}{advice}");
        Ok(())
    }

    fn fill_folder(&self, watch: &mut Watch) -> Result<Outcome> {
        let start = SystemTime::now();
        Set::ensure_room(self.folder)?;
        files::ensure_programs_run_in(self.folder)?;
        let staging = Scratch::new(self.folder)?;
        let mut work = Work {
            search: self,
            staging: staging.path(),
            watch,
            stdin: Replay::of_stdin()?,
            left: vec![],
            not_rewritten: vec![],
        };

        let usage = work.find(start)?;
        let (candidates, mut trained) = work.train(&usage, start)?;
        let counted = std::mem::take(&mut trained.counted);
        let files: Vec<TrainedFile> = candidates.into_iter().zip(counted).collect();
        let outcome = work.finish(&files, &trained, &usage);

        // Counts that did not get into the set stay beside it.
        let is_lost = |path: &Path| outcome.is_err() || work.not_rewritten.iter().any(|failed| failed == path);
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
    fn save_beside(&self, original: &Path, counted: &Counted) -> String {
        let mut path = self.folder.canonicalize().unwrap_or_else(|_| self.folder.into()).into_os_string();
        path.extend([".".as_ref(), original.file_name().unwrap_or_default(), ".profile".as_ref()]);
        let path = files::free_name(path.as_ref());
        match counted.file.save(&path) {
            Ok(()) => format!("the profile of {} is {}", named(original), named(&path)),
            Err(error) => format!("{}: {error:#}", named(original)),
        }
    }
}

impl Work<'_> {
    fn find(&mut self, start: SystemTime) -> Result<Usage> {
        note("the command will run twice: first to find the files in which it spends its time, then to train them");
        train::announce("first run");
        // Files are dated by a clock that lags. From here on, it is past `start`.
        while SystemTime::UNIX_EPOCH + Duration::try_from(clock_gettime(ClockId::RealtimeCoarse))? <= start {
            std::thread::sleep(Duration::from_micros(500));
        }
        let (search, stdin) = (self.search, &self.stdin);
        let launch = || {
            let mut launch = Launch::plain(search.command);
            loader::withdraw(&mut launch.command);
            search.prepare(launch, stdin)
        };
        let sampled = events::run(launch, self.watch);
        let is_traced = sampled.is_none();
        let (ending, usage) = sampled.unwrap_or_else(|| trace::run(launch()?, self.watch))?;
        if let Some(fault) = ending.fault() {
            let traced = is_traced && ending != Ending::Terminated;
            let doubt =
                if traced { "; it ran under ptrace, which debuggers and leak checkers cannot bear" } else { "" };
            bail!("{fault}, so nothing was written{doubt}");
        }
        Ok(usage)
    }

    /// Instruments the files that the first run found, and runs the command again.
    fn train(&mut self, usage: &Usage, start: SystemTime) -> Result<(Vec<Candidate>, Trained)> {
        self.watch.ensure_undisturbed()?;
        let (mut training, mut candidates) = (Training::new(self.watch, self.staging), Vec::new());
        for (path, share) in usage.candidates(self.search.least_share) {
            let added = match open_lasting(&path, start) {
                Ok(input) => training.add(&input, &Selection::default())?.map(|()| input),
                refused => refused,
            };
            match added {
                Ok(input) => candidates.push(Candidate { input, share }),
                Err(cause) => self.left.push(Left::because(path, share, &cause)),
            }
        }
        self.search.ensure_any(&candidates, &self.left, "")?;
        let launch = self.search.prepare(training.launch(self.search.command, false)?, &self.stdin)?;
        Ok((candidates, training.run(launch, "second run")))
    }

    /// Rewrites the files that matter, and puts the new set in place of the old one.
    fn finish(&mut self, files: &[TrainedFile], trained: &Trained, usage: &Usage) -> Result<Outcome> {
        if let Some(fault) = &trained.fault {
            let has_failed = matches!(trained.ending, Some(Ending::Failed(_)));
            let advice = if has_failed { format!("; {REPEAT}") } else { String::new() };
            bail!("{fault} in its second run, so nothing was written{advice}");
        }
        self.stdin.ensure_whole()?;
        let chosen = self.choose(files, trained, usage)?;
        let (mut members, done): (Vec<Member>, Vec<Done>) = self.rewrite(chosen, usage)?.into_iter().unzip();
        self.watch.ensure_undisturbed()?;
        Set::replace(self.search.folder, self.staging, &mut members)?;
        Ok(Outcome { members, done, left: std::mem::take(&mut self.left), is_sampled: usage.is_conclusive() })
    }

    /// Where the samples were too few, the training's exact counts decide.
    fn choose<'f>(&mut self, files: &'f [TrainedFile], trained: &Trained, usage: &Usage) -> Result<Vec<Chosen<'f>>> {
        let Trained { way, missed, .. } = trained;
        let total: f64 = files.iter().map(|(_, counted)| branches(&counted.profile)).sum();
        let mut chosen = Vec::new();
        for (number, (candidate, counted)) in files.iter().enumerate() {
            let (input, sampled) = (&candidate.input, candidate.share);
            let (path, profile) = (self.staging.join(format!("{number}.profile")), &counted.profile);
            let share = if usage.is_conclusive() { sampled } else { branches(profile) / total.max(1.0) };
            if input.has_changed() {
                self.left.push(Left { path: input.path.clone(), share: sampled, reason: MADE.into() });
            } else if !profile.is_empty() && share >= self.search.least_share {
                counted.file.write(&path)?;
                chosen.push(Chosen { input, share, path, profile });
            } else if profile.is_empty()
                && counted.usage == Use::Opened
                && let Some(reason) = silence::for_want_of_counters(input, &usage.samples_in(&input.path, &input.bytes))
            {
                self.left.push(Left { path: input.path.clone(), share: sampled, reason });
            } else if profile.is_empty() && sampled >= self.search.least_share {
                let reason = match missed.iter().find(|(original, _)| *original == input.path) {
                    Some((_, reason)) => reason.clone(),
                    None if counted.usage == Use::CutOff => silence::CUT_OFF.into(),
                    None => NOT_REPEATED.into(),
                };
                self.left.push(Left { path: input.path.clone(), share: sampled, reason });
            }
        }
        let unrepeated: f64 = self.left.iter().filter(|left| left.reason == NOT_REPEATED).map(|left| left.share).sum();
        let advice = format!("; {REPEAT}, and {}", if *way == Way::Loader { loader::LIMITS } else { OTHER_ROOT });
        // The other files were then trained on other work too.
        ensure!(unrepeated < 0.5, "the second run left out most of the work, so nothing was written{advice}");
        if !usage.is_conclusive() {
            // The branches are those of the files that counted, which may be a sliver of the work.
            let counted = usage.most_outside(self.left.iter().map(|left| left.share).sum());
            chosen.retain(|chosen| chosen.share * counted >= self.search.least_share);
        }
        self.search.ensure_any(&chosen, &self.left, if unrepeated > 0.0 { &advice } else { "" })?;
        if unrepeated > 0.0 {
            note(&format!("the second run did not use all that the first did{advice}"));
        }
        chosen.sort_by(|one, other| other.share.total_cmp(&one.share));
        Ok(chosen)
    }

    fn rewrite(&mut self, chosen: Vec<Chosen>, usage: &Usage) -> Result<Vec<(Member, Done)>> {
        let mut results = Vec::new();
        for Chosen { input, share, path, profile } in chosen {
            self.watch.ensure_undisturbed()?;
            let output = path.with_extension("");
            let options =
                Options { samples: usage.samples_in(&input.path, &input.bytes), ..self.search.options.clone() };
            let written = steps::optimize(input, None, Some((&path, profile)), &options).and_then(|optimized| {
                steps::write_program(input, &output, &optimized.image, false)?.finish()?;
                steps::write_debug_files(input, &optimized)?;
                Ok(Done { share, summary: optimized.summary, listing: optimized.listing })
            });
            let name = output.file_name().unwrap_or_default().display().to_string();
            results.extend(match written {
                Ok(done) => Some((Member::new(input, name), done)),
                Err(cause) if cause.is::<io::Error>() => return Err(cause),
                Err(cause) => {
                    self.left.push(Left::because(input.path.clone(), share, &cause));
                    self.not_rewritten.push(input.path.clone());
                    None
                }
            });
        }
        self.search.ensure_any(&results, &self.left, "")?;
        Ok(results)
    }
}

/// A file that was instrumented, with what the second run counted in it.
type TrainedFile = (Candidate, Counted);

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

/// Opens a file that another can stand in for: in the second run, and in `hotcold run` later.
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
