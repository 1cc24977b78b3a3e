//! One HTML page that needs no other file. Its script draws it from the JSON report, and gives the
//! document names only as text.

use crate::heat::FunctionHeat;
use crate::json::parts;
use crate::names::shortened;
use crate::report::Report;
use hotcold_binary::demangle;
use serde_json::{Value, json};

/// The page shows one of the reports at a time.
pub fn html(reports: &[Report]) -> String {
    let data = match reports {
        [report] => report.page_data(),
        _ => Value::from_iter([("files", Value::from_iter(reports.iter().map(Report::page_data)))]),
    };
    // Only `<` can end the element or change how it is read, and in JSON it stands only in strings.
    let data = data.to_string().replace('<', r"\u003c");
    let script = concat!(
        include_str!("words.js"),
        include_str!("search.js"),
        include_str!("tables.js"),
        include_str!("maps.js"),
        include_str!("page.js")
    );
    format!(include_str!("page.html"), style = include_str!("page.css"), data = data, script = script)
}

/// Most functions of a large program never run, so their entries are lists without the longest names.
fn briefly(function: &FunctionHeat) -> Value {
    let name = demangle(&function.symbol);
    json!([function.symbol, shortened(&name).unwrap_or(name), parts(function)])
}

impl Report<'_> {
    fn page_data(&self) -> Value {
        let mut report = self.json_with(briefly);
        report["headline"] = self.headline().into();
        report["idle_label"] = self.idle_label().into();
        report["figures"] = self.figures.iter().map(|figure| json!([figure.key, figure.label])).collect();
        for list in ["functions", "skipped"] {
            for entry in report[list].as_array_mut().into_iter().flatten() {
                if let Some(short) = entry["name"].as_str().and_then(shortened) {
                    entry["short"] = short.into();
                }
            }
        }
        report
    }
}
