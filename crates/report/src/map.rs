//! The address space in cells, each with its share of execution.

use crate::figures::{CACHE_LINE_BYTES, spread};
use hotcold_rewrite::Address;
use hotcold_rewrite::heat::{Execution, Heat};
use serde_json::{Value, json};
use std::ops::Range;

const MOST_CELLS: u32 = 4096;

/// Before and after have one scale, and the new code comes again at its own.
pub fn maps(heat: &Heat) -> Value {
    let cell_bytes = |length: usize| (length as u32).div_ceil(MOST_CELLS).next_power_of_two().max(CACHE_LINE_BYTES);
    let common = cell_bytes(heat.old_code.len().max(heat.new_code.len()));
    json!({
        "before": map(heat, &heat.before, &heat.old_code, common),
        "after_old": map(heat, &heat.after, &heat.old_code, common),
        "after_new": map(heat, &heat.after, &heat.new_code, common),
        "after_new_closer": map(heat, &heat.after, &heat.new_code, cell_bytes(heat.new_code.len())),
    })
}

fn map(heat: &Heat, execution: &Execution, range: &Range<Address>, cell_bytes: u32) -> Value {
    let (first, mut total) = (range.start / cell_bytes, 0);
    let mut weights = Vec::new();
    for stretch in &execution.stretches {
        for (cell, weight) in spread(stretch, cell_bytes) {
            total += weight;
            weights.extend(range.contains(&stretch.range.start).then(|| (cell - first, stretch.function, weight)));
        }
    }
    weights.sort_unstable();
    let sum = |run: &[(u32, Option<u32>, u128)]| run.iter().map(|entry| entry.2).sum::<u128>();
    let executed = weights.chunk_by(|left, right| left.0 == right.0).map(|cell| {
        let hottest = cell.chunk_by(|left, right| left.1 == right.1).max_by_key(|run| sum(run));
        let function = hottest.and_then(|run| run[0].1).map(|index| heat.functions[index as usize].address);
        json!([cell[0].0, sum(cell) as f64 / total as f64, function])
    });
    json!({
        "address": first * cell_bytes,
        "cell_bytes": cell_bytes,
        "cells": range.end.div_ceil(cell_bytes) - first,
        "executed": executed.collect::<Vec<_>>(),
    })
}
