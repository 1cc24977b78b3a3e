//! What the predictors know of one function: its blocks, their odds and its calls.

use crate::dominators::{Dominators, reverse_postorder};
use crate::frequency::Frequencies;
use crate::graph::{Graph, Node};
use crate::loops::Loops;

/// A place where a function calls another, or takes its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site {
    pub block: Node,
    pub callee: Node,
    /// `None` for a call with a known target. Otherwise the block takes the callee's address, or
    /// that of a table which holds this many functions.
    pub table_size: Option<u32>,
}

impl Site {
    pub fn direct(block: Node, callee: Node) -> Self {
        Self { block, callee, table_size: None }
    }
}

/// What the predictors know of one function.
#[derive(Clone, Debug)]
pub struct Body {
    pub(super) graph: Graph,
    pub(super) dominators: Dominators,
    pub(super) loops: Loops,
    pub(super) frequencies: Frequencies,
    /// The reachable blocks in order of execution.
    pub(super) order: Vec<Node>,
    /// Each block's place in `order`.
    pub(super) position: Vec<u32>,
    /// The sites in reachable blocks, in order of execution.
    pub(super) sites: Vec<Site>,
    pub(super) cost: u32,
}

impl Body {
    /// `weigh` gives a weight for each edge. Sites in one block come in their order. `cost` is the
    /// effort of compiling the function, in instructions.
    pub fn new(graph: Graph, weigh: impl FnOnce(&Graph, &Loops) -> Vec<u64>, mut sites: Vec<Site>, cost: u32) -> Self {
        let dominators = Dominators::new(&graph);
        let loops = Loops::new(&graph, &dominators);
        let frequencies = Frequencies::new(&graph, &loops, &weigh(&graph, &loops));
        let order = execution_order(&graph, &loops);
        let mut position = vec![u32::MAX; graph.node_count()];
        for (place, &block) in (0..).zip(&order) {
            position[block as usize] = place;
        }
        sites.retain(|site| position[site.block as usize] != u32::MAX);
        sites.sort_by_key(|site| position[site.block as usize]);
        Self { graph, dominators, loops, frequencies, order, position, sites, cost }
    }

    /// Whether the edge leads on, and not back into a cycle.
    pub(super) fn is_forward(&self, from: Node, to: Node) -> bool {
        self.position[from as usize] < self.position[to as usize]
    }
}

/// A reverse postorder in which a loop's body comes before what follows the loop.
fn execution_order(graph: &Graph, loops: &Loops) -> Vec<Node> {
    let mut edges: Vec<(Node, Node)> =
        (graph.nodes()).flat_map(|from| graph.successors(from).iter().rev().map(move |&to| (from, to))).collect();
    // What the search visits first ends up last.
    edges.sort_by_key(|&(from, to)| !loops.is_exit_edge(from, to));
    reverse_postorder(&Graph::new(graph.node_count(), &edges))
}
