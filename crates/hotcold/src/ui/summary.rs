//! The summary that ends `instrument`, `rewrite` and `optimize`, as text.

use super::text::{one_line, quoted};
use hotcold_binary::demangle;
use hotcold_counts::Summary;
use hotcold_counts::stale::Matched;
use hotcold_report::coverage;
use indicatif::HumanBytes;
use std::path::Path;

const SKIPPED_SHOWN: usize = 3;

/// The warnings that open a summary. Where several files are summarized, `file` names this one.
pub fn warning_lines(summary: &Summary, file: Option<&Path>) -> String {
    let about = file.map(|file| format!("{}: ", quoted(file))).unwrap_or_default();
    coverage::warnings(summary).iter().map(|warning| format!("Warning: {about}{warning}\n")).collect()
}

/// The line that says what the share of the work leaves out, if anything.
pub fn caveat_line(summary: &Summary, indent: usize) -> String {
    coverage::caveat(summary).map(|caveat| format!("{:indent$}{caveat}\n", "")).unwrap_or_default()
}

fn skipped_lines(summary: &Summary) -> String {
    let mut text = if summary.skipped.is_empty() {
        String::new()
    } else {
        format!("Left {} alone (--json lists all):\n", summary.skipped.len())
    };
    for skipped in summary.skipped.iter().take(SKIPPED_SHOWN) {
        text += &format!("  {}: {}\n", one_line(&demangle(&skipped.function)), skipped.reason);
    }
    text
}

pub fn instrumented(summary: &Summary, file: &Path, output: &Path, profile: &Path) -> String {
    let (file, output, profile) = (quoted(file), quoted(output), quoted(profile));
    format!(
        "{}Instrumented {} of {} functions.\n{}{}Wrote {output}, which counts in {profile}. Run it on typical work, and then:\n  hotcold rewrite {file} --profile {profile} -o OUT\n",
        warning_lines(summary, None),
        summary.functions_rewritten,
        summary.functions_found,
        caveat_line(summary, 0),
        skipped_lines(summary)
    )
}

pub fn rewritten(summary: &Summary, file: &Path, output: &Path) -> String {
    let executed = match summary.functions_profiled > 0 || summary.coverage.samples.is_some() {
        true => format!("They hold {}.\n{}", coverage::held(summary, ""), caveat_line(summary, 0)),
        false => String::new(),
    };
    let (file, output) = (quoted(file), quoted(output));
    format!(
        "{}{}Rewrote {} of {} functions into {} fragments: {} hot, {} cold.\n{executed}{}Wrote {output}. Measure the gain before you use it in place of {file}:\n  hotcold compare {file} {output} -- COMMAND\n",
        warning_lines(summary, None),
        matched_line(summary.matched),
        summary.functions_rewritten,
        summary.functions_found,
        summary.fragments,
        HumanBytes(summary.hot_bytes),
        HumanBytes(summary.cold_bytes),
        skipped_lines(summary)
    )
}

/// The line that says how much of another build's profile was matched, if one was used.
pub fn matched_line(matched: Option<Matched>) -> String {
    matched.map_or_else(String::new, |matched| {
        format!(
            "Matched {} of the {} functions that ran in the old build, {} of them unchanged, and {:.1}% of its executed instructions.\n",
            matched.functions_found,
            matched.functions,
            matched.functions_unchanged,
            100.0 * matched.share()
        )
    })
}
