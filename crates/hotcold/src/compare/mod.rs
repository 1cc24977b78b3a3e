//! Runs a command on originals and on files that stand in for them, and compares what it does and
//! how long it takes.

mod behaviour;
mod clock;
mod copies;
mod heat;
mod interval;
mod output_file;
mod strays;
pub mod verdict;

pub use heat::Method;

use crate::files::{Input, Scratch, named};
use crate::launch::{Launch, Trial, Way};
use crate::progress::{during, note};
use crate::replay::Replay;
use crate::stand_in::{Swap, loader};
use crate::watch::Watch;
use crate::witness::Witness;
use anyhow::{Result, bail, ensure};
use behaviour::{Behaviour, STREAMS};
use clock::Blindness;
use copies::Copy;
use heat::Times;
use interval::{Speedup, median};
use output_file::OutputFile;
use std::ffi::OsString;
use std::io::IsTerminal;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use strays::Strays;

/// A short command is repeated within a round, so that one slow start does not count for much.
const ROUND_SECONDS: f64 = 0.2;
const MOST_REPEATS: usize = 50;

pub struct Variant {
    pub name: String,
    /// One for each original.
    pub files: Vec<Input>,
}

pub struct Contest {
    pub command: Vec<OsString>,
    /// The first holds the originals.
    pub variants: Vec<Variant>,
    /// Whether `{}` stands for the one file.
    pub has_placeholder: bool,
    pub method: Method,
    pub rounds: usize,
    pub output_files: Vec<PathBuf>,
}

/// What became of one variant.
#[derive(Clone, Default)]
pub struct Record {
    /// Each round's median time.
    seconds: Vec<f64>,
    /// Each round's median of the original's time over this one's.
    ratios: Vec<f64>,
    /// A variant that ends in another way than the original runs no more.
    other_status: Option<ExitStatus>,
    /// For each output, the first difference from the original's first run.
    differences: Vec<Option<String>>,
}

pub struct Outcome {
    /// Of the first run, on the originals.
    expected: Behaviour,
    records: Vec<Record>,
    /// Why the times say nothing of the files, if so.
    blindness: Option<Blindness>,
    /// Clauses that name the files which were not tried, with the cause.
    untried: Vec<String>,
}

struct Referee<'a> {
    contest: &'a Contest,
    workplace: Scratch,
    witness: Witness,
    /// For each original, whether the first run opened it.
    in_use: Vec<bool>,
    /// How the last run got its files.
    way: Way,
    /// The originals that no stand-in reaches.
    missed: Vec<PathBuf>,
    input: Replay,
    output_files: Vec<OutputFile>,
    strays: Strays,
    /// Of each timed run on the originals.
    original_times: Vec<Times>,
    /// It goes last, when the copies are gone.
    watch: Watch,
}

impl Contest {
    pub fn run(&self) -> Result<Outcome> {
        let mut referee = Referee {
            contest: self,
            watch: Watch::new()?,
            workplace: copies::workplace(&self.variants[1].files[0].path)?,
            witness: Witness::new(),
            in_use: Vec::new(),
            way: Way::Plain,
            missed: Vec::new(),
            input: Replay::of_stdin()?,
            output_files: self.output_files.iter().map(|path| OutputFile::new(path)).collect(),
            strays: Strays::adopt()?,
            original_times: Vec::new(),
        };
        let (files, rounds) = (self.variants.len(), self.rounds);
        // One run warms up, and one more may have to test the clock.
        let runs = |repeats: usize| 1 + rounds * files * repeats;
        note(&format!(
            "the command will run {} or {} times, in {rounds} rounds; a very short one up to {} times",
            runs(1),
            runs(1) + 1,
            runs(MOST_REPEATS) + 1
        ));
        let (first, expected) = during("warming up", || referee.warm_up())?;
        let repeats =
            ((ROUND_SECONDS / ((first.elapsed + first.unwaited) * files as f64)) as usize).clamp(1, MOST_REPEATS);
        if repeats > 1 {
            note(&format!("it is short, and so will run {} or {} times", runs(repeats), runs(repeats) + 1));
        }
        let blank = Record { differences: vec![None; STREAMS + self.output_files.len()], ..Record::default() };
        let mut records = vec![blank; files];
        for round in 0..rounds {
            if records[1..].iter().any(|record| record.other_status.is_none()) {
                let message = format!("round {} of {rounds}", round + 1);
                during(&message, || referee.round(round, repeats, &expected, &mut records))?;
            }
        }
        let blindness = during("testing the clock", || referee.test_clock(&expected, &records))?;
        referee.input.ensure_whole()?;
        Ok(Outcome { expected, records, blindness, untried: referee.untried() })
    }
}

impl Referee<'_> {
    fn copy(&mut self, variant: usize) -> Result<Vec<Copy>> {
        let pairs = self.contest.variants[variant].files.iter().zip(&self.contest.variants[0].files);
        let copies: Vec<Copy> =
            pairs.map(|(file, original)| Copy::new(file, original, self.workplace.path())).collect::<Result<_>>()?;
        if variant == 0 {
            self.witness.observe(copies.iter().map(|copy| copy.path.as_path()));
        }
        Ok(copies)
    }

    fn originals(&self, wanted: impl Iterator<Item = bool>) -> String {
        let files = self.contest.variants[0].files.iter().zip(wanted).filter(|(_, wanted)| *wanted);
        files.map(|(file, _)| named(&file.path)).collect::<Vec<_>>().join(", ")
    }

    /// Tells a file that the command does not use from one whose stand-in it cannot get.
    fn untried(&self) -> Vec<String> {
        let [missed, unused] = [true, false].map(|is_missed| {
            let files = self.contest.variants[0].files.iter().zip(&self.in_use);
            self.originals(files.map(|(file, used)| !used && self.missed.contains(&file.path) == is_missed))
        });
        let doubt =
            if self.way == Way::Loader { format!(" (or not its stand-in: {})", loader::LIMITS) } else { "".into() };
        let missed = (!missed.is_empty()).then(|| format!("no stand-in reaches {missed}"));
        missed
            .into_iter()
            .chain((!unused.is_empty()).then(|| format!("the command does not use {unused}{doubt}")))
            .collect()
    }

    fn launch(&mut self, copies: &[Copy]) -> Result<Launch> {
        let Contest { command, variants, has_placeholder, .. } = self.contest;
        let swaps = variants[0].files.iter().zip(copies);
        let swaps: Vec<Swap> = swaps.map(|(file, copy)| Swap { original: &file.path, stand_in: &copy.path }).collect();
        let mut pairs = variants[1..].iter().flat_map(|variant| variant.files.iter().zip(&variants[0].files));
        let fits_in_place = pairs.all(|(file, original)| loader::fits_in_place(file, original));
        let launch =
            Trial { words: command, swaps: &swaps, has_placeholder: *has_placeholder, fits_in_place }.launch()?;
        let mut launch = if self.in_use.is_empty() { launch.announce() } else { launch };
        self.way = launch.way;
        self.missed = launch.missed.iter().map(|(original, _)| original.clone()).collect();
        // Nobody would see a prompt.
        launch.command.stdin(if std::io::stdin().is_terminal() { Stdio::null() } else { self.input.next()? });
        Ok(launch)
    }

    /// Runs the command once on each of the `entrants`.
    fn heat(&mut self, entrants: &[&[Copy]]) -> Result<Vec<(Times, Behaviour)>> {
        let (method, mut results) = (self.contest.method, Vec::new());
        for together in entrants.chunks(if method == Method::InTurn { 1 } else { entrants.len() }) {
            self.output_files.iter_mut().try_for_each(OutputFile::prepare)?;
            let launches = together.iter().map(|copies| self.launch(copies)).collect::<Result<_>>()?;
            let known = self.strays.survivors.len();
            for run in heat::run(launches, method, &mut self.watch, &mut self.strays)? {
                results.push((run.times, Behaviour::new(run.status, run.streams, &self.output_files)?));
            }
            self.ensure_no_daemon(known, together)?;
        }
        Ok(results)
    }

    /// Each further run would start another, or talk to this one. `known` survivors were looked at before.
    fn ensure_no_daemon(&self, known: usize, entrants: &[&[Copy]]) -> Result<()> {
        let copies = entrants.iter().flat_map(|copies| copies.iter());
        let inodes: Vec<u64> = copies.filter_map(|copy| Some(copy.path.metadata().ok()?.ino())).collect();
        match self.strays.survivors[known..].iter().find_map(|&process| strays::user_of(process, &inodes)) {
            Some(daemon) => bail!(
                "the command leaves its work to a daemon, so its clock shows nothing: {daemon} is still running. \
                 Stop that, and give a command that starts the server, loads it, and waits for it to end"
            ),
            None => Ok(()),
        }
    }

    /// An untimed run on the originals fills the caches, and shows what to expect.
    fn warm_up(&mut self) -> Result<(Times, Behaviour)> {
        let copies = self.copy(0)?;
        let (times, expected) = self.heat(&[&copies])?.remove(0);
        let (succeeded, ending) = (expected.status.success(), expected.ending());
        self.in_use = self.witness.opened();
        let unused = self.originals(self.in_use.iter().map(|used| !used));
        if !self.in_use.contains(&true) {
            ensure!(succeeded, "the command fails before it runs {unused} {ending}");
            bail!(crate::silence::never_ran(&unused, self.way));
        }
        let names: Vec<String> =
            copies.iter().map(|copy| copy.path.file_name().unwrap_or_default().display().to_string()).collect();
        if let Some(cause) = expected.failure_to_start(&names) {
            bail!("the command does not start, even on the original: {cause}");
        }
        ensure!(
            succeeded || expected.has_results(),
            "the command fails on the original too, and gives no result to compare {ending}"
        );
        let unwritten = (STREAMS..).zip(&self.contest.output_files).find(|(output, _)| !expected.has_written(*output));
        if let Some((_, file)) = unwritten.filter(|_| succeeded) {
            let hint = if file.exists() { "; if it is skipped as up to date, remove it first" } else { "" };
            bail!("{}: the command does not write it, even on the original{hint}", named(file));
        }
        if !succeeded {
            note(&format!("the command fails on the original too {ending}"));
        }
        self.untried().iter().for_each(|clause| note(clause));
        Ok((times, expected))
    }

    fn test_clock(&mut self, expected: &Behaviour, records: &[Record]) -> Result<Option<Blindness>> {
        let usual = |time: fn(&Times) -> f64| median(self.original_times.iter().map(time));
        let usual = Times {
            elapsed: usual(|times| times.elapsed),
            processor: usual(|times| times.processor),
            adopted: usual(|times| times.adopted),
            unwaited: usual(|times| times.unwaited),
        };
        let timed = records[1..].iter().filter(|record| record.other_status.is_none());
        let (method, speedups) = (self.contest.method, Vec::from_iter(timed.map(|record| Speedup::of(&record.ratios))));
        let evident = clock::evident(usual, method, &speedups);
        if evident.is_some() || !clock::is_suspect(usual, &speedups) {
            return Ok(evident);
        }
        let copies = self.copy(0)?;
        let (times, run) = clock::probe(usual, method, || self.heat(&[&copies]))?.remove(0);
        Ok(clock::probed(usual, method, times).filter(|_| run.status == expected.status))
    }

    fn round(&mut self, number: usize, repeats: usize, expected: &Behaviour, records: &mut [Record]) -> Result<()> {
        // Each takes its turn at being copied first and at starting first.
        let mut order: Vec<usize> = (0..records.len()).filter(|&index| records[index].other_status.is_none()).collect();
        let first = number % order.len();
        order.rotate_left(first);
        let mut entrants: Vec<_> = order.iter().map(|&index| Ok((index, self.copy(index)?))).collect::<Result<_>>()?;

        let mut times = vec![Vec::new(); records.len()];
        for _ in 0..repeats {
            let results = self.heat(&entrants.iter().map(|(_, copies)| &copies[..]).collect::<Vec<_>>())?;
            for (&(index, _), (taken, behaviour)) in entrants.iter().zip(results) {
                times[index].push(taken.by(self.contest.method));
                self.original_times.extend((index == 0).then_some(taken));
                records[index].add(&behaviour, expected);
            }
            self.ensure_repeatable(&records[0], expected)?;
            entrants.retain(|&(index, _)| records[index].other_status.is_none());
            entrants.rotate_left(1);
        }
        for (index, _) in entrants {
            let logarithms = times[0].iter().zip(&times[index]).map(|(before, after)| (before / after).ln());
            records[index].ratios.push(median(logarithms).exp());
            records[index].seconds.push(median(times[index].iter().copied()));
        }
        Ok(())
    }

    fn ensure_repeatable(&self, original: &Record, expected: &Behaviour) -> Result<()> {
        let advice = match self.contest.method {
            Method::InTurn => "it must do the same work each time",
            Method::SideBySide => "it must do the same work each time, and not disturb another run beside it",
        };
        if let Some(status) = original.other_status {
            bail!("on the original, the command ended first with {} and then with {status}; {advice}", expected.status);
        }
        let dropped = self.originals(self.in_use.iter().zip(self.witness.opened()).map(|(&first, now)| first && !now));
        ensure!(dropped.is_empty(), "the command ran {dropped} only at first; {advice}");
        Ok(())
    }
}

impl Record {
    fn add(&mut self, run: &Behaviour, expected: &Behaviour) {
        if run.status != expected.status {
            self.other_status = Some(run.status);
            return;
        }
        for (known, found) in self.differences.iter_mut().zip(run.differences(expected)) {
            *known = known.take().or(found);
        }
    }
}
