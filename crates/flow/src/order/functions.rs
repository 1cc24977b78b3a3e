//! Cache-directed function order: calls should be short, and pages should be evenly hot.

use super::chains::{self, Model, Totals};
use super::{Item, Link};
use crate::Node;

struct CacheDirected {
    total_weight: f64,
}

impl CacheDirected {
    const PAGE_BYTES: f64 = 2048.0;
    const CACHED_PAGES: i32 = 16;
    const MISS_COST: f64 = 0.25;

    /// How often a chain would miss in a small cache of pages, were accesses independent.
    fn misses(&self, chain: Totals) -> f64 {
        let page_share = (chain.density() * Self::PAGE_BYTES / self.total_weight).min(1.0);
        chain.weight as f64 * (1.0 - page_share).powi(Self::CACHED_PAGES)
    }
}

impl Model for CacheDirected {
    const LONGEST_CHAIN: usize = 128;
    const LONGEST_CUT: usize = 0;
    const KEEP_FIRST: bool = false;

    fn score(&self, link: &Link, distance: i64) -> f64 {
        link.count as f64 / (distance.abs().max(1) as f64).sqrt().sqrt()
    }

    fn bonus(&self, first: Totals, second: Totals) -> f64 {
        Self::MISS_COST * (self.misses(first) + self.misses(second) - self.misses(first.plus(second)))
    }
}

/// An order of all functions, the densest groups first.
pub fn order_functions(functions: &[Item], calls: &[Link]) -> Vec<Node> {
    let total_weight = functions.iter().map(|function| function.weight as f64).sum::<f64>().max(1.0);
    chains::order(&CacheDirected { total_weight }, functions, calls)
}
