//! What `cargo hotcold` made of each program, as text or JSON.

use super::program::Program;
use crate::files::named;
use crate::ui::summary;
use crate::ui::summary_json::SummaryJson;
use crate::ui::text::quoted;
use hotcold_counts::Summary;
use hotcold_report::coverage;
use serde::Serialize;
use std::path::Path;

#[derive(Serialize)]
struct OutcomeJson {
    files: Vec<FileJson>,
    untrained: Vec<String>,
}

#[derive(Serialize)]
struct FileJson {
    original: String,
    profile: String,
    #[serde(flatten)]
    summary: SummaryJson,
}

pub fn json(done: &[(&Program, Summary)], untrained: &[&Program]) -> impl Serialize {
    let files = done.iter().map(|(program, summary)| FileJson {
        original: named(&program.original.path),
        profile: named(&program.profile_path()),
        summary: SummaryJson::new(summary, &program.output),
    });
    OutcomeJson { files: files.collect(), untrained: untrained.iter().map(|program| program.name()).collect() }
}

pub fn text(done: &[(&Program, Summary)], untrained: &[&Program]) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    let short = |path: &Path| quoted(path.strip_prefix(&here).unwrap_or(path));
    let mut text: String =
        done.iter().map(|(program, done)| summary::warning_lines(done, Some(program.name().as_ref()))).collect();
    for program in untrained {
        let state =
            if program.is_optimized() { "stays as an earlier training left it" } else { "is as Cargo built it" };
        text += &format!("Not trained: {} {state}.\n", short(&program.output));
    }
    for (program, summary) in done {
        text += &format!(
            "Wrote {}: {} of {} functions are rewritten, and hold {}.\n{}",
            short(&program.output),
            summary.functions_rewritten,
            summary.functions_found,
            coverage::held(summary, ""),
            summary::caveat_line(summary, 2)
        );
    }
    let files =
        done.first().map(|(program, _)| format!("{} {}", short(&program.original.path), short(&program.output)));
    let next = |files| {
        format!(
            "See what changed, and measure the gain:\n  hotcold report {files}\n  hotcold compare {files} -- COMMAND\n"
        )
    };
    text + &files.map(next).unwrap_or_default()
}
