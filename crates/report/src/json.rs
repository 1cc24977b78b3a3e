//! The whole report as one object. `docs/report.md` explains the keys.

use crate::{Report, map};
use hotcold_rewrite::demangle;
use hotcold_rewrite::heat::FunctionHeat;
use rayon::prelude::*;
use serde_json::{Map, Value, json};

pub fn count(count: u128) -> u64 {
    count.try_into().unwrap_or(u64::MAX)
}

impl Report<'_> {
    pub fn json(&self) -> Value {
        let side = |estimated: bool, value: fn(&crate::Figure) -> u128| -> Map<String, Value> {
            let figures = self.figures.iter().map(|figure| (figure.key.clone(), count(value(figure)).into()));
            figures.chain([("estimated".into(), estimated.into())]).collect()
        };
        let skipped = self.summary.skipped.iter().map(|skipped| {
            json!({
                "name": demangle(&skipped.function),
                "symbol": skipped.function,
                "address": skipped.address,
                "reason": skipped.reason.to_string(),
                "executed_share": self.share(skipped.executed_instructions),
                "estimated": self.inferred || !skipped.counted,
            })
        });
        let mut report = json!({
            "file": self.file,
            "functions_found": self.summary.functions_found,
            "functions_rewritten": self.summary.functions_rewritten,
            "executed_share": self.summary.executed_share(),
            "before": side(self.inferred, |figure| figure.before),
            "after": side(true, |figure| figure.after),
            "notes": self.notes(),
        });
        // The macro would copy these.
        let (functions, maps) = rayon::join(
            || self.functions.par_iter().map(|function| self.function(function)).collect(),
            || map::maps(self.heat),
        );
        report["functions"] = Value::Array(functions);
        report["skipped"] = skipped.collect();
        report["maps"] = maps;
        report
    }

    fn function(&self, function: &FunctionHeat) -> Value {
        let fragments = function.fragments.iter().map(|fragment| {
            json!({
                "area": fragment.area,
                "address": fragment.range.start,
                "bytes": fragment.range.len(),
                "instructions": count(fragment.instructions),
            })
        });
        json!({
            "name": demangle(&function.symbol),
            "symbol": function.symbol,
            "address": function.address,
            "bytes": function.bytes,
            "entries": function.entries,
            "instructions": count(function.instructions),
            "executed_share": self.share(function.instructions),
            "fragments": fragments.collect::<Value>(),
        })
    }
}
