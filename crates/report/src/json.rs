//! The whole report as one object. `docs/report.md` explains the keys.

use crate::coverage;
use crate::figures::Figure;
use crate::heat::FunctionHeat;
use crate::report::Report;
use hotcold_binary::demangle;
use hotcold_counts::Skipped;
use hotcold_ids::AddressRange;
use rayon::prelude::*;
use serde_json::{Map, Value, json};

pub fn count(count: u128) -> u64 {
    count.try_into().unwrap_or(u64::MAX)
}

/// The keys that every function has.
pub fn identity(function: &FunctionHeat) -> Value {
    json!({
        "name": demangle(&function.symbol),
        "symbol": function.symbol,
        "address": function.address.get(),
        "bytes": function.parts.iter().map(|part| part.size()).sum::<usize>(),
        "parts": parts(function),
    })
}

pub fn parts(function: &FunctionHeat) -> Value {
    function.parts.iter().map(|part| json!([part.start.get(), part.size()])).collect()
}

fn inlined_into(function: &FunctionHeat) -> Value {
    let mut callers: Vec<_> = function.inlined_into.iter().collect();
    callers.sort_by_key(|&(_, &calls)| std::cmp::Reverse(calls));
    callers.into_iter().map(|(address, calls)| json!({ "address": address.get(), "calls": calls })).collect()
}

impl Report<'_> {
    pub fn json(&self) -> Value {
        self.json_with(identity)
    }

    /// `describe` gives the entry of a function that never ran.
    pub(crate) fn json_with(&self, describe: fn(&FunctionHeat) -> Value) -> Value {
        let side = |estimated: bool, value: fn(&Figure) -> u128| -> Map<String, Value> {
            let figures = self.figures.iter().map(|figure| (figure.key.clone(), count(value(figure)).into()));
            figures.chain([("estimated".into(), estimated.into())]).collect()
        };
        let mut report = json!({
            "file": self.file,
            "functions_found": self.summary.functions_found,
            "functions_rewritten": self.summary.functions_rewritten,
            "before": side(self.inferred, |figure| figure.before),
            "after": side(true, |figure| figure.after),
            "unknown_code": self.heat.unknown_code.iter().map(|gap| json!([gap.start.get(), gap.size()])).collect::<Value>(),
            "notes": self.notes(),
        });
        coverage::add_keys(self.summary, &mut report);
        // The macro would copy these.
        let (functions, maps) =
            rayon::join(|| self.functions.par_iter().map(|function| self.function(function)).collect(), || self.maps());
        report["functions"] = Value::Array(functions);
        report["skipped"] = self.summary.skipped.iter().filter_map(|skipped| self.skipped(skipped)).collect();
        report["never_ran"] = Value::Array(self.never_ran.par_iter().map(|function| describe(function)).collect());
        report["maps"] = maps;
        report
    }

    fn skipped(&self, skipped: &Skipped) -> Option<Value> {
        let function = self.function_at(skipped.address)?;
        let mut entry = identity(function);
        entry["reason"] = skipped.reason.to_string().into();
        entry["executed_share"] = self.summary.share_of(skipped).into();
        entry["estimated"] = (self.inferred || !skipped.counted).into();
        entry["unknown"] = self.is_unknown(skipped).into();
        entry["inlined_into"] = inlined_into(function);
        Some(entry)
    }

    fn function(&self, function: &FunctionHeat) -> Value {
        let fragments = function.fragments.iter().map(|fragment| {
            json!({
                "area": fragment.area,
                "address": fragment.range.start.get(),
                "bytes": fragment.range.size(),
                "instructions": count(fragment.instructions),
            })
        });
        let mut entry = identity(function);
        entry["entries"] = function.entries.into();
        entry["instructions"] = count(function.instructions).into();
        entry["executed_share"] = self.share(function.instructions).into();
        entry["fragments"] = fragments.collect();
        entry["inlined_into"] = inlined_into(function);
        entry
    }
}
