//! What became of each file that a command uses, as text or JSON.

use crate::files::named;
use crate::set::Member;
use crate::steps::print;
use crate::summary::{self, one_line, quoted};
use anyhow::{Context, Result};
use hotcold_report::coverage::{self, percent};
use hotcold_rewrite::Summary;
use serde_json::json;
use std::io::Write;
use std::path::{Path, PathBuf};

pub struct Done {
    pub share: f64,
    pub summary: Summary,
    pub listing: String,
}

pub struct Left {
    pub path: PathBuf,
    pub share: f64,
    pub reason: String,
}

impl Left {
    pub fn because(path: PathBuf, share: f64, cause: &anyhow::Error) -> Self {
        let text = format!("{cause:#}");
        let reason = text.strip_prefix(&format!("{}: ", named(&path))).unwrap_or(&text).into();
        Self { path, share, reason }
    }
}

pub struct Outcome {
    pub members: Vec<Member>,
    /// One for each member.
    pub done: Vec<Done>,
    pub left: Vec<Left>,
    /// Whether the shares are of samples, or else of counted branches.
    pub is_sampled: bool,
}

impl Outcome {
    pub fn print(&self, folder: &Path, json: bool) -> Result<()> {
        let listing: String = self.done.iter().map(|done| done.listing.as_str()).collect();
        if json {
            std::io::stderr().write_all(listing.as_bytes()).context("standard error")?;
            print(&format!("{}\n", self.json(folder)))
        } else {
            print(&(listing + &self.text(folder)))
        }
    }

    fn json(&self, folder: &Path) -> serde_json::Value {
        let files = self.members.iter().zip(&self.done).map(|(member, done)| {
            let mut entry = summary::json(&done.summary, &folder.join(&member.name));
            entry["original"] = member.original.to_string_lossy().into();
            entry["share"] = done.share.into();
            entry
        });
        let left = self.left.iter().map(|Left { path, share, reason }| {
            json!({ "original": path.to_string_lossy(), "share": self.is_sampled.then_some(share), "reason": reason })
        });
        json!({
            "output": folder.to_string_lossy(),
            "shares_of": if self.is_sampled { "samples" } else { "branches" },
            "rewritten_share": self.rewritten_share(),
            "warnings": Vec::from_iter(self.warning()),
            "files": files.collect::<Vec<_>>(),
            "left_alone": left.collect::<Vec<_>>(),
        })
    }

    /// The most that the rewritten functions can hold of the command's time.
    fn rewritten_share(&self) -> Option<f64> {
        // Counts miss some code, so a file with too few samples gets the benefit of the doubt.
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
        for (file, Done { share, summary, .. }) in files() {
            let (rewritten, found, held) =
                (summary.functions_rewritten, summary.functions_found, coverage::held(summary, ""));
            text +=
                &format!("{:>8}  {}: {rewritten} of {found} functions, with {held}\n", percent(*share), quoted(file));
            text += &summary::caveat_line(summary, 10);
        }
        if !self.left.is_empty() {
            text += "Left alone:\n";
        }
        for Left { path, share, reason } in &self.left {
            let share = if self.is_sampled { percent(*share) } else { String::new() };
            text += &format!("{share:>8}  {}: {}\n", quoted(path), one_line(reason));
        }
        let folder = quoted(folder);
        text + &format!(
            "Wrote {folder}. Measure the gain on other work, and then use it:\n  hotcold compare {folder} -- COMMAND\n  hotcold run {folder} -- COMMAND\n"
        )
    }
}
