//! Branch probabilities and block frequencies, in integers.
//!
//! ```
//! use hotcold_flow::frequency::{ENTRY, Frequencies, static_weights};
//! use hotcold_flow::{Graph, dominators::Dominators, loops::Loops};
//!
//! let graph = Graph::new(3, &[(0, 1), (1, 1), (1, 2)]);
//! let loops = Loops::new(&graph, &Dominators::new(&graph));
//! let weights = static_weights(&graph, &loops, |_| false);
//! let frequencies = Frequencies::new(&graph, &loops, &weights);
//! assert_eq!(frequencies.block(1), 8 * ENTRY);
//! assert_eq!(frequencies.block(2), ENTRY);
//! ```

use crate::dominators::reverse_postorder;
use crate::graph::{Graph, Node};
use crate::loops::Loops;

/// The frequency of a block that runs once for each call, and the probability of a certainty.
pub const ENTRY: u64 = 1 << 24;

/// The rounds that a loop is taken to run when nothing is known about it.
const USUAL_ROUNDS: u64 = 8;
/// The rounds of a loop that never or hardly ever ends.
const MOST_ROUNDS: u64 = 4096;
/// Loops nested deeper than this count as running once, which keeps the work linear.
const DEEPEST_LOOP: u32 = 16;
const USUAL_WEIGHT: u64 = 2048;

/// Guesses a weight for each edge: loops go on, and cold blocks are avoided.
pub fn static_weights(graph: &Graph, loops: &Loops, is_cold: impl Fn(Node) -> bool) -> Vec<u64> {
    let weight = |from, to| {
        if is_cold(to) {
            1
        } else if loops.is_exit_edge(from, to) {
            USUAL_WEIGHT
        } else {
            USUAL_WEIGHT * (USUAL_ROUNDS - 1)
        }
    };
    graph
        .nodes()
        .flat_map(|from| graph.successors(from).iter().map(move |&to| (from, to)))
        .map(|(from, to)| weight(from, to))
        .collect()
}

/// How often each block runs for one call, in units of 1 / [`ENTRY`].
///
/// What flows backwards in a cycle with several entries is dropped, so such code is underrated.
#[derive(Clone, Debug)]
pub struct Frequencies {
    blocks: Vec<u64>,
    probabilities: Vec<u64>,
}

impl Frequencies {
    /// `weights` has one entry for each edge. Only the ratios among a block's edges matter; if all
    /// are zero, they are equally likely.
    pub fn new(graph: &Graph, loops: &Loops, weights: &[u64]) -> Self {
        let order = reverse_postorder(graph);
        let mut rank = vec![u32::MAX; graph.node_count()];
        for (position, &node) in order.iter().enumerate() {
            rank[node as usize] = position as u32;
        }
        let mut flow = Flow {
            graph,
            rank: &rank,
            rounds: vec![ENTRY; graph.node_count()],
            result: Self { blocks: vec![0; graph.node_count()], probabilities: probabilities(graph, weights) },
        };
        for &header in order.iter().rev() {
            if loops.is_header(header) && loops.depth(header) <= DEEPEST_LOOP {
                let mut body = loops.body(header).to_vec();
                body.sort_unstable_by_key(|&node| rank[node as usize]);
                let leaving = ENTRY.saturating_sub(flow.spread(&body));
                flow.rounds[header as usize] = ENTRY * ENTRY / leaving.max(ENTRY / MOST_ROUNDS);
            }
        }
        flow.spread(&order);
        flow.result
    }

    /// Zero for an unreachable block.
    pub fn block(&self, node: Node) -> u64 {
        self.blocks[node as usize]
    }

    /// The chance that a block leaves by this edge, out of [`ENTRY`].
    pub fn probability(&self, edge: usize) -> u64 {
        self.probabilities[edge]
    }

    /// The frequency of an edge among [`Graph::edges_from`] of `from`.
    pub fn edge(&self, from: Node, edge: usize) -> u64 {
        scale(self.block(from), self.probability(edge))
    }
}

/// `value * factor / ENTRY`, saturating.
pub fn scale(value: u64, factor: u64) -> u64 {
    u64::try_from(u128::from(value) * u128::from(factor) / u128::from(ENTRY)).unwrap_or(u64::MAX)
}

fn probabilities(graph: &Graph, weights: &[u64]) -> Vec<u64> {
    let mut probabilities = Vec::with_capacity(weights.len());
    for node in graph.nodes() {
        let weights = &weights[graph.edges_from(node)];
        let total: u128 = weights.iter().copied().map(u128::from).sum();
        probabilities.extend(weights.iter().map(|&weight| {
            (u128::from(weight) * u128::from(ENTRY))
                .checked_div(total)
                .map_or(ENTRY / weights.len() as u64, |share| share as u64)
        }));
    }
    probabilities
}

struct Flow<'a> {
    graph: &'a Graph,
    rank: &'a [u32],
    /// For a header, how often it runs each time that its loop is entered.
    rounds: Vec<u64>,
    result: Frequencies,
}

impl Flow<'_> {
    /// Sends one call's worth through `nodes`, which are in reverse postorder, and returns how much
    /// comes back to the first.
    fn spread(&mut self, nodes: &[Node]) -> u64 {
        for (position, &node) in nodes.iter().enumerate() {
            self.result.blocks[node as usize] = if position == 0 { ENTRY } else { 0 };
        }
        let mut returning = 0u64;
        for &node in nodes {
            let index = node as usize;
            self.result.blocks[index] = scale(self.result.blocks[index], self.rounds[index]);
            for (edge, &to) in self.graph.edges_from(node).zip(self.graph.successors(node)) {
                let share = self.result.edge(node, edge);
                if to == nodes[0] {
                    returning = returning.saturating_add(share);
                } else if self.rank[to as usize] > self.rank[index] {
                    let sum = &mut self.result.blocks[to as usize];
                    *sum = sum.saturating_add(share);
                }
            }
        }
        returning
    }
}
