//! Runs a comparison: a warm-up on the originals, the timed rounds, and a test of the clock.

use super::behaviour::{Behaviour, STREAMS};
use super::clock::ClockProblem;
use super::comparison::{Comparison, Measurements, Outcome};
use super::copies::FreshCopy;
use super::interval::{Speedup, median};
use super::orphans::Orphans;
use super::output_file::OutputFile;
use super::timing::{Method, Times};
use super::{clock, copies, orphans, timing};
use crate::files::opens::OpenTracker;
use crate::files::{Scratch, named};
use crate::process::launch::{Launch, Mechanism};
use crate::process::signals::SignalGuard;
use crate::process::stdin::StdinReplay;
use crate::stand_in::choice::Substitution;
use crate::stand_in::loader;
use crate::stand_in::swap::Swap;
use crate::stand_in::unused::never_ran;
use crate::ui::progress::{during, note};
use anyhow::{Result, bail, ensure};
use std::io::IsTerminal;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Stdio;

/// A short command is repeated within a round, so that one slow start does not count for much.
const ROUND_SECONDS: f64 = 0.2;
const MOST_REPEATS: usize = 50;

/// The state that lasts through all the runs of one comparison.
struct Session<'a> {
    comparison: &'a Comparison,
    workplace: Scratch,
    opens: OpenTracker,
    /// For each original, whether the first run opened it.
    in_use: Vec<bool>,
    /// How the last run got its files.
    mechanism: Mechanism,
    /// The originals that no stand-in reaches.
    missed: Vec<PathBuf>,
    input: StdinReplay,
    output_files: Vec<OutputFile>,
    orphans: Orphans,
    /// The times of each timed run on the originals.
    original_times: Vec<Times>,
    /// Declared last, so that signals are caught until the copies are removed.
    guard: SignalGuard,
}

impl Comparison {
    pub fn run(&self) -> Result<Outcome> {
        let mut session = Session {
            comparison: self,
            guard: SignalGuard::new()?,
            workplace: copies::workplace(&self.variants[1].files[0].path)?,
            opens: OpenTracker::new(),
            in_use: Vec::new(),
            mechanism: Mechanism::Plain,
            missed: Vec::new(),
            input: StdinReplay::of_stdin()?,
            output_files: self.output_files.iter().map(|path| OutputFile::new(path)).collect(),
            orphans: Orphans::adopt()?,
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
        let (first, expected) = during("warming up", || session.warm_up())?;
        let repeats =
            ((ROUND_SECONDS / ((first.elapsed + first.unwaited) * files as f64)) as usize).clamp(1, MOST_REPEATS);
        if repeats > 1 {
            note(&format!("it is short, and so will run {} or {} times", runs(repeats), runs(repeats) + 1));
        }
        let blank =
            Measurements { differences: vec![None; STREAMS + self.output_files.len()], ..Measurements::default() };
        let mut records = vec![blank; files];
        for round in 0..rounds {
            if records[1..].iter().any(|record| record.other_status.is_none()) {
                let message = format!("round {} of {rounds}", round + 1);
                during(&message, || session.round(round, repeats, &expected, &mut records))?;
            }
        }
        let clock_problem = during("testing the clock", || session.test_clock(&expected, &records))?;
        session.input.ensure_whole()?;
        Ok(Outcome { expected, records, clock_problem, untried: session.untried() })
    }
}

impl Session<'_> {
    fn copy(&mut self, variant: usize) -> Result<Vec<FreshCopy>> {
        let pairs = self.comparison.variants[variant].files.iter().zip(&self.comparison.variants[0].files);
        let copies: Vec<FreshCopy> = pairs
            .map(|(file, original)| FreshCopy::new(file, original, self.workplace.path()))
            .collect::<Result<_>>()?;
        if variant == 0 {
            self.opens.observe(copies.iter().map(|copy| copy.path.as_path()));
        }
        Ok(copies)
    }

    fn originals(&self, wanted: impl Iterator<Item = bool>) -> String {
        let files = self.comparison.variants[0].files.iter().zip(wanted).filter(|(_, wanted)| *wanted);
        files.map(|(file, _)| named(&file.path)).collect::<Vec<_>>().join(", ")
    }

    /// Tells a file that the command does not use from one whose stand-in it cannot get.
    fn untried(&self) -> Vec<String> {
        let [missed, unused] = [true, false].map(|is_missed| {
            let files = self.comparison.variants[0].files.iter().zip(&self.in_use);
            self.originals(files.map(|(file, used)| !used && self.missed.contains(&file.path) == is_missed))
        });
        let doubt = if self.mechanism == Mechanism::Loader {
            format!(" (or not its stand-in: {})", loader::LIMITS)
        } else {
            "".into()
        };
        let missed = (!missed.is_empty()).then(|| format!("no stand-in reaches {missed}"));
        missed
            .into_iter()
            .chain((!unused.is_empty()).then(|| format!("the command does not use {unused}{doubt}")))
            .collect()
    }

    fn launch(&mut self, copies: &[FreshCopy]) -> Result<Launch> {
        let Comparison { command, variants, has_placeholder, .. } = self.comparison;
        let swaps = variants[0].files.iter().zip(copies);
        let swaps: Vec<Swap> = swaps.map(|(file, copy)| Swap { original: &file.path, stand_in: &copy.path }).collect();
        let mut pairs = variants[1..].iter().flat_map(|variant| variant.files.iter().zip(&variants[0].files));
        let fits_in_place = pairs.all(|(file, original)| loader::fits_in_place(file, original));
        let launch = Substitution { words: command, swaps: &swaps, has_placeholder: *has_placeholder, fits_in_place }
            .launch()?;
        let mut launch = if self.in_use.is_empty() { launch.announce() } else { launch };
        self.mechanism = launch.mechanism;
        self.missed = launch.missed.iter().map(|(original, _)| original.clone()).collect();
        // The command's output is captured, so nobody would see a prompt for input.
        launch.command.stdin(if std::io::stdin().is_terminal() { Stdio::null() } else { self.input.next()? });
        Ok(launch)
    }

    /// Runs the command once on each variant's copies, in turn or side by side.
    fn run_each(&mut self, active: &[&[FreshCopy]]) -> Result<Vec<(Times, Behaviour)>> {
        let (method, mut results) = (self.comparison.method, Vec::new());
        for together in active.chunks(if method == Method::InTurn { 1 } else { active.len() }) {
            self.output_files.iter_mut().try_for_each(OutputFile::prepare)?;
            let launches = together.iter().map(|copies| self.launch(copies)).collect::<Result<_>>()?;
            let known = self.orphans.survivors.len();
            for run in timing::run(launches, method, &mut self.guard, &mut self.orphans)? {
                results.push((run.times, Behaviour::new(run.status, run.streams, &self.output_files)?));
            }
            self.ensure_no_daemon(known, together)?;
        }
        Ok(results)
    }

    /// Fails if the last run left a daemon that uses a copy, since each further run would start another or
    /// talk to this one. The first `known` survivors were checked before.
    fn ensure_no_daemon(&self, known: usize, active: &[&[FreshCopy]]) -> Result<()> {
        let copies = active.iter().flat_map(|copies| copies.iter());
        let inodes: Vec<u64> = copies.filter_map(|copy| Some(copy.path.metadata().ok()?.ino())).collect();
        match self.orphans.survivors[known..].iter().find_map(|&process| orphans::user_of(process, &inodes)) {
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
        let (times, expected) = self.run_each(&[&copies])?.remove(0);
        let (succeeded, ending) = (expected.status.success(), expected.ending());
        self.in_use = self.opens.opened();
        let unused = self.originals(self.in_use.iter().map(|used| !used));
        if !self.in_use.contains(&true) {
            ensure!(succeeded, "the command fails before it runs {unused} {ending}");
            bail!(never_ran(&unused, self.mechanism));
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
        let unwritten =
            (STREAMS..).zip(&self.comparison.output_files).find(|(output, _)| !expected.has_written(*output));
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

    fn test_clock(&mut self, expected: &Behaviour, records: &[Measurements]) -> Result<Option<ClockProblem>> {
        let usual = |time: fn(&Times) -> f64| median(self.original_times.iter().map(time));
        let usual = Times {
            elapsed: usual(|times| times.elapsed),
            processor: usual(|times| times.processor),
            adopted: usual(|times| times.adopted),
            unwaited: usual(|times| times.unwaited),
        };
        let timed = records[1..].iter().filter(|record| record.other_status.is_none());
        let (method, speedups) =
            (self.comparison.method, Vec::from_iter(timed.map(|record| Speedup::of(&record.ratios))));
        let evident = clock::evident(usual, method, &speedups);
        if evident.is_some() || !clock::is_suspect(usual, &speedups) {
            return Ok(evident);
        }
        let copies = self.copy(0)?;
        let (times, run) = clock::probe(usual, method, || self.run_each(&[&copies]))?.remove(0);
        Ok(clock::probed(usual, method, times).filter(|_| run.status == expected.status))
    }

    fn round(
        &mut self,
        number: usize,
        repeats: usize,
        expected: &Behaviour,
        records: &mut [Measurements],
    ) -> Result<()> {
        // Rotate, so that each variant has its turn at being copied first and at starting first.
        let mut order: Vec<usize> = (0..records.len()).filter(|&index| records[index].other_status.is_none()).collect();
        let first = number % order.len();
        order.rotate_left(first);
        let mut active: Vec<_> = order.iter().map(|&index| Ok((index, self.copy(index)?))).collect::<Result<_>>()?;

        let mut times = vec![Vec::new(); records.len()];
        for _ in 0..repeats {
            let results = self.run_each(&active.iter().map(|(_, copies)| &copies[..]).collect::<Vec<_>>())?;
            for (&(index, _), (taken, behaviour)) in active.iter().zip(results) {
                times[index].push(taken.by(self.comparison.method));
                self.original_times.extend((index == 0).then_some(taken));
                records[index].add(&behaviour, expected);
            }
            self.ensure_repeatable(&records[0], expected)?;
            active.retain(|&(index, _)| records[index].other_status.is_none());
            active.rotate_left(1);
        }
        for (index, _) in active {
            let logarithms = times[0].iter().zip(&times[index]).map(|(before, after)| (before / after).ln());
            records[index].ratios.push(median(logarithms).exp());
            records[index].seconds.push(median(times[index].iter().copied()));
        }
        Ok(())
    }

    fn ensure_repeatable(&self, original: &Measurements, expected: &Behaviour) -> Result<()> {
        let advice = match self.comparison.method {
            Method::InTurn => "it must do the same work each time",
            Method::SideBySide => "it must do the same work each time, and not disturb another run beside it",
        };
        if let Some(status) = original.other_status {
            bail!("on the original, the command ended first with {} and then with {status}; {advice}", expected.status);
        }
        let dropped = self.originals(self.in_use.iter().zip(self.opens.opened()).map(|(&first, now)| first && !now));
        ensure!(dropped.is_empty(), "the command ran {dropped} only at first; {advice}");
        Ok(())
    }
}
