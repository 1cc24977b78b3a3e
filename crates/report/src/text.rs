//! The report on one screen.

use crate::coverage;
use crate::json::count;
use crate::names::shortened;
use crate::report::Report;
use hotcold_binary::demangle;
use indicatif::HumanCount;

const LONGEST_NAME: usize = 100;

/// Never rounds a counted part up to the whole, or down to nothing.
fn percent(share: f64, estimated: bool) -> String {
    match 100.0 * share {
        percent if estimated => format!("~{percent:.2}%"),
        0.0 => "0%".into(),
        ..0.01 => "<0.01%".into(),
        99.99..100.0 => ">99.99%".into(),
        percent => format!("{percent:.2}%"),
    }
}

fn number(value: u128, estimated: bool) -> String {
    format!("{}{}", if estimated { "~" } else { "" }, HumanCount(count(value)))
}

fn short_name(symbol: &str) -> String {
    let name = demangle(symbol);
    let name = shortened(&name).unwrap_or(name);
    name.char_indices().nth(LONGEST_NAME).map_or(name.clone(), |(end, _)| format!("{}…", &name[..end]))
}

impl Report<'_> {
    /// Lists at most `top` functions of each kind. Names may hold any character, so the lines are kept apart.
    pub fn lines(&self, top: usize) -> Vec<String> {
        let (summary, inferred) = (self.summary, self.inferred);
        let mut lines: Vec<_> =
            coverage::warnings(summary).iter().map(|warning| format!("Warning: {warning}")).collect();
        lines.extend([
            self.headline(),
            String::new(),
            format!("{:40}{:>18}{:>18}{:>9}", "", "before", "after", "change"),
        ]);
        lines.extend(self.figures.iter().map(|figure| {
            let change = match figure.before {
                0 => String::new(),
                before => match (100.0 * (figure.after as f64 / before as f64 - 1.0)).round() as i64 {
                    0 => "0%".into(),
                    percent => format!("{percent:+}%"),
                },
            };
            let (before, after) = (number(figure.before, inferred), number(figure.after, true));
            format!("{:40}{before:>18}{after:>18}{change:>9}", figure.label).trim_end().to_owned()
        }));
        let share = |instructions, estimated| percent(self.share(instructions), estimated);
        let rest = |all: usize| (all > top).then(|| format!("{:>9}  {} more", "", HumanCount((all - top) as u64)));

        lines.extend([String::new(), format!("{:>9}{:>15}{:>11}  function", "executed", "entries", "fragments")]);
        lines.extend(self.functions.iter().take(top).map(|function| {
            let (share, entries) = (share(function.instructions, inferred), number(function.entries.into(), inferred));
            format!("{share:>9}{entries:>15}{:>11}  {}", function.fragments.len(), short_name(&function.symbol))
        }));
        lines.extend(rest(self.functions.len()));

        lines.push(String::new());
        lines.push(if summary.skipped.is_empty() {
            "Nothing was skipped.".into()
        } else {
            format!("{:>9}  skipped", "executed")
        });
        lines.extend(summary.skipped.iter().take(top).map(|skipped| {
            let share = match self.is_unknown(skipped) {
                true => "unknown".into(),
                false => percent(summary.share_of(skipped), inferred || !skipped.counted),
            };
            format!("{share:>9}  {}: {}", short_name(&skipped.function), skipped.reason)
        }));
        lines.extend(rest(summary.skipped.len()));
        lines.push(String::new());
        lines.push(format!(
            "The other functions, {} in all: {}.",
            HumanCount(self.never_ran.len() as u64),
            self.idle_label()
        ));
        lines.extend(self.notes());
        lines
    }

    pub(crate) fn headline(&self) -> String {
        let summary = self.summary;
        let guessed = summary.skipped.iter().any(|skipped| !skipped.counted && skipped.executed_instructions > 0);
        format!(
            "{}: {} of {} functions are rewritten. They hold {}.",
            self.file,
            HumanCount(summary.functions_rewritten as u64),
            HumanCount(summary.functions_found as u64),
            coverage::held(summary, if self.inferred || guessed { "~" } else { "" })
        )
    }
}
