//! The address space in cells, each with its share of execution.

use crate::figures::{CACHE_LINE_BYTES, spread};
use crate::heat::{Execution, Stretch};
use crate::report::Report;
use hotcold_ids::{Address, AddressRange, InputAddr, Space};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::ops::Range;

const MOST_CELLS: u32 = 4096;

/// Code without counts, and the skipped function that it belongs to, if any.
type Uncounted<'u> = (&'u Range<InputAddr>, Option<InputAddr>);

impl Report<'_> {
    /// Before and after have one scale, and the new code comes again at its own.
    pub(crate) fn maps(&self) -> Value {
        let heat = self.heat;
        let cell_bytes = |length: usize| (length as u32).div_ceil(MOST_CELLS).next_power_of_two().max(CACHE_LINE_BYTES);
        let common = cell_bytes(heat.old_code.size().max(heat.new_code.size()));
        let skipped = self.summary.skipped.iter().filter(|skipped| !skipped.counted);
        let skipped = skipped.filter_map(|skipped| self.function_at(skipped.address));
        let parts = skipped.flat_map(|function| function.parts.iter().map(|part| (part, Some(function.address))));
        let uncounted: Vec<Uncounted> = parts.chain(heat.unknown_code.iter().map(|gap| (gap, None))).collect();
        let kept_code = heat.old_code.start.kept()..heat.old_code.end.kept();
        json!({
            "before": map(&heat.before, &uncounted, &heat.old_code, common),
            "after_old": map(&heat.after, &uncounted, &kept_code, common),
            "after_new": map(&heat.after, &[], &heat.new_code, common),
            "after_new_closer": map(&heat.after, &[], &heat.new_code, cell_bytes(heat.new_code.size())),
        })
    }
}

fn map<S: Space>(
    execution: &Execution<S>,
    uncounted: &[Uncounted],
    range: &Range<Address<S>>,
    cell_bytes: u32,
) -> Value {
    let (first, mut total) = (range.start.get() / cell_bytes, 0);
    let mut weights = Vec::new();
    for stretch in &execution.stretches {
        for (cell, weight) in spread(stretch, cell_bytes) {
            total += weight;
            weights.extend(range.contains(&stretch.range.start).then(|| (cell - first, stretch.function, weight)));
        }
    }
    weights.sort_unstable();
    let number = |function: Option<InputAddr>| function.map(|entry| entry.get());
    let sum = |run: &[(u32, Option<InputAddr>, u128)]| run.iter().map(|entry| entry.2).sum::<u128>();
    let cells = weights.chunk_by(|left, right| left.0 == right.0).map(|cell| {
        let hottest = cell.chunk_by(|left, right| left.1 == right.1).max_by_key(|run| sum(run)).unwrap_or(cell);
        (
            json!([cell[0].0, sum(cell) as f64 / total as f64, number(hottest[0].1)]),
            sum(hottest) as f64 / sum(cell) as f64,
        )
    });
    let (executed, hottest_shares): (Vec<Value>, Vec<f64>) = cells.unzip();
    // For each cell its uncounted bytes, and the longest stretch of them.
    let mut blind = BTreeMap::<u32, (u128, (u128, Option<InputAddr>))>::new();
    for &(part, function) in uncounted {
        for (cell, bytes) in spread(&Stretch { range: part.clone(), count: 1, function }, cell_bytes) {
            let (all, longest) = blind.entry(cell - first).or_default();
            (*all, *longest) = (*all + bytes, (bytes, function).max(*longest));
        }
    }
    let blind = blind.into_iter().map(|(cell, (bytes, (_, function)))| json!([cell, bytes as u64, number(function)]));
    json!({
        "address": first * cell_bytes,
        "cell_bytes": cell_bytes,
        "cells": range.end.get().div_ceil(cell_bytes) - first,
        "executed": executed,
        "hottest_shares": hottest_shares,
        "uncounted": blind.collect::<Value>(),
    })
}
