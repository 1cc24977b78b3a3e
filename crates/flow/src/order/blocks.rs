//! Block order by the extended travelling-salesman score (Newell and Pupyrev, 2020): a link earns
//! most when it falls through, and a little while its target is near.

use super::chains::{self, Model};
use super::{Item, Link, LinkKind};
use crate::Node;

struct ExtendedTsp;

impl Model for ExtendedTsp {
    const LONGEST_CHAIN: usize = 512;
    const LONGEST_CUT: usize = 96;
    const KEEP_FIRST: bool = true;

    fn score(&self, link: &Link, distance: i64) -> f64 {
        let worth = match (distance, link.kind) {
            (0, LinkKind::Branch) => 1.0,
            (0, LinkKind::Jump) => 1.05,
            (0..1024, _) => 0.1 * (1.0 - distance as f64 / 1024.0),
            (-640..0, _) => 0.1 * (1.0 + distance as f64 / 640.0),
            _ => 0.0,
        };
        worth * link.count as f64
    }
}

/// An order of all blocks that begins with block 0.
pub fn order_blocks(blocks: &[Item], links: &[Link]) -> Vec<Node> {
    chains::order(&ExtendedTsp, blocks, links)
}

/// How good an order of all blocks is; higher is better.
pub fn block_order_score(blocks: &[Item], links: &[Link], order: &[Node]) -> f64 {
    let mut addresses = vec![0; blocks.len()];
    let mut next = 0;
    for &block in order {
        addresses[block as usize] = next;
        next += i64::from(blocks[block as usize].size);
    }
    let distance = |link: &Link| addresses[link.to as usize] - addresses[link.from as usize] - i64::from(link.offset);
    links.iter().map(|link| ExtendedTsp.score(link, distance(link))).sum()
}
