//! What happened in a run: figures, the order of first calls, and a timeline.

use std::fmt;
use std::time::Duration;

use hotcold_flow::Node;
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Activity {
    Stall,
    Demand,
    Guess,
    Optimize,
    Continue,
    Failure,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Span {
    pub activity: Activity,
    pub function: Node,
    /// A compile thread's index, or for a stall the program's thread.
    pub thread: u64,
    /// In nanoseconds, as [`crate::sys::now`] gives them.
    pub start: u64,
    pub duration: u64,
}

/// Counts of functions, except where they say otherwise.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stats {
    pub defined: usize,
    pub compiled: usize,
    /// Taken from the cache, and not compiled.
    pub cached: usize,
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
        writeln!(out, "functions cached:    {}", self.cached)?;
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
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub stats: Stats,
    /// The names of the functions that have run, in the order of their first calls.
    pub first_calls: Vec<String>,
    pub(crate) spans: Vec<(String, Span)>,
    pub(crate) origin: u64,
}

impl Report {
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
            let microseconds = |nanoseconds: u64| nanoseconds as f64 / 1000.0;
            events.push(json!({
                "ph": "X", "pid": 1, "tid": track, "name": name,
                "cat": format!("{:?}", span.activity).to_lowercase(),
                "ts": microseconds(span.start.saturating_sub(self.origin)), "dur": microseconds(span.duration),
            }));
        }
        json!({"traceEvents": events, "displayTimeUnit": "ms"}).to_string()
    }
}
