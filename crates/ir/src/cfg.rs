//! A function's blocks as a graph. It is a snapshot, which changes to the function do not update.

use hotcold_flow::dominators::Dominators;
use hotcold_flow::frequency::{Frequencies, static_weights};
use hotcold_flow::loops::Loops;
use hotcold_flow::{Graph, Node};
use rustc_hash::FxHashMap;

use crate::handles::{Block, Function};

pub struct Cfg {
    pub function: Function,
    pub graph: Graph,
    /// In the order of their nodes, which is that of the function.
    pub blocks: Vec<Block>,
    nodes: FxHashMap<Block, Node>,
}

impl Cfg {
    pub fn new(function: Function) -> Self {
        let blocks: Vec<Block> = function.blocks().collect();
        let nodes: FxHashMap<Block, Node> = blocks.iter().copied().zip(0..).collect();
        let mut edges = Vec::new();
        for (block, from) in blocks.iter().zip(0..) {
            edges.extend(block.successors().map(|to| (from, nodes[&to])));
        }
        Self { function, graph: Graph::new(blocks.len(), &edges), blocks, nodes }
    }

    pub fn block(&self, node: Node) -> Block {
        self.blocks[node as usize]
    }

    pub fn blocks(&self, nodes: &[Node]) -> Vec<Block> {
        nodes.iter().map(|&node| self.block(node)).collect()
    }

    pub fn node(&self, block: Block) -> Node {
        self.nodes[&block]
    }

    /// The weights that the IR gives to the edges that leave `node`.
    pub fn stated_weights(&self, node: Node) -> Option<Vec<u64>> {
        let edges = self.graph.successors(node).len();
        let weights = (edges > 1).then(|| self.block(node).terminator().branch_weights())??;
        (weights.len() == edges && weights.iter().any(|&weight| weight > 0)).then_some(weights)
    }

    pub fn loops(&self) -> Loops {
        Loops::new(&self.graph, &Dominators::new(&self.graph))
    }

    /// By the stated weights, and by guesses where there are none.
    pub fn frequencies(&self, loops: &Loops, is_cold: impl Fn(Node) -> bool) -> Frequencies {
        let mut weights = static_weights(&self.graph, loops, is_cold);
        for node in self.graph.nodes() {
            if let Some(stated) = self.stated_weights(node) {
                weights[self.graph.edges_from(node)].copy_from_slice(&stated);
            }
        }
        Frequencies::new(&self.graph, loops, &weights)
    }
}
