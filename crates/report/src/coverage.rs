//! What may be said of how much a rewrite covers. The summary and the report use the same sentences.

use hotcold_binary::SkipReason;
use hotcold_counts::{Coverage, Skipped, Summary};
use indicatif::{HumanBytes, HumanCount};
use serde_json::Value;

/// With less of the work in new code, the reader is warned.
pub const LITTLE: f64 = 0.5;
/// With more of the code uncounted, a share of what was counted would mislead.
pub const MOSTLY_BLIND: f64 = 0.25;
const UNKNOWN: &str = "has no known function (no symbol and no unwind entry)";

/// Never rounds a part up to the whole, or down to nothing.
pub fn percent(share: f64) -> String {
    match 100.0 * share {
        0.0 => "0%".into(),
        ..0.1 => "<0.1%".into(),
        99.9..100.0 => ">99.9%".into(),
        percent => format!("{percent:.1}%"),
    }
}

fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

fn is_blind(coverage: &Coverage) -> bool {
    coverage.samples.is_none() && coverage.blind_share() >= MOSTLY_BLIND
}

/// What the rewritten functions hold, as in "They hold …". `mark` stands before a share that is an estimate.
pub fn held(summary: &Summary, mark: &str) -> String {
    let share = percent(summary.executed_share());
    let mark = if share.starts_with(['<', '>']) { "" } else { mark };
    match summary.coverage.samples {
        Some(samples) => format!("{mark}{share} of the time in this file, by {}", counted(samples.all, "sample")),
        None if is_blind(&summary.coverage) => "an unknown share of the work".into(),
        None => format!("{mark}{share} of the counted instructions"),
    }
}

/// The code that has no counters, and why; `None` if all has.
pub fn blind_spots(coverage: &Coverage) -> Option<String> {
    let part = |bytes: u64| {
        format!("{} of the code ({})", percent(bytes as f64 / coverage.all_bytes as f64), HumanBytes(bytes))
    };
    let unknown = (coverage.unknown_bytes > 0).then(|| format!("{} {UNKNOWN}", part(coverage.unknown_bytes)));
    let skipped = (coverage.uncounted_functions > 0).then(|| {
        let functions = counted(coverage.uncounted_functions as u64, "skipped function");
        format!("{} lies in {functions}", part(coverage.uncounted_bytes))
    });
    unknown.into_iter().chain(skipped).reduce(|unknown, skipped| format!("{unknown}, and {skipped}"))
}

/// What the share leaves out, unless a warning says it.
pub fn caveat(summary: &Summary) -> Option<String> {
    let coverage = &summary.coverage;
    if let Some(samples) = coverage.samples {
        let share = percent(samples.in_unknown as f64 / samples.all as f64);
        return (samples.in_unknown > 0).then(|| format!("{share} of the time is in code that {UNKNOWN}."));
    }
    let spots = blind_spots(coverage).filter(|_| !is_blind(coverage))?;
    let is_meant = |skipped: &&Skipped| !skipped.counted && skipped.reason != SkipReason::NoRoom;
    let was_called = coverage.calls_into_unknown > 0
        || summary.skipped.iter().filter(is_meant).any(|skipped| skipped.executed_instructions > 0);
    let called = if was_called { " Some of it did run, for an unknown time." } else { "" };
    Some(format!("Not counted: {spots}.{called}"))
}

/// Reasons to expect little of the output. They come before all else.
pub fn warnings(summary: &Summary) -> Vec<String> {
    let (coverage, mut warnings) = (&summary.coverage, Vec::new());
    if coverage.is_bolted {
        warnings.push("this file has been through BOLT already, so there is little to gain.".into());
    }
    if summary.functions_rewritten == 0 {
        warnings.push("no function was rewritten, so the output is no faster.".into());
    }
    if let Some(spots) = blind_spots(coverage).filter(|_| is_blind(coverage)) {
        warnings.push(format!(
            "{spots}. That code was not counted and is not rewritten, and most of the time may lie there; a profile from `hotcold record` shows how much."
        ));
    } else if summary.functions_rewritten > 0
        && (coverage.samples.is_some() || summary.executed_instructions > 0)
        && summary.executed_share() < LITTLE
    {
        warnings.push(format!("the rewritten functions hold only {}, so expect little gain.", held(summary, "")));
    }
    if let Some(matched) = summary.matched.filter(|matched| matched.share() < LITTLE) {
        warnings.push(format!(
            "only {} of the old build's work was found in this one; train it anew.",
            percent(matched.share())
        ));
    }
    warnings
}

/// Adds the keys that the summary and the report share to a JSON object.
pub fn add_keys(summary: &Summary, object: &mut Value) {
    let coverage = &summary.coverage;
    object["executed_share"] = summary.executed_share().into();
    object["executed_share_of"] = if coverage.samples.is_some() { "samples" } else { "counts" }.into();
    object["unknown_code_bytes"] = coverage.unknown_bytes.into();
    object["uncounted_code_share"] = coverage.blind_share().into();
    object["warnings"] = warnings(summary).into();
}

#[test]
fn a_part_is_never_rounded_to_all_or_nothing() {
    assert_eq!([0.0, 1e-9, 0.013, 0.9996, 1.0].map(percent), ["0%", "<0.1%", "1.3%", ">99.9%", "100.0%"]);
}
