//! A region's entries and exits, and which of them lead where.

use fixedbitset::FixedBitSet;
use hotcold_flow::dominators::reverse_postorder;
use hotcold_flow::{Graph, Node};
use hotcold_ir::{Block, Instruction, Value};
use rustc_hash::FxHashMap;

pub struct Shape {
    pub blocks: Vec<Block>,
    /// The blocks with a predecessor outside.
    pub entries: Vec<Block>,
    /// Node 0 leads to the entries; the blocks are numbered from 1.
    pub graph: Graph,
    nodes: FxHashMap<Block, Node>,
}

impl Shape {
    pub fn new(blocks: Vec<Block>) -> Self {
        let nodes: FxHashMap<Block, Node> = blocks.iter().copied().zip(1..).collect();
        let (mut entries, mut edges) = (Vec::new(), Vec::new());
        for (&block, node) in blocks.iter().zip(1..) {
            if block.predecessors().any(|source| !nodes.contains_key(&source)) {
                entries.push(block);
                edges.push((0, node));
            }
            edges.extend(block.successors().filter_map(|next| Some((node, *nodes.get(&next)?))));
        }
        Self { graph: Graph::new(blocks.len() + 1, &edges), blocks, entries, nodes }
    }

    pub fn contains(&self, block: Block) -> bool {
        self.nodes.contains_key(&block)
    }

    pub fn node(&self, block: Block) -> Node {
        self.nodes[&block]
    }

    pub fn instructions(&self) -> impl Iterator<Item = Instruction> {
        self.blocks.iter().flat_map(|block| block.instructions())
    }

    /// Whether the value is an argument of the function, or is computed outside the region.
    pub fn imports(&self, value: Value) -> bool {
        match value.as_instruction() {
            Some(source) => !self.contains(source.block()),
            None => value.is_argument(),
        }
    }

    /// Whether something outside uses the result.
    pub fn exports(&self, instruction: Instruction) -> bool {
        instruction.using_instructions().any(|user| !self.contains(user.block()))
    }

    /// The edges that leave the region.
    pub fn exits(&self) -> impl Iterator<Item = (Block, Block)> {
        let edges = self.blocks.iter().flat_map(|&from| from.successors().map(move |to| (from, to)));
        edges.filter(|&(_, to)| !self.contains(to))
    }

    /// The one block outside that leads to `entry`, once the region has been isolated.
    pub(super) fn stub_before(&self, entry: Block) -> Block {
        let stub = entry.predecessors().find(|&source| !self.contains(source));
        stub.expect("an entry has a predecessor outside")
    }

    /// For each node, the entries from which it can be reached inside the region.
    pub fn entries_reaching(&self) -> Vec<FixedBitSet> {
        let mut sets = vec![FixedBitSet::with_capacity(self.entries.len()); self.graph.node_count()];
        for (number, &entry) in self.entries.iter().enumerate() {
            sets[self.node(entry) as usize].insert(number);
        }
        let mut waiting: std::collections::VecDeque<Node> = reverse_postorder(&self.graph).into();
        let mut is_waiting = vec![true; self.graph.node_count()];
        while let Some(node) = waiting.pop_front() {
            is_waiting[node as usize] = false;
            let own = sets[node as usize].clone();
            for &next in self.graph.successors(node) {
                if !own.is_subset(&sets[next as usize]) {
                    sets[next as usize].union_with(&own);
                    if !std::mem::replace(&mut is_waiting[next as usize], true) {
                        waiting.push_back(next);
                    }
                }
            }
        }
        sets
    }

    /// Whether every entry reaches each of the blocks by which the region is left.
    pub fn adds_no_paths(&self, leaving: &[Block]) -> bool {
        let sets = self.entries_reaching();
        leaving.iter().all(|&block| sets[self.node(block) as usize].is_full())
    }
}
