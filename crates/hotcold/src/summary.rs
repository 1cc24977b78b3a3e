//! The summary at the end of a run, as text or JSON.

use hotcold_report::coverage;
use hotcold_rewrite::{Summary, demangle};
use indicatif::HumanBytes;
use serde_json::{Value, json};
use std::path::Path;

const SKIPPED_SHOWN: usize = 3;

/// Keeps a name or a path from breaking the line or steering the terminal.
pub fn one_line(text: &str) -> String {
    text.chars()
        .map(|letter| if letter.is_control() { letter.escape_default().to_string() } else { letter.to_string() })
        .collect()
}

/// A path as a shell reads it back.
pub fn quoted(path: &Path) -> String {
    let text = one_line(&path.to_string_lossy());
    let plain = text.chars().all(|letter| letter.is_ascii_alphanumeric() || "/._-+".contains(letter));
    if plain { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

pub fn json(summary: &Summary, output: &Path) -> Value {
    let skipped = summary.skipped.iter().map(|skipped| {
        let executed_share = summary.share_of(skipped);
        json!({ "function": skipped.function, "reason": skipped.reason.to_string(), "executed_share": executed_share })
    });
    let calls = summary.calls;
    let count = |count: u128| u64::try_from(count).unwrap_or(u64::MAX);
    let mut object = json!({
        "output": output.to_string_lossy(),
        "functions_found": summary.functions_found,
        "functions_profiled": summary.functions_profiled,
        "functions_rewritten": summary.functions_rewritten,
        "fragments": summary.fragments,
        "hot_bytes": summary.hot_bytes,
        "cold_bytes": summary.cold_bytes,
        "code_bytes": summary.code_bytes,
        "code_bytes_rewritten": summary.code_bytes_rewritten,
        "calls": {
            "total": count(calls.total),
            "inlined": count(calls.inlined),
            "promoted": count(calls.promoted),
            "past_plt": count(calls.past_plt),
            "bouncing": count(calls.bouncing),
        },
        "skipped": skipped.collect::<Vec<_>>(),
    });
    coverage::add_keys(summary, &mut object);
    crate::stale::json(object, summary.matched)
}

/// The lines that lead a summary. Among several files, each names its `file`.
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
        crate::stale::line(summary.matched),
        summary.functions_rewritten,
        summary.functions_found,
        summary.fragments,
        HumanBytes(summary.hot_bytes),
        HumanBytes(summary.cold_bytes),
        skipped_lines(summary)
    )
}
