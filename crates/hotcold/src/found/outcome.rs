//! What became of each file that a command uses, as text or JSON.

use crate::set::Member;
use crate::steps::print;
use crate::summary::{self, one_line, quoted};
use anyhow::{Context, Result};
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
            "files": files.collect::<Vec<_>>(),
            "left_alone": left.collect::<Vec<_>>(),
        })
    }

    fn text(&self, folder: &Path) -> String {
        let measure = if self.is_sampled { "time" } else { "counted branches, as the samples were few" };
        let mut text = format!("Optimized, by share of the {measure}:\n");
        for (member, Done { share, summary, .. }) in self.members.iter().zip(&self.done) {
            let (rewritten, found) = (summary.functions_rewritten, summary.functions_found);
            text +=
                &format!("{:7.1}%  {}: {rewritten} of {found} functions\n", 100.0 * share, quoted(&member.original));
        }
        if !self.left.is_empty() {
            text += "Left alone:\n";
        }
        for Left { path, share, reason } in &self.left {
            let share = if self.is_sampled { format!("{:.1}%", 100.0 * share) } else { String::new() };
            text += &format!("{share:>8}  {}: {}\n", quoted(path), one_line(reason));
        }
        let folder = quoted(folder);
        text + &format!(
            "Wrote {folder}. Measure the gain on other work, and then use it:\n  hotcold compare {folder} -- COMMAND\n  hotcold run {folder} -- COMMAND\n"
        )
    }
}
