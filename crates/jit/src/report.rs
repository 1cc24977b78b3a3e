//! What happened in a run: figures, the order of first calls, and a timeline.

use std::fmt;
use std::time::{Duration, Instant};

use hotcold_flow::Node;
use serde_json::json;

use crate::engine::Engine;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Activity {
    Stall,
    Demand,
    Guess,
    Optimize,
    Continue,
    Failure,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    activity: Activity,
    function: Node,
    /// A compile thread's index, or for a stall the program's thread.
    thread: u64,
    start: Instant,
    pub duration: Duration,
}

impl Span {
    pub fn since(start: Instant, activity: Activity, function: Node, thread: u64) -> Self {
        Self { activity, function, thread, start, duration: start.elapsed() }
    }
}

/// Counts of functions, except where they say otherwise.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    pub defined: usize,
    pub compiled: usize,
    pub run: usize,
    /// Compiled again because they were hot.
    pub optimized: usize,
    /// Continuations compiled for long-running loops.
    pub loops_optimized: usize,
    /// Calls that had to wait for code.
    pub stalls: usize,
    /// Summed over the program's threads.
    pub time_stalled: Duration,
    /// Their compilation began before any call.
    pub guessed: usize,
    pub guessed_and_run: usize,
}

impl Stats {
    /// The share of the guesses that ran, if there were any.
    pub fn precision(&self) -> Option<f64> {
        (self.guessed > 0).then(|| self.guessed_and_run as f64 / self.guessed as f64)
    }

    /// The share of the functions run that had been guessed, if any ran.
    pub fn recall(&self) -> Option<f64> {
        (self.run > 0).then(|| self.guessed_and_run as f64 / self.run as f64)
    }
}

impl fmt::Display for Stats {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let percent = |share: Option<f64>| share.map_or("n/a".into(), |share| format!("{:.1}%", 100.0 * share));
        writeln!(out, "functions defined:   {}", self.defined)?;
        writeln!(out, "functions compiled:  {}", self.compiled)?;
        writeln!(out, "functions run:       {}", self.run)?;
        writeln!(out, "functions guessed:   {}", self.guessed)?;
        writeln!(out, "functions optimized: {}", self.optimized)?;
        writeln!(out, "loops optimized:     {}", self.loops_optimized)?;
        writeln!(out, "stalls:              {}", self.stalls)?;
        writeln!(out, "time stalled:        {:.1} ms", 1000.0 * self.time_stalled.as_secs_f64())?;
        writeln!(out, "precision:           {}", percent(self.precision()))?;
        write!(out, "recall:              {}", percent(self.recall()))
    }
}

/// A snapshot of a run so far.
#[derive(Clone, Debug)]
pub struct Report {
    pub stats: Stats,
    /// The names of the functions that have run, in the order of their first calls.
    pub first_calls: Vec<String>,
    spans: Vec<(String, Span)>,
    origin: Instant,
}

impl Report {
    pub(crate) fn new(engine: &'static Engine) -> Self {
        let (program, state) = (engine.program(), engine.lock());
        let schedule = &state.schedule;
        let functions = || schedule.functions.iter();
        let jobs = |activity| schedule.work.iter().filter(|span| span.activity == activity).count();
        let stats = Stats {
            defined: schedule.functions.len(),
            compiled: functions().filter(|function| matches!(function.code, Some(Ok(_)))).count(),
            run: schedule.first_calls.len(),
            optimized: jobs(Activity::Optimize),
            loops_optimized: jobs(Activity::Continue),
            stalls: schedule.stall_count,
            time_stalled: schedule.stall_time,
            guessed: functions().filter(|function| function.was_guessed).count(),
            guessed_and_run: functions().filter(|function| function.was_guessed && function.has_run()).count(),
        };
        let spans = schedule.work.iter().chain(&schedule.stalls);
        Self {
            stats,
            first_calls: schedule.first_calls.iter().map(|&id| program.name(id).to_owned()).collect(),
            spans: spans.map(|span| (program.name(span.function).to_owned(), *span)).collect(),
            origin: engine.created,
        }
    }

    /// The timeline in the JSON trace format that Perfetto opens.
    pub fn trace(&self) -> String {
        let mut tracks = rustc_hash::FxHashMap::default();
        let (mut events, mut program_threads) = (Vec::new(), 0);
        for (name, span) in &self.spans {
            let (is_stall, next) = (span.activity == Activity::Stall, tracks.len() + 1);
            let track = *tracks.entry((is_stall, span.thread)).or_insert_with(|| {
                program_threads += usize::from(is_stall);
                let title = match is_stall {
                    true => format!("program thread {program_threads}: stalls"),
                    false => format!("compile thread {}", span.thread),
                };
                events.push(json!({"ph": "M", "name": "thread_name", "pid": 1, "tid": next, "args": {"name": title}}));
                next
            });
            let microseconds = |time: Duration| time.as_nanos() as f64 / 1000.0;
            events.push(json!({
                "ph": "X", "pid": 1, "tid": track, "name": name,
                "cat": format!("{:?}", span.activity).to_lowercase(),
                "ts": microseconds(span.start - self.origin), "dur": microseconds(span.duration),
            }));
        }
        json!({"traceEvents": events, "displayTimeUnit": "ms"}).to_string()
    }
}
