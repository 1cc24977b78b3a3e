//! The summary of one file, as JSON. `docs/usage.md` documents the keys.

use hotcold_counts::Summary;
use hotcold_counts::stale::Matched;
use hotcold_report::coverage;
use serde::Serialize;
use serde_json::Value;
use std::path::Path;

#[derive(Serialize)]
pub struct SummaryJson {
    output: String,
    functions_found: usize,
    functions_profiled: usize,
    functions_rewritten: usize,
    fragments: usize,
    hot_bytes: u64,
    cold_bytes: u64,
    code_bytes: u64,
    code_bytes_rewritten: u64,
    calls: CallsJson,
    skipped: Vec<SkippedJson>,
    #[serde(skip_serializing_if = "Option::is_none")]
    matched: Option<MatchedJson>,
    /// The keys that a summary shares with the report.
    #[serde(flatten)]
    coverage: Value,
}

#[derive(Serialize)]
struct CallsJson {
    total: u64,
    inlined: u64,
    promoted: u64,
    past_plt: u64,
    bouncing: u64,
}

#[derive(Serialize)]
struct SkippedJson {
    function: String,
    reason: String,
    executed_share: f64,
}

/// How much of another build's profile was matched.
#[derive(Serialize)]
pub struct MatchedJson {
    functions: usize,
    found: usize,
    unchanged: usize,
    executed_share: f64,
}

impl SummaryJson {
    pub fn new(summary: &Summary, output: &Path) -> Self {
        let skipped = summary.skipped.iter().map(|skipped| SkippedJson {
            function: skipped.function.clone(),
            reason: skipped.reason.to_string(),
            executed_share: summary.share_of(skipped),
        });
        let count = |count: u128| u64::try_from(count).unwrap_or(u64::MAX);
        let mut shared = Value::Null;
        coverage::add_keys(summary, &mut shared);
        Self {
            output: output.display().to_string(),
            functions_found: summary.functions_found,
            functions_profiled: summary.functions_profiled,
            functions_rewritten: summary.functions_rewritten,
            fragments: summary.fragments,
            hot_bytes: summary.hot_bytes,
            cold_bytes: summary.cold_bytes,
            code_bytes: summary.code_bytes,
            code_bytes_rewritten: summary.code_bytes_rewritten,
            calls: CallsJson {
                total: count(summary.calls.total),
                inlined: count(summary.calls.inlined),
                promoted: count(summary.calls.promoted),
                past_plt: count(summary.calls.past_plt),
                bouncing: count(summary.calls.bouncing),
            },
            skipped: skipped.collect(),
            matched: summary.matched.map(MatchedJson::from),
            coverage: shared,
        }
    }
}

impl From<Matched> for MatchedJson {
    fn from(matched: Matched) -> Self {
        Self {
            functions: matched.functions,
            found: matched.functions_found,
            unchanged: matched.functions_unchanged,
            executed_share: matched.share(),
        }
    }
}
