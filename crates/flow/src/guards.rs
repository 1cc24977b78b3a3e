//! Guards: the few tests at a function's entry that may return before the real work begins.

use crate::dominators::Dominators;
use crate::graph::{Graph, Node};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub blocks: usize,
    /// In the caller's unit, such as instructions or bytes.
    pub size: u64,
}

/// A way to cut a function in two.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Guard {
    /// The only way into the rest of the function, which is all that this block dominates.
    pub body: Node,
    /// The other reachable blocks: the tests, the early returns, and any ending that the body shares
    /// with them. They form no cycle, with each other or with the body.
    pub blocks: Vec<Node>,
    pub size: u64,
}

/// Every guard within the limits. Each has a path that returns without entering the body.
///
/// `size` is `None` for a block that must not be part of a guard.
pub fn find_guards(
    graph: &Graph,
    dominators: &Dominators,
    limits: Limits,
    size: impl Fn(Node) -> Option<u64>,
    returns: impl Fn(Node) -> bool,
) -> Vec<Guard> {
    let all = dominators.preorder();
    let mut guards = Vec::new();
    for (position, &body) in all.iter().enumerate().skip(1) {
        let inside = dominators.dominated(body).len();
        if all.len() - inside > limits.blocks {
            continue;
        }
        let blocks = [&all[..position], &all[position + inside..]].concat();
        let total = blocks.iter().map(|&node| size(node)).sum::<Option<u64>>();
        if let Some(size) = total.filter(|&total| total <= limits.size)
            && blocks.iter().any(|&node| returns(node))
            && is_acyclic(graph, dominators, &blocks, body)
        {
            guards.push(Guard { body, blocks, size });
        }
    }
    guards
}

/// Whether `blocks`, with the whole body taken as one more node, can be sorted topologically.
fn is_acyclic(graph: &Graph, dominators: &Dominators, blocks: &[Node], body: Node) -> bool {
    let merged = |node| {
        if dominators.dominates(body, node) { body } else { node }
    };
    let mut left = [blocks, &[body]].concat();
    while let Some(ready) = left.iter().position(|&node| {
        let mut sources = graph.predecessors(node).iter().map(|&before| merged(before));
        sources.all(|source| !left.contains(&source) || (source, node) == (body, body))
    }) {
        left.swap_remove(ready);
    }
    left.is_empty()
}
