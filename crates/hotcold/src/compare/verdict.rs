//! What a comparison shows, as text or JSON.

use super::behaviour::{STREAMS, output_names};
use super::comparison::{Comparison, Measurements, Outcome};
use super::interval::{CONFIDENCE, Speedup, median};
use super::timing::Method;
use crate::ui::text::one_line;
use serde::Serialize;

pub enum Finding {
    /// It behaved differently from the original, so its time means nothing.
    Differs(String),
    Timed {
        speedup: Speedup,
        seconds: f64,
        /// Whether the times can show a gain, and the confidence interval excludes 1.
        is_certain: bool,
    },
}

pub struct Verdict<'a> {
    comparison: &'a Comparison,
    outcome: &'a Outcome,
    /// The outputs that are the same in all of the original's runs, and the others.
    compared: Vec<String>,
    varying: Vec<String>,
    /// Why even a faster file is not recommended.
    doubts: Vec<String>,
    /// For each variant but the original.
    pub findings: Vec<Finding>,
}

#[derive(Serialize)]
struct VerdictJson<'a> {
    clock: &'static str,
    confidence: f64,
    original_seconds: f64,
    exit_status: Option<i32>,
    compared: &'a [String],
    not_compared: &'a [String],
    doubts: &'a [String],
    results: Vec<ResultJson<'a>>,
}

#[derive(Serialize)]
struct ResultJson<'a> {
    optimized: &'a str,
    verdict: &'static str,
    recommended: bool,
    #[serde(flatten)]
    details: DetailsJson<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum DetailsJson<'a> {
    Differs { difference: &'a str },
    Timed { speedup: f64, interval: [f64; 2], speedups: &'a [f64], seconds: f64 },
}

impl Finding {
    fn is_faster(&self) -> bool {
        matches!(self, Self::Timed { speedup, is_certain: true, .. } if speedup.low > 1.0)
    }

    fn word(&self) -> &'static str {
        match self {
            Self::Differs(_) => "differs",
            Self::Timed { is_certain: false, .. } => "cannot tell",
            _ if self.is_faster() => "faster",
            _ => "slower",
        }
    }
}

impl<'a> Verdict<'a> {
    pub fn new(comparison: &'a Comparison, outcome: &'a Outcome) -> Self {
        let names = output_names(&comparison.output_files);
        let is_steady = |output: &usize| outcome.records[0].differences[*output].is_none();
        let (steady, varying): (Vec<usize>, Vec<usize>) = (0..names.len()).partition(is_steady);
        let finding = |record: &Measurements| {
            let in_status =
                record.other_status.map(|status| format!("it ends with {status}, not {}", outcome.expected.status));
            let in_output =
                |&output: &usize| Some(format!("in {}, {}", names[output], record.differences[output].as_ref()?));
            in_status.or_else(|| steady.iter().find_map(in_output)).map_or_else(
                || {
                    let speedup = Speedup::of(&record.ratios);
                    let is_certain = speedup.is_certain() && outcome.clock_problem.is_none();
                    Finding::Timed { speedup, seconds: median(record.seconds.clone()), is_certain }
                },
                Finding::Differs,
            )
        };
        let findings = outcome.records[1..].iter().map(finding).collect();
        let doubts = doubts(comparison, outcome, &steady);
        // A run that fails need not write its files.
        let compared = steady.into_iter().filter(|&output| outcome.expected.has_written(output)).collect();
        let name = |outputs: Vec<usize>| outputs.into_iter().map(|output| names[output].clone()).collect();
        Self { comparison, outcome, compared: name(compared), varying: name(varying), doubts, findings }
    }

    /// Whether the evidence speaks for an optimized file, by its number among them.
    pub fn recommends(&self, index: usize) -> bool {
        self.findings[index].is_faster() && self.doubts.is_empty() && !self.is_twin(index)
    }

    fn is_twin(&self, index: usize) -> bool {
        let variants = &self.comparison.variants;
        variants[index + 1].files.iter().zip(&variants[0].files).all(|(file, original)| *file.bytes == *original.bytes)
    }

    fn original_seconds(&self) -> f64 {
        median(self.outcome.records[0].seconds.clone())
    }

    pub fn json(&self) -> impl Serialize {
        let variants = self.comparison.variants.iter().zip(&self.outcome.records).skip(1).zip(&self.findings);
        let results = variants.enumerate().map(|(index, ((variant, record), finding))| ResultJson {
            optimized: &variant.name,
            verdict: finding.word(),
            recommended: self.recommends(index),
            details: match *finding {
                Finding::Differs(ref difference) => DetailsJson::Differs { difference },
                Finding::Timed { speedup: Speedup { estimate, low, high }, seconds, .. } => {
                    DetailsJson::Timed { speedup: estimate, interval: [low, high], speedups: &record.ratios, seconds }
                }
            },
        });
        VerdictJson {
            clock: if self.comparison.method == Method::InTurn { "elapsed" } else { "processor" },
            confidence: CONFIDENCE,
            original_seconds: self.original_seconds(),
            exit_status: self.outcome.expected.status.code(),
            compared: &self.compared,
            not_compared: &self.varying,
            doubts: &self.doubts,
            results: results.collect(),
        }
    }

    pub fn text(&self) -> String {
        let Comparison { variants, method, rounds, .. } = self.comparison;
        let mut lines = Vec::new();
        for (index, (variant, finding)) in variants[1..].iter().zip(&self.findings).enumerate() {
            let (name, original) = (&variant.name, &variants[0].name);
            match finding {
                Finding::Differs(how) => lines.push(format!("{name} does not do the same as {original}: {how}.")),
                Finding::Timed { speedup: Speedup { estimate, low, high }, seconds, is_certain } => {
                    let claim = match (is_certain, finding.word()) {
                        (true, word) => format!("{name} is {word} than {original}"),
                        (false, _) => format!("Cannot tell whether {name} is faster than {original}"),
                    };
                    let percent = 100.0 * CONFIDENCE;
                    lines.push(format!("{claim}: {estimate:.3}x ({percent}% confidence: {low:.3}x to {high:.3}x)."));
                    let clock = if *method == Method::InTurn { "elapsed time" } else { "processor time, side by side" };
                    let (before, after) = (duration(self.original_seconds()), duration(*seconds));
                    lines.push(format!("  {before} before and {after} after: medians of {rounds} rounds of {clock}."));
                    if self.is_twin(index) {
                        lines.push("  They have the same bytes, so any difference is chance.".into());
                    }
                }
            }
        }
        if !self.findings.iter().any(|finding| matches!(finding, Finding::Differs(_))) {
            let same: Vec<&str> = ["exit status"].into_iter().chain(self.compared.iter().map(String::as_str)).collect();
            lines.push(format!("The same in every run: {}.", same.join(", ")));
        }
        if !self.varying.is_empty() {
            lines.push(format!("Not compared, as the original's runs differ there too: {}.", self.varying.join(", ")));
        }
        if self.findings.iter().any(|finding| matches!(finding, Finding::Timed { .. })) {
            lines.extend(self.doubts.iter().map(|doubt| format!("No recommendation: {doubt}.")));
        }
        if self.outcome.clock_problem.is_none() && self.findings.iter().any(|finding| finding.word() == "cannot tell") {
            lines.push(match method {
                Method::InTurn => {
                    "To see finer, add --side-by-side if two runs at once are safe, or more --rounds.".into()
                }
                Method::SideBySide => "To see finer, ask for more --rounds.".into(),
            });
        }
        if self.findings.iter().all(|finding| finding.word() == "slower") {
            lines.push(format!("Keep {}, or train on work more like this.", variants[0].name));
        }
        lines.iter().map(|line| one_line(line) + "\n").collect()
    }
}

/// `steady` are the outputs that are the same in all of the original's runs.
fn doubts(comparison: &Comparison, outcome: &Outcome, steady: &[usize]) -> Vec<String> {
    let (expected, mut doubts) = (&outcome.expected, Vec::new());
    doubts.extend(outcome.clock_problem.map(|clock_problem| clock_problem.explanation().to_owned()));
    if !expected.status.success() {
        doubts.push(format!(
            "the command fails on the original too ({}); if that is meant, end it with `|| true` in a shell",
            expected.status
        ));
    }
    // Standard error shows no work: a program that gives up at once prints the same there each time.
    let files = STREAMS..STREAMS + comparison.output_files.len();
    let shows_work = |output: usize| steady.contains(&output) && !expected.is_empty(output);
    if !files.clone().all(|file| steady.contains(&file)) {
        doubts.push("an output file differs from run to run, so nothing shows that the same work was done".into());
    } else if !shows_work(0) && !files.clone().any(shows_work) {
        doubts.push("no result was compared, so nothing shows that the same work was done; have the command print one that is the same each time, or name one with --output-file".into());
    }
    doubts.extend(outcome.untried.iter().map(|clause| format!("{clause}, so a part of the set was not tried")));
    doubts
}

fn duration(seconds: f64) -> String {
    if seconds < 1.0 { format!("{:.2} ms", 1000.0 * seconds) } else { format!("{seconds:.3} s") }
}
