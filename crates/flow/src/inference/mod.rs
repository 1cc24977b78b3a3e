//! Consistent counts from sparse, noisy samples: as much enters each block as leaves it.
//!
//! ```
//! use hotcold_flow::Graph;
//! use hotcold_flow::inference::{Evidence, Prior, infer};
//!
//! // A diamond, of whose sides only one could be watched.
//! let graph = Graph::new(4, &[(0, 1), (0, 2), (1, 3), (2, 3)]);
//! let counted = |seen| Evidence { seen, exposure: 1.0 };
//! let blocks = [counted(110.0), counted(70.0), Evidence::NONE, counted(90.0)];
//! let prior = Prior { weights: &[1; 4], detour_cost: 0.0, sightings: 0.0, votes: &[0.0; 4] };
//! assert_eq!(infer(&graph, &blocks, &[Evidence::NONE; 4], &prior).edges, [70, 30, 70, 30]);
//! ```

mod circulation;
mod evidence;

pub use evidence::Evidence;

use crate::graph::{Graph, Node};
use circulation::{Arc, Solver};

/// Each round lets the prior reach one branch further from what was seen.
const PRIOR_ROUNDS: usize = 2;

/// What to believe where samples are few.
pub struct Prior<'a> {
    /// Above zero for each edge, as from [`crate::frequency::static_weights`].
    pub weights: &'a [u64],
    /// The exposure that is added to an unseen edge a quarter as likely as its block's likeliest.
    pub detour_cost: f64,
    /// How many sightings the weights of each branch count as. Above zero, a side that was never
    /// seen gets its share of the weights, less what would have shown.
    pub sightings: f64,
    /// For each edge, how often its block was watched leaving by it. These add to the weights' share
    /// of `sightings`, and say nothing of how often the block runs.
    pub votes: &'a [f64],
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inferred {
    pub blocks: Vec<u64>,
    pub edges: Vec<u64>,
}

/// The likeliest counts. Whatever was seen gets at least one.
///
/// Control enters at node 0, and where something was seen that this does not reach. It leaves at
/// nodes without successors, and from endless loops. In a huge graph the balance may be only approximate.
pub fn infer(graph: &Graph, blocks: &[Evidence], edges: &[Evidence], prior: &Prior) -> Inferred {
    // A block is an arc from its top to its bottom.
    let (top, bottom) = (|node: Node| 2 * node, |node: Node| 2 * node + 1);
    let arc = |from, to, evidence: Evidence| Arc { from, to, evidence, least: u64::from(evidence.seen > 0.0) };
    let mut arcs: Vec<Arc> = graph.nodes().map(|node| arc(top(node), bottom(node), blocks[node as usize])).collect();
    let first_edge = arcs.len();
    for from in graph.nodes() {
        let likeliest = prior.weights[graph.edges_from(from)].iter().copied().max().unwrap_or(1) as f64;
        for (edge, &to) in graph.edges_from(from).zip(graph.successors(from)) {
            let detour = prior.detour_cost * ((likeliest / prior.weights[edge] as f64).sqrt() - 1.0);
            let Evidence { seen, exposure } = edges[edge];
            let exposure = if seen > 0.0 { exposure } else { exposure + detour };
            arcs.push(arc(bottom(from), top(to), Evidence { seen, exposure }));
        }
    }
    let ends = graph.nodes().filter(|&node| graph.successors(node).is_empty());
    let exits = roots(graph, ends.chain(graph.nodes().rev()), Graph::predecessors);
    arcs.extend(exits.into_iter().map(|node| arc(bottom(node), top(0), Evidence::NONE)));
    let is_seen =
        |node: Node| blocks[node as usize].seen > 0.0 || graph.edges_from(node).any(|edge| edges[edge].seen > 0.0);
    let entries = roots(graph, graph.nodes().filter(|&node| node == 0 || is_seen(node)), Graph::successors);
    arcs.extend(entries.into_iter().skip(1).map(|node| arc(top(0), top(node), Evidence::NONE)));

    let mut solver = Solver::new(2 * graph.node_count(), &arcs);
    let mut flows = solver.solve(&arcs);
    for _ in 0..if prior.sightings > 0.0 { PRIOR_ROUNDS } else { 0 } {
        let mut believed = arcs.clone();
        for node in graph.nodes().filter(|&node| flows[node as usize] > 0 && graph.successors(node).len() > 1) {
            let total: f64 = prior.weights[graph.edges_from(node)].iter().map(|&weight| weight as f64).sum();
            let sightings = prior.sightings + prior.votes[graph.edges_from(node)].iter().sum::<f64>();
            for edge in graph.edges_from(node) {
                believed[first_edge + edge].evidence = Evidence {
                    seen: edges[edge].seen + prior.votes[edge] + prior.sightings * prior.weights[edge] as f64 / total,
                    exposure: edges[edge].exposure + sightings / flows[node as usize] as f64,
                };
            }
        }
        flows = solver.solve(&believed);
    }
    Inferred { edges: flows[first_edge..][..graph.edge_count()].to_vec(), blocks: flows[..first_edge].to_vec() }
}

/// Those of the `candidates` to which `neighbours` does not lead from an earlier one.
fn roots<'g>(
    graph: &'g Graph,
    candidates: impl Iterator<Item = Node>,
    neighbours: impl Fn(&'g Graph, Node) -> &'g [Node],
) -> Vec<Node> {
    let (mut roots, mut stack) = (Vec::new(), Vec::new());
    let mut reached = vec![false; graph.node_count()];
    for root in candidates {
        roots.extend((!reached[root as usize]).then_some(root));
        stack.push(root);
        while let Some(node) = stack.pop() {
            if !std::mem::replace(&mut reached[node as usize], true) {
                stack.extend(neighbours(graph, node));
            }
        }
    }
    roots
}
