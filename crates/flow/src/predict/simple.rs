//! Two predictors that look only at the function just entered.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::body::{Body, Site};
use crate::frequency::ENTRY;
use crate::graph::Node;

const HOT_EDGE: u64 = ENTRY * 4 / 5;

impl Body {
    /// The callees of the most frequent blocks that call: all of fewer than 4 such blocks, half of
    /// fewer than 20, else three quarters.
    pub fn by_block_frequency(&self) -> Vec<Node> {
        let blocks = self.calling_blocks();
        let taken = match blocks.len() {
            count @ ..4 => count,
            count @ ..20 => count / 2,
            count => count * 3 / 4,
        };
        distinct_callees(blocks[..taken].iter().copied().flatten())
    }

    /// The callees on the hot paths through the hotter half of the blocks that call, in order of
    /// execution.
    pub fn by_sequence(&self) -> Vec<Node> {
        let blocks = self.calling_blocks();
        let seeds = blocks[..blocks.len().div_ceil(2)].iter().map(|sites| sites[0].block);
        let mut above = vec![false; self.graph.node_count()];
        seeds.for_each(|block| above[block as usize] = true);
        let mut below = above.clone();
        for &block in self.order.iter().rev() {
            above[block as usize] |= self.hot_successor(block).is_some_and(|to| above[to as usize]);
        }
        for &block in &self.order {
            if let Some(to) = self.hot_successor(block) {
                below[to as usize] |= below[block as usize];
            }
        }
        let is_met = |site: &&Site| above[site.block as usize] || below[site.block as usize];
        distinct_callees(self.sites.iter().filter(is_met))
    }

    /// The sites of each block that has a call with a known target, the most frequent block first.
    fn calling_blocks(&self) -> Vec<&[Site]> {
        let mut blocks: Vec<&[Site]> = (self.sites.chunk_by(|a, b| a.block == b.block))
            .filter(|sites| sites.iter().any(|site| site.table_size.is_none()))
            .collect();
        blocks.sort_by_key(|sites| Reverse(self.frequencies.block(sites[0].block)));
        blocks
    }

    fn hot_successor(&self, block: Node) -> Option<Node> {
        let mut edges: Vec<(Node, u64)> = (self.graph.successors(block).iter())
            .zip(self.graph.edges_from(block))
            .map(|(&to, edge)| (to, self.frequencies.probability(edge)))
            .collect();
        // Parallel edges count together.
        edges.sort_unstable();
        (edges.chunk_by(|a, b| a.0 == b.0))
            .find(|parallel| parallel.iter().map(|edge| edge.1).sum::<u64>() > HOT_EDGE)
            .map(|parallel| parallel[0].0)
            .filter(|&to| self.is_forward(block, to))
    }
}

fn distinct_callees<'a>(sites: impl Iterator<Item = &'a Site>) -> Vec<Node> {
    let mut seen = HashSet::new();
    sites.filter(|site| site.table_size.is_none() && seen.insert(site.callee)).map(|site| site.callee).collect()
}
