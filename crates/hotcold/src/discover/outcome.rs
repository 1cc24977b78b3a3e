//! What became of each file that a command uses, as text or JSON.

use crate::files::named;
use crate::sets::member::Member;
use crate::ui::output::Format;
use crate::ui::summary;
use crate::ui::summary_json::SummaryJson;
use crate::ui::text::{one_line, quoted};
use anyhow::Result;
use hotcold_counts::Summary;
use hotcold_report::coverage::{self, percent};
use serde::Serialize;
use std::path::{Path, PathBuf};

/// A file that is in the set.
pub struct Rewritten {
    pub share: f64,
    pub summary: Summary,
    pub listing: String,
}

/// A file that takes time, but could not be optimized.
pub struct LeftAlone {
    pub path: PathBuf,
    pub share: f64,
    pub reason: String,
}

impl LeftAlone {
    pub fn because(path: PathBuf, share: f64, cause: &anyhow::Error) -> Self {
        let text = format!("{cause:#}");
        let reason = text.strip_prefix(&format!("{}: ", named(&path))).unwrap_or(&text).into();
        Self { path, share, reason }
    }
}

pub struct Outcome {
    pub members: Vec<Member>,
    /// One for each member.
    pub done: Vec<Rewritten>,
    pub left: Vec<LeftAlone>,
    /// Whether the shares are of samples, or else of counted branches.
    pub is_sampled: bool,
}

#[derive(Serialize)]
struct OutcomeJson<'a> {
    output: String,
    shares_of: &'static str,
    rewritten_share: Option<f64>,
    warnings: Vec<String>,
    files: Vec<FileJson>,
    left_alone: Vec<LeftAloneJson<'a>>,
}

#[derive(Serialize)]
struct FileJson {
    original: String,
    share: f64,
    #[serde(flatten)]
    summary: SummaryJson,
}

#[derive(Serialize)]
struct LeftAloneJson<'a> {
    original: String,
    share: Option<f64>,
    reason: &'a str,
}

impl Outcome {
    pub fn print(&self, folder: &Path, format: Format) -> Result<()> {
        self.done.iter().try_for_each(|done| format.print_listing(&done.listing))?;
        format.print(|| self.json(folder), || self.text(folder))
    }

    fn json(&self, folder: &Path) -> OutcomeJson<'_> {
        let files = self.members.iter().zip(&self.done).map(|(member, done)| FileJson {
            original: named(&member.original),
            share: done.share,
            summary: SummaryJson::new(&done.summary, &folder.join(&member.name)),
        });
        let left = self.left.iter().map(|LeftAlone { path, share, reason }| LeftAloneJson {
            original: named(path),
            share: self.is_sampled.then_some(*share),
            reason,
        });
        OutcomeJson {
            output: named(folder),
            shares_of: if self.is_sampled { "samples" } else { "branches" },
            rewritten_share: self.rewritten_share(),
            warnings: Vec::from_iter(self.warning()),
            files: files.collect(),
            left_alone: left.collect(),
        }
    }

    /// The most that the rewritten functions can hold of the command's time.
    fn rewritten_share(&self) -> Option<f64> {
        // Counts miss some code and so give no bound. A file with too few samples is taken as wholly covered.
        let within = |summary: &Summary| summary.coverage.samples.map_or(1.0, |_| summary.executed_share());
        self.is_sampled.then(|| self.done.iter().map(|done| done.share * within(&done.summary)).sum())
    }

    fn warning(&self) -> Option<String> {
        let Some(share) = self.rewritten_share() else {
            let left: f64 = self.left.iter().map(|left| left.share).sum();
            let warning = "most of the few samples fell into files that were left alone, so expect little gain.";
            return (left > 1.0 - coverage::LITTLE).then(|| warning.into());
        };
        let most = percent(share);
        (share < coverage::LITTLE).then(|| {
            format!("the rewritten functions hold at most {most} of the command's time, so expect little gain.")
        })
    }

    fn text(&self, folder: &Path) -> String {
        let measure = if self.is_sampled { "time in user code" } else { "counted branches, as the samples were few" };
        let files = || self.members.iter().map(|member| &member.original).zip(&self.done);
        let mut text = self.warning().map(|warning| format!("Warning: {warning}\n")).unwrap_or_default();
        text.extend(files().map(|(file, done)| summary::warning_lines(&done.summary, Some(file))));
        text += &format!("Optimized, by share of the {measure}:\n");
        for (file, Rewritten { share, summary, .. }) in files() {
            let (rewritten, found, held) =
                (summary.functions_rewritten, summary.functions_found, coverage::held(summary, ""));
            text +=
                &format!("{:>8}  {}: {rewritten} of {found} functions, with {held}\n", percent(*share), quoted(file));
            text += &summary::caveat_line(summary, 10);
        }
        if !self.left.is_empty() {
            text += "Left alone:\n";
        }
        for LeftAlone { path, share, reason } in &self.left {
            let share = if self.is_sampled { percent(*share) } else { String::new() };
            text += &format!("{share:>8}  {}: {}\n", quoted(path), one_line(reason));
        }
        let folder = quoted(folder);
        text + &format!(
            "Wrote {folder}. Measure the gain on other work, and then use it:\n  hotcold compare {folder} -- COMMAND\n  hotcold run {folder} -- COMMAND\n"
        )
    }
}
