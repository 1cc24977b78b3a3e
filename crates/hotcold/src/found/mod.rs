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
use crate::train::{self, Counted, Trainee};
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

    fn fill_folder(&self, watch: &mut Watch) -> Result<Outcome> {
        let start = SystemTime::now();
        Set::ensure_room(self.folder)?;
        files::ensure_programs_run_in(self.folder)?;
        let staging = Scratch::new(self.folder)?;
        let mut work = Work { search: self, staging: staging.path(), watch, stdin: Replay::of_stdin()?, left: vec![] };

        let usage = work.find(start)?;
        let (mut candidates, mut trainees) = (Vec::new(), Vec::new());
        for (path, share) in usage.candidates(self.least_share) {
            if let Some((input, trainee)) = work.instrument(path, share, start)? {
                candidates.push(Candidate { input, share });
                trainees.push(trainee);
            }
        }
        work.ensure_any(&candidates, "")?;
        let trained = work.train(trainees)?;
        let chosen = work.choose(candidates, trained, &usage)?;
        let (mut members, done): (Vec<Member>, Vec<Done>) = work.rewrite(chosen, &usage)?.into_iter().unzip();
        work.watch.ensure_undisturbed()?;
        Set::replace(self.folder, staging.path(), &mut members)?;
        Ok(Outcome { members, done, left: work.left, is_sampled: usage.is_conclusive() })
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

    fn instrument(&mut self, path: PathBuf, share: f64, start: SystemTime) -> Result<Option<(Input, Trainee)>> {
        self.watch.ensure_undisturbed()?;
        let input = match open_lasting(&path, start) {
            Ok(input) => input,
            Err(cause) => return Ok(self.leave(path, share, &cause)),
        };
        match Trainee::new(&input, self.staging, &Selection::default()) {
            Ok(trainee) => Ok(Some((input, trainee))),
            Err(cause) if cause.is::<io::Error>() => Err(cause),
            Err(cause) => Ok(self.leave(path, share, &cause)),
        }
    }

    fn leave<T>(&mut self, path: PathBuf, share: f64, cause: &anyhow::Error) -> Option<T> {
        let text = format!("{cause:#}");
        let reason = text.strip_prefix(&format!("{}: ", named(&path))).unwrap_or(&text).into();
        self.left.push(Left { path, share, reason });
        None
    }

    fn ensure_any<T>(&self, remaining: &[T], advice: &str) -> Result<()> {
        let reasons: String =
            self.left.iter().map(|left| format!("; {}: {}", named(&left.path), left.reason)).collect();
        let least = 100.0 * self.search.least_share;
        ensure!(!remaining.is_empty(), "no file that takes {least}% of the time can be optimized{reasons}{advice}");
        Ok(())
    }

    fn train(&mut self, trainees: Vec<Trainee>) -> Result<Trained> {
        self.watch.ensure_undisturbed()?;
        train::announce("second run");
        let mut launch = self.search.prepare(train::launch(self.search.command, &trainees, false)?, &self.stdin)?;
        let (way, missed) = (launch.way, std::mem::take(&mut launch.missed));
        let ending = self.watch.wait(launch.spawn()?)?;
        if let Some(fault) = ending.fault() {
            let advice = if ending == Ending::Terminated { String::new() } else { format!("; {REPEAT}") };
            bail!("{fault} in its second run, so nothing was written{advice}");
        }
        self.stdin.ensure_whole()?;
        Ok(Trained { counted: trainees.into_iter().map(Trainee::finish).collect::<Result<_>>()?, way, missed })
    }

    /// Where the samples were too few, the training's exact counts decide.
    fn choose(&mut self, candidates: Vec<Candidate>, trained: Trained, usage: &Usage) -> Result<Vec<Chosen>> {
        let Trained { counted, way, missed } = trained;
        let total: f64 = counted.iter().map(|counted| branches(&counted.profile)).sum();
        let mut chosen = Vec::new();
        for (number, (Candidate { input, share: sampled }, counted)) in candidates.into_iter().zip(counted).enumerate()
        {
            let (path, profile) = (self.staging.join(format!("{number}.profile")), &counted.profile);
            let share = if usage.is_conclusive() { sampled } else { branches(profile) / total.max(1.0) };
            if input.has_changed() {
                self.left.push(Left { path: input.path, share: sampled, reason: MADE.into() });
            } else if !profile.is_empty() && share >= self.search.least_share {
                counted.keep(&path)?;
                chosen.push(Chosen { input, share, path, profile: counted.profile });
            } else if profile.is_empty()
                && counted.usage == Use::Opened
                && let Some(reason) =
                    silence::for_want_of_counters(&input, &usage.samples_in(&input.path, &input.bytes))
            {
                self.left.push(Left { path: input.path, share: sampled, reason });
            } else if profile.is_empty() && sampled >= self.search.least_share {
                let reason = match missed.iter().find(|(original, _)| *original == input.path) {
                    Some((_, reason)) => reason.clone(),
                    None if counted.usage == Use::CutOff => silence::CUT_OFF.into(),
                    None => NOT_REPEATED.into(),
                };
                self.left.push(Left { path: input.path, share: sampled, reason });
            }
        }
        let unrepeated: f64 = self.left.iter().filter(|left| left.reason == NOT_REPEATED).map(|left| left.share).sum();
        let advice = format!("; {REPEAT}, and {}", if way == Way::Loader { loader::LIMITS } else { OTHER_ROOT });
        // The other files were then trained on other work too.
        ensure!(unrepeated < 0.5, "the second run left out most of the work, so nothing was written{advice}");
        if !usage.is_conclusive() {
            // The branches are those of the files that counted, which may be a sliver of the work.
            let counted = usage.most_outside(self.left.iter().map(|left| left.share).sum());
            chosen.retain(|chosen| chosen.share * counted >= self.search.least_share);
        }
        self.ensure_any(&chosen, if unrepeated > 0.0 { &advice } else { "" })?;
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
            let written = steps::optimize(&input, None, Some((&path, &profile)), &options).and_then(|optimized| {
                steps::write_program(&input, &output, &optimized.image, false)?.finish()?;
                steps::write_debug_files(&input, &optimized)?;
                Ok(Done { share, summary: optimized.summary, listing: optimized.listing })
            });
            let name = output.file_name().unwrap_or_default().display().to_string();
            results.extend(match written {
                Ok(done) => Some((Member::new(&input, name), done)),
                Err(cause) if cause.is::<io::Error>() => return Err(cause),
                Err(cause) => self.leave(input.path, share, &cause),
            });
        }
        self.ensure_any(&results, "")?;
        Ok(results)
    }
}

struct Trained {
    /// One for each candidate.
    counted: Vec<Counted>,
    way: Way,
    /// The originals that no stand-in reached, each with the reason.
    missed: Vec<(PathBuf, String)>,
}

struct Chosen {
    input: Input,
    share: f64,
    /// Of the profile.
    path: PathBuf,
    profile: Profile,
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
