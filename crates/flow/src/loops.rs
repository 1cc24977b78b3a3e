//! Natural loops and how they nest.

use crate::dominators::Dominators;
use crate::graph::{Graph, Node};

/// The loop forest. A loop is named by its header. A cycle with several entries is not a loop.
#[derive(Clone, Debug)]
pub struct Loops {
    innermost: Vec<Option<Node>>,
    /// For a header, the loop around its own.
    outer: Vec<Option<Node>>,
    depth: Vec<u32>,
    /// All nodes in loops, arranged so that a loop's body is a slice.
    members: Vec<Node>,
    position: Vec<u32>,
    /// For a header, the length of that slice; else zero.
    size: Vec<u32>,
}

impl Loops {
    pub fn new(graph: &Graph, dominators: &Dominators) -> Self {
        let nodes = graph.node_count();
        let mut loops = Self {
            innermost: vec![None; nodes],
            outer: vec![None; nodes],
            depth: vec![0; nodes],
            members: Vec::new(),
            position: vec![u32::MAX; nodes],
            size: vec![0; nodes],
        };
        // Inner loops come first and collapse into their headers, so each edge is walked once.
        let mut collapsed: Vec<Node> = graph.nodes().collect();
        let mut stack = Vec::new();
        for &header in dominators.preorder().iter().rev() {
            let latches = graph.predecessors(header).iter();
            stack.extend(latches.filter(|&&latch| dominators.dominates(header, latch)));
            if !stack.is_empty() {
                loops.innermost[header as usize] = Some(header);
                loops.size[header as usize] = 1;
            }
            while let Some(node) = stack.pop() {
                let node = representative(&mut collapsed, node);
                if node == header || !dominators.is_reachable(node) {
                    continue;
                }
                collapsed[node as usize] = header;
                loops.size[header as usize] += loops.size[node as usize].max(1);
                if loops.is_header(node) {
                    loops.outer[node as usize] = Some(header);
                } else {
                    loops.innermost[node as usize] = Some(header);
                }
                stack.extend(graph.predecessors(node));
            }
        }
        loops.arrange(dominators);
        loops
    }

    fn arrange(&mut self, dominators: &Dominators) {
        let mut next_free = vec![0; self.size.len()];
        for &node in dominators.preorder() {
            let (index, is_header) = (node as usize, self.is_header(node));
            let size = self.size[index].max(1);
            let around = if is_header { self.outer[index] } else { self.innermost[index] };
            let position = match around {
                Some(header) => {
                    self.depth[index] = self.depth[header as usize];
                    next_free[header as usize] += size;
                    next_free[header as usize] - size
                }
                None if is_header => {
                    let start = self.members.len();
                    self.members.resize(start + size as usize, 0);
                    start as u32
                }
                None => continue,
            };
            self.depth[index] += u32::from(is_header);
            self.members[position as usize] = node;
            self.position[index] = position;
            next_free[index] = position + 1;
        }
    }

    pub fn is_header(&self, node: Node) -> bool {
        self.size[node as usize] > 0
    }

    /// The header of the innermost loop that holds `node`.
    pub fn innermost(&self, node: Node) -> Option<Node> {
        self.innermost[node as usize]
    }

    /// The header of the loop around the loop of `header`.
    pub fn outer(&self, header: Node) -> Option<Node> {
        self.outer[header as usize]
    }

    /// How many loops hold `node`.
    pub fn depth(&self, node: Node) -> u32 {
        self.depth[node as usize]
    }

    /// The nodes of a loop and of those inside it, the header first. Empty for any other node.
    pub fn body(&self, header: Node) -> &[Node] {
        if !self.is_header(header) {
            return &[];
        }
        let start = self.position[header as usize] as usize;
        &self.members[start..start + self.size[header as usize] as usize]
    }

    pub fn contains(&self, header: Node, node: Node) -> bool {
        self.position[node as usize].wrapping_sub(self.position[header as usize]) < self.size[header as usize]
    }

    /// Whether the edge starts another round of a loop.
    pub fn is_back_edge(&self, from: Node, to: Node) -> bool {
        self.contains(to, from)
    }

    /// Whether the edge leaves the innermost loop of `from`.
    pub fn is_exit_edge(&self, from: Node, to: Node) -> bool {
        self.innermost(from).is_some_and(|header| !self.contains(header, to))
    }
}

fn representative(collapsed: &mut [Node], mut node: Node) -> Node {
    while collapsed[node as usize] != node {
        collapsed[node as usize] = collapsed[collapsed[node as usize] as usize];
        node = collapsed[node as usize];
    }
    node
}
