//! A directed graph in flat arrays.

use std::ops::Range;

/// A block or a function, numbered from zero.
pub type Node = u32;

/// An immutable directed graph. In a control-flow graph, node 0 is the entry.
///
/// Edges are numbered by source, and then in the order given, so that weights can live in side
/// tables. Parallel edges are kept.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Graph {
    forward: Adjacency,
    backward: Adjacency,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Adjacency {
    starts: Vec<u32>,
    neighbours: Vec<Node>,
}

impl Adjacency {
    pub(crate) fn new(nodes: usize, edges: impl Iterator<Item = (Node, Node)> + Clone) -> Self {
        let mut starts = vec![0; nodes + 1];
        for (from, _) in edges.clone() {
            starts[from as usize + 1] += 1;
        }
        for node in 0..nodes {
            starts[node + 1] += starts[node];
        }
        let mut next = starts.clone();
        let mut neighbours = vec![0; starts[nodes] as usize];
        for (from, to) in edges {
            neighbours[next[from as usize] as usize] = to;
            next[from as usize] += 1;
        }
        Self { starts, neighbours }
    }

    pub(crate) fn of(&self, node: Node) -> &[Node] {
        &self.neighbours[self.range(node)]
    }

    fn range(&self, node: Node) -> Range<usize> {
        self.starts[node as usize] as usize..self.starts[node as usize + 1] as usize
    }
}

impl Graph {
    /// A graph of `nodes` nodes. Both ends of every edge must be below that number.
    pub fn new(nodes: usize, edges: &[(Node, Node)]) -> Self {
        Self {
            forward: Adjacency::new(nodes, edges.iter().copied()),
            backward: Adjacency::new(nodes, edges.iter().map(|&(from, to)| (to, from))),
        }
    }

    pub fn node_count(&self) -> usize {
        self.forward.starts.len().saturating_sub(1)
    }

    pub fn edge_count(&self) -> usize {
        self.forward.neighbours.len()
    }

    pub fn nodes(&self) -> Range<Node> {
        0..self.node_count() as Node
    }

    pub fn successors(&self, node: Node) -> &[Node] {
        self.forward.of(node)
    }

    pub fn predecessors(&self, node: Node) -> &[Node] {
        self.backward.of(node)
    }

    /// The numbers of the edges that leave `node`, in the order of [`Graph::successors`].
    pub fn edges_from(&self, node: Node) -> Range<usize> {
        self.forward.range(node)
    }
}
