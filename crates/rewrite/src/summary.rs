//! Adds the copies to the summary of either driver.

use crate::emit::{Area, Assembled, Source};
use hotcold_binary::Binary;
use hotcold_counts::Summary;

/// It comes after all functions that were skipped have been added.
pub fn add_copies(summary: &mut Summary, binary: &Binary, copies: &[Assembled]) {
    let mut entries = Vec::with_capacity(copies.len());
    for copy in copies {
        entries.extend(if let Source::Function(entry) = copy.source { Some(entry) } else { None });
        summary.fragments += copy.fragments;
        for chunk in copy.chunks.iter().take(copy.fragments) {
            let bytes = if chunk.area == Area::Cold { &mut summary.cold_bytes } else { &mut summary.hot_bytes };
            *bytes += chunk.contents.bytes.len() as u64;
        }
    }
    summary.count_copies(binary, entries.into_iter());
}
