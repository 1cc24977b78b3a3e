//! One HTML page that needs no other file. Its script draws it from the JSON report, and gives the
//! document names only as text.

use crate::Report;
use crate::names::shortened;
use serde_json::json;

impl Report<'_> {
    pub fn html(&self) -> String {
        let mut report = self.json();
        report["headline"] = self.headline().into();
        report["figures"] = self.figures.iter().map(|figure| json!([figure.key, figure.label])).collect();
        for list in ["functions", "skipped"] {
            for entry in report[list].as_array_mut().into_iter().flatten() {
                if let Some(short) = entry["name"].as_str().and_then(shortened) {
                    entry["short"] = short.into();
                }
            }
        }
        // Only `<` can end the element or change how it is read, and in JSON it stands only in strings.
        let data = report.to_string().replace('<', r"\u003c");
        format!(
            include_str!("page.html"),
            style = include_str!("page.css"),
            data = data,
            script = include_str!("page.js")
        )
    }
}
