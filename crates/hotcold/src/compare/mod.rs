//! Runs a command on originals and on files that stand in for them, and compares what it does and
//! how long it takes.

mod behaviour;
mod copies;
mod heat;
mod interval;
pub mod verdict;

pub use heat::Method;

use crate::files::{Input, Scratch, named};
use crate::launch::{Launch, Trial};
use crate::progress::{during, note};
use crate::replay::Replay;
use crate::stand_in::{Swap, loader};
use crate::watch::Watch;
use anyhow::{Result, bail, ensure};
use behaviour::Behaviour;
use copies::{Copy, Witness};
use interval::median;
use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

/// A short command is repeated within a round, so that one slow start does not count for much.
const SHORTEST_ROUND: Duration = Duration::from_millis(200);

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
    status: ExitStatus,
    records: Vec<Record>,
}

struct Referee<'a> {
    contest: &'a Contest,
    workplace: Scratch,
    witness: Witness,
    /// For each original, whether the first run opened it.
    in_use: Vec<bool>,
    input: Replay,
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
            input: Replay::of_stdin()?,
        };
        let expected = during("warming up", || referee.warm_up())?;
        if !expected.status.success() {
            note(&format!(
                "the command fails on the original too ({}): {}",
                expected.status,
                expected.last_complaint()
            ));
        }
        let blank = Record { differences: vec![None; 2 + self.output_files.len()], ..Record::default() };
        let mut records = vec![blank; self.variants.len()];
        for round in 0..self.rounds {
            if records[1..].iter().any(|record| record.other_status.is_none()) {
                let message = format!("round {} of {}", round + 1, self.rounds);
                during(&message, || referee.round(round, &expected, &mut records))?;
            }
        }
        referee.input.ensure_whole()?;
        Ok(Outcome { status: expected.status, records })
    }
}

impl Referee<'_> {
    fn copy(&mut self, variant: usize) -> Result<Vec<Copy>> {
        let pairs = self.contest.variants[variant].files.iter().zip(&self.contest.variants[0].files);
        let copies: Vec<Copy> =
            pairs.map(|(file, original)| Copy::new(file, original, self.workplace.path())).collect::<Result<_>>()?;
        if variant == 0 {
            self.witness.observe(&copies);
        }
        Ok(copies)
    }

    fn originals(&self, wanted: impl Iterator<Item = bool>) -> String {
        let files = self.contest.variants[0].files.iter().zip(wanted).filter(|(_, wanted)| *wanted);
        files.map(|(file, _)| named(&file.path)).collect::<Vec<_>>().join(", ")
    }

    fn launch(&self, copies: &[Copy]) -> Result<Launch> {
        let Contest { command, variants, has_placeholder, .. } = self.contest;
        let swaps = variants[0].files.iter().zip(copies);
        let swaps: Vec<Swap> = swaps.map(|(file, copy)| Swap { original: &file.path, stand_in: &copy.path }).collect();
        let mut pairs = variants[1..].iter().flat_map(|variant| variant.files.iter().zip(&variants[0].files));
        let fits_in_place = pairs.all(|(file, original)| loader::fits_in_place(file, original));
        let launch =
            Trial { words: command, swaps: &swaps, has_placeholder: *has_placeholder, fits_in_place }.launch()?;
        let mut launch = if self.in_use.is_empty() { launch.announce() } else { launch };
        // Nobody would see a prompt.
        launch.command.stdin(if std::io::stdin().is_terminal() { Stdio::null() } else { self.input.next()? });
        Ok(launch)
    }

    /// Runs the command once on each of the `entrants`.
    fn heat(&mut self, entrants: &[&[Copy]]) -> Result<Vec<(f64, Behaviour)>> {
        let Contest { method, output_files, .. } = self.contest;
        let mut results = Vec::new();
        for together in entrants.chunks(if *method == Method::InTurn { 1 } else { entrants.len() }) {
            let launches = together.iter().map(|copies| self.launch(copies)).collect::<Result<_>>()?;
            for run in heat::run(launches, *method, &mut self.watch)? {
                results.push((run.seconds, Behaviour::new(run.status, run.streams, output_files)?));
            }
        }
        Ok(results)
    }

    /// An untimed run on the originals fills the caches, and shows what to expect.
    fn warm_up(&mut self) -> Result<Behaviour> {
        let copies = self.copy(0)?;
        let (_, expected) = self.heat(&[&copies])?.remove(0);
        let failure = match expected.status.success() {
            true => String::new(),
            false => format!("; it failed ({}): {}", expected.status, expected.last_complaint()),
        };
        self.in_use = self.witness.opened();
        let unused = self.originals(self.in_use.iter().map(|used| !used));
        ensure!(self.in_use.contains(&true), "the command never ran {unused}{failure}");
        if !unused.is_empty() {
            note(&format!("the command does not use {unused}"));
        }
        Ok(expected)
    }

    fn round(&mut self, number: usize, expected: &Behaviour, records: &mut [Record]) -> Result<()> {
        // Each takes its turn at being copied first and at starting first.
        let mut order: Vec<usize> = (0..records.len()).filter(|&index| records[index].other_status.is_none()).collect();
        let first = number % order.len();
        order.rotate_left(first);
        let mut entrants: Vec<_> = order.iter().map(|&index| Ok((index, self.copy(index)?))).collect::<Result<_>>()?;

        let (mut times, start) = (vec![Vec::new(); records.len()], Instant::now());
        while times[0].is_empty() || start.elapsed() < SHORTEST_ROUND {
            let results = self.heat(&entrants.iter().map(|(_, copies)| &copies[..]).collect::<Vec<_>>())?;
            for (&(index, _), (seconds, behaviour)) in entrants.iter().zip(results) {
                times[index].push(seconds);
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
