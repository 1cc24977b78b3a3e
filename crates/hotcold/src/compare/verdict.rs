//! What a comparison shows, as text or JSON.

use super::behaviour::output_names;
use super::interval::{CONFIDENCE, Speedup, median};
use super::{Contest, Method, Outcome, Record};
use crate::summary::one_line;
use serde_json::{Value, json};

pub enum Finding {
    /// It did something else than the original, so its time means nothing.
    Differs(String),
    Timed {
        speedup: Speedup,
        seconds: f64,
    },
}

pub struct Verdict<'a> {
    contest: &'a Contest,
    outcome: &'a Outcome,
    /// The outputs that are the same in all of the original's runs, and the others.
    compared: Vec<String>,
    varying: Vec<String>,
    /// For each variant but the original.
    pub findings: Vec<Finding>,
}

impl Finding {
    pub fn is_faster(&self) -> bool {
        matches!(self, Self::Timed { speedup, .. } if speedup.low > 1.0)
    }

    fn word(&self) -> &'static str {
        match self {
            Self::Differs(_) => "differs",
            Self::Timed { speedup, .. } if !speedup.is_certain() => "cannot tell",
            _ if self.is_faster() => "faster",
            _ => "slower",
        }
    }
}

impl<'a> Verdict<'a> {
    pub fn new(contest: &'a Contest, outcome: &'a Outcome) -> Self {
        let names = output_names(&contest.output_files);
        let is_steady = |output: &usize| outcome.records[0].differences[*output].is_none();
        let (compared, varying): (Vec<usize>, Vec<usize>) = (0..names.len()).partition(is_steady);
        let finding = |record: &Record| {
            let in_status = record.other_status.map(|status| format!("it ends with {status}, not {}", outcome.status));
            let in_output =
                |&output: &usize| Some(format!("in {}, {}", names[output], record.differences[output].as_ref()?));
            in_status.or_else(|| compared.iter().find_map(in_output)).map_or_else(
                || Finding::Timed { speedup: Speedup::of(&record.ratios), seconds: median(record.seconds.clone()) },
                Finding::Differs,
            )
        };
        let findings = outcome.records[1..].iter().map(finding).collect();
        let name = |outputs: Vec<usize>| outputs.into_iter().map(|output| names[output].clone()).collect();
        Self { contest, outcome, compared: name(compared), varying: name(varying), findings }
    }

    fn original_seconds(&self) -> f64 {
        median(self.outcome.records[0].seconds.clone())
    }

    pub fn json(&self) -> Value {
        let variants = self.contest.variants.iter().zip(&self.outcome.records).skip(1).zip(&self.findings);
        let results = variants.map(|((variant, record), finding)| match finding {
            Finding::Differs(how) => json!({ "optimized": variant.name, "verdict": finding.word(), "difference": how }),
            Finding::Timed { speedup, seconds } => json!({
                "optimized": variant.name,
                "verdict": finding.word(),
                "speedup": speedup.estimate,
                "interval": [speedup.low, speedup.high],
                "speedups": record.ratios,
                "seconds": seconds,
            }),
        });
        json!({
            "clock": if self.contest.method == Method::InTurn { "elapsed" } else { "processor" },
            "confidence": CONFIDENCE,
            "original_seconds": self.original_seconds(),
            "exit_status": self.outcome.status.code(),
            "compared": self.compared,
            "not_compared": self.varying,
            "results": results.collect::<Vec<_>>(),
        })
    }

    pub fn text(&self) -> String {
        let Contest { variants, method, rounds, .. } = self.contest;
        let mut lines = Vec::new();
        for (variant, finding) in variants[1..].iter().zip(&self.findings) {
            let (name, original) = (&variant.name, &variants[0].name);
            match finding {
                Finding::Differs(how) => lines.push(format!("{name} does not do the same as {original}: {how}.")),
                Finding::Timed { speedup: speedup @ Speedup { estimate, low, high }, seconds } => {
                    let claim = match (speedup.is_certain(), finding.word()) {
                        (true, word) => format!("{name} is {word} than {original}"),
                        (false, _) => format!("Cannot tell whether {name} is faster than {original}"),
                    };
                    let percent = 100.0 * CONFIDENCE;
                    lines.push(format!("{claim}: {estimate:.3}x ({percent}% confidence: {low:.3}x to {high:.3}x)."));
                    let clock = if *method == Method::InTurn { "elapsed time" } else { "processor time, side by side" };
                    let (before, after) = (duration(self.original_seconds()), duration(*seconds));
                    lines.push(format!("  {before} before and {after} after: medians of {rounds} rounds of {clock}."));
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
        if self.findings.iter().any(|finding| finding.word() == "cannot tell") {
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

fn duration(seconds: f64) -> String {
    if seconds < 1.0 { format!("{:.2} ms", 1000.0 * seconds) } else { format!("{seconds:.3} s") }
}
