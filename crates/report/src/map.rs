//! The address space in cells, each with its share of execution.

use crate::Report;
use crate::figures::{CACHE_LINE_BYTES, spread};
use hotcold_rewrite::Address;
use hotcold_rewrite::heat::{Execution, Stretch};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::ops::Range;

const MOST_CELLS: u32 = 4096;

/// Code without counts, and the skipped function that it belongs to, if any.
type Uncounted<'u> = (&'u Range<Address>, Option<Address>);

impl Report<'_> {
    /// Before and after have one scale, and the new code comes again at its own.
    pub(crate) fn maps(&self) -> Value {
        let heat = self.heat;
        let cell_bytes = |length: usize| (length as u32).div_ceil(MOST_CELLS).next_power_of_two().max(CACHE_LINE_BYTES);
        let common = cell_bytes(heat.old_code.len().max(heat.new_code.len()));
        let skipped = self.summary.skipped.iter().filter(|skipped| !skipped.counted);
        let skipped = skipped.filter_map(|skipped| self.function_at(skipped.address));
        let parts = skipped.flat_map(|function| function.parts.iter().map(|part| (part, Some(function.address))));
        let uncounted: Vec<Uncounted> = parts.chain(heat.unknown_code.iter().map(|gap| (gap, None))).collect();
        json!({
            "before": map(&heat.before, &uncounted, &heat.old_code, common),
            "after_old": map(&heat.after, &uncounted, &heat.old_code, common),
            "after_new": map(&heat.after, &[], &heat.new_code, common),
            "after_new_closer": map(&heat.after, &[], &heat.new_code, cell_bytes(heat.new_code.len())),
        })
    }
}

fn map(execution: &Execution, uncounted: &[Uncounted], range: &Range<Address>, cell_bytes: u32) -> Value {
    let (first, mut total) = (range.start / cell_bytes, 0);
    let mut weights = Vec::new();
    for stretch in &execution.stretches {
        for (cell, weight) in spread(stretch, cell_bytes) {
            total += weight;
            weights.extend(range.contains(&stretch.range.start).then(|| (cell - first, stretch.function, weight)));
        }
    }
    weights.sort_unstable();
    let sum = |run: &[(u32, Option<Address>, u128)]| run.iter().map(|entry| entry.2).sum::<u128>();
    let cells = weights.chunk_by(|left, right| left.0 == right.0).map(|cell| {
        let hottest = cell.chunk_by(|left, right| left.1 == right.1).max_by_key(|run| sum(run)).unwrap_or(cell);
        (json!([cell[0].0, sum(cell) as f64 / total as f64, hottest[0].1]), sum(hottest) as f64 / sum(cell) as f64)
    });
    let (executed, hottest_shares): (Vec<Value>, Vec<f64>) = cells.unzip();
    // For each cell its uncounted bytes, and the longest stretch of them.
    let mut blind = BTreeMap::<u32, (u128, (u128, Option<Address>))>::new();
    for &(part, function) in uncounted {
        for (cell, bytes) in spread(&Stretch { range: part.clone(), count: 1, function }, cell_bytes) {
            let (all, longest) = blind.entry(cell - first).or_default();
            (*all, *longest) = (*all + bytes, (bytes, function).max(*longest));
        }
    }
    let blind = blind.into_iter().map(|(cell, (bytes, (_, function)))| json!([cell, bytes as u64, function]));
    json!({
        "address": first * cell_bytes,
        "cell_bytes": cell_bytes,
        "cells": range.end.div_ceil(cell_bytes) - first,
        "executed": executed,
        "hottest_shares": hottest_shares,
        "uncounted": blind.collect::<Value>(),
    })
}
