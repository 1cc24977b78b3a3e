//! Spreading coldness from the blocks and edges that are known to be rare.

use crate::graph::{Graph, Node};

/// Which blocks are cold, given some cold blocks and cold edges.
///
/// A block is cold if all of its edges lead to cold blocks, or if every path to it passes something
/// cold. That covers what a cold block dominates and post-dominates, and joins of cold paths as
/// well. Coldness does not climb into a loop: one that only a failure ends may be where the program
/// spends its time.
pub fn spread(graph: &Graph, is_seed: impl Fn(Node) -> bool, is_cold_edge: impl Fn(usize) -> bool) -> Vec<bool> {
    let doomed = doomed(graph, is_seed);
    let mut cold = vec![true; graph.node_count()];
    let mut stack: Vec<Node> = graph.nodes().take(1).collect();
    while let Some(node) = stack.pop() {
        if !doomed[node as usize] && std::mem::replace(&mut cold[node as usize], false) {
            let edges = graph.edges_from(node).zip(graph.successors(node));
            stack.extend(edges.filter(|&(edge, _)| !is_cold_edge(edge)).map(|(_, &to)| to));
        }
    }
    cold
}

/// The blocks from which every path comes to a seed, without going round a loop.
pub fn doomed(graph: &Graph, is_seed: impl Fn(Node) -> bool) -> Vec<bool> {
    let mut doomed: Vec<bool> = graph.nodes().map(is_seed).collect();
    let mut ways_out: Vec<usize> = graph.nodes().map(|node| graph.successors(node).len()).collect();
    let mut stack: Vec<Node> = graph.nodes().filter(|&node| doomed[node as usize]).collect();
    while let Some(node) = stack.pop() {
        for &before in graph.predecessors(node) {
            ways_out[before as usize] -= 1;
            if ways_out[before as usize] == 0 && !std::mem::replace(&mut doomed[before as usize], true) {
                stack.push(before);
            }
        }
    }
    doomed
}
