//! `optimize` without a FILE: one run finds the files that matter, and a second trains them.

mod events;
mod outcome;
pub mod trace;
mod usage;

use crate::files::{self, Input, named};
use crate::launch::{self, Launch};
use crate::overlay::Overlay;
use crate::progress::note;
use crate::replay::Replay;
use crate::set::{Member, Set};
use crate::steps;
use crate::train::{self, Trainee};
use crate::watch::{Ending, Watch};
use crate::witness::Witness;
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

const NOT_REPEATED: &str = "the second run did not use it";
const REPEAT: &str = "COMMAND must do the same work each time, as `sh -c 'make clean && make'` does";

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
        train::ensure_programs_run_in(self.folder)?;
        let staging = train::passable_folder(&self.folder.canonicalize()?)?;
        launch::ensure_namespaces_work()?;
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
        let (profiles, opened) = work.train(trainees)?;
        let chosen = work.choose(candidates, profiles, &opened, &usage)?;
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
        let launch = || search.prepare(Launch::plain(search.command), stdin);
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

    /// Returns where each profile is, and whether the command opened its file.
    fn train(&mut self, trainees: Vec<Trainee>) -> Result<(Vec<PathBuf>, Vec<bool>)> {
        self.watch.ensure_undisturbed()?;
        train::announce("second run");
        let overlay = Overlay::new(trainees.iter().map(Trainee::swap))?;
        let launch = self.search.prepare(Launch::under(self.search.command, overlay), &self.stdin)?;
        let witness = Witness::of(trainees.iter().map(|trainee| trainee.swap().stand_in));
        let ending = self.watch.wait(launch.spawn()?)?;
        if let Some(fault) = ending.fault() {
            let advice = if ending == Ending::Terminated { String::new() } else { format!("; {REPEAT}") };
            bail!("{fault} in its second run, so nothing was written{advice}");
        }
        self.stdin.ensure_whole()?;
        let keep = |(number, trainee): (usize, Trainee)| {
            let path = self.staging.join(format!("{number}.profile"));
            trainee.keep_profile(&path).map(|()| path)
        };
        Ok((trainees.into_iter().enumerate().map(keep).collect::<Result<_>>()?, witness.opened()))
    }

    /// Where the samples were too few, the training's exact counts decide.
    fn choose(
        &mut self,
        candidates: Vec<Candidate>,
        paths: Vec<PathBuf>,
        opened: &[bool],
        usage: &Usage,
    ) -> Result<Vec<Chosen>> {
        let profiles: Vec<Profile> = paths.iter().map(|path| files::read_profile(path)).collect::<Result<_>>()?;
        let total: f64 = profiles.iter().map(branches).sum();
        let mut chosen = Vec::new();
        for (((Candidate { input, share: sampled }, path), profile), &was_opened) in
            candidates.into_iter().zip(paths).zip(profiles).zip(opened)
        {
            let share = if usage.is_conclusive() { sampled } else { branches(&profile) / total.max(1.0) };
            if !profile.is_empty() && share >= self.search.least_share {
                chosen.push(Chosen { input, share, path, profile });
            } else if profile.is_empty()
                && was_opened
                && let Some(reason) =
                    crate::silence::for_want_of_counters(&input, &usage.samples_in(&input.path, &input.bytes))
            {
                self.left.push(Left { path: input.path, share: sampled, reason });
            } else if profile.is_empty() && sampled >= self.search.least_share {
                self.left.push(Left { path: input.path, share: sampled, reason: NOT_REPEATED.into() });
            }
        }
        let unrepeated: f64 = self.left.iter().filter(|left| left.reason == NOT_REPEATED).map(|left| left.share).sum();
        // The other files were then trained on other work too.
        ensure!(unrepeated < 0.5, "the second run left out most of the work, so nothing was written; {REPEAT}");
        self.ensure_any(&chosen, &if unrepeated > 0.0 { format!("; {REPEAT}") } else { String::new() })?;
        if unrepeated > 0.0 {
            note(&format!("the second run did not use all that the first did; {REPEAT}"));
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
                steps::write_checked(&input, &output, &optimized.image, false)?.finish()?;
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
    const MADE: &str = "the command itself makes or removes it; build it first, and give only the command that runs it";
    ensure!(path.exists(), MADE);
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
