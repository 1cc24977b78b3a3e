//! Dominators and post-dominators, by Lengauer and Tarjan's method with path compression.

use crate::graph::{Graph, Node};

const NONE: u32 = u32::MAX;

/// A dominator tree, or with [`Dominators::post`] a post-dominator tree.
///
/// Nodes that the root does not reach are outside the tree: they dominate nothing, and nothing
/// dominates them.
#[derive(Clone, Debug)]
pub struct Dominators {
    parent: Vec<Node>,
    /// The tree in preorder, so that a subtree is a slice.
    preorder: Vec<Node>,
    position: Vec<u32>,
    subtree_size: Vec<u32>,
}

impl Dominators {
    /// Dominance from node 0.
    pub fn new(graph: &Graph) -> Self {
        let roots: Vec<Node> = graph.nodes().take(1).collect();
        Self::from_roots(graph.node_count(), &roots, |node| graph.successors(node), |node| graph.predecessors(node))
    }

    /// Dominance from the nodes without successors, against the edges. Endless loops, which reach
    /// no such node, are outside the tree.
    pub fn post(graph: &Graph) -> Self {
        let exits: Vec<Node> = graph.nodes().filter(|&node| graph.successors(node).is_empty()).collect();
        Self::from_roots(graph.node_count(), &exits, |node| graph.predecessors(node), |node| graph.successors(node))
    }

    fn from_roots<'a>(
        nodes: usize,
        roots: &[Node],
        forward: impl Fn(Node) -> &'a [Node],
        backward: impl Fn(Node) -> &'a [Node],
    ) -> Self {
        let search = Search::new(nodes, roots, forward);
        let immediate = search.immediate_dominators(backward);

        // A dominator is numbered before all that it dominates, so two sweeps lay the tree out.
        let count = search.node.len();
        let mut size = vec![1; count];
        for number in (1..count).rev() {
            size[immediate[number] as usize] += size[number];
        }
        let mut tree = Self {
            parent: vec![NONE; nodes],
            preorder: vec![NONE; count - 1],
            position: vec![NONE; nodes],
            subtree_size: vec![0; nodes],
        };
        let mut next_free = vec![0; count];
        for number in 1..count {
            let (node, above) = (search.node[number], immediate[number] as usize);
            let position = next_free[above];
            next_free[above] += size[number];
            next_free[number] = position + 1;
            tree.parent[node as usize] = search.node[above];
            tree.preorder[position as usize] = node;
            tree.position[node as usize] = position;
            tree.subtree_size[node as usize] = size[number];
        }
        tree
    }

    pub fn is_reachable(&self, node: Node) -> bool {
        self.position[node as usize] != NONE
    }

    /// The nearest dominator other than `node` itself.
    pub fn immediate(&self, node: Node) -> Option<Node> {
        Some(self.parent[node as usize]).filter(|&parent| parent != NONE)
    }

    /// Every reachable node dominates itself. Takes constant time.
    pub fn dominates(&self, above: Node, below: Node) -> bool {
        let distance = self.position[below as usize].wrapping_sub(self.position[above as usize]);
        self.is_reachable(below) && distance < self.subtree_size[above as usize]
    }

    /// All that `node` dominates, itself first and each node after its dominators.
    pub fn dominated(&self, node: Node) -> &[Node] {
        if !self.is_reachable(node) {
            return &[];
        }
        let start = self.position[node as usize] as usize;
        &self.preorder[start..start + self.subtree_size[node as usize] as usize]
    }

    /// The reachable nodes, each after its dominators.
    pub fn preorder(&self) -> &[Node] {
        &self.preorder
    }

    /// The nearest node that dominates both.
    pub fn common(&self, first: Node, second: Node) -> Option<Node> {
        std::iter::successors(Some(first), |&node| self.immediate(node)).find(|&node| self.dominates(node, second))
    }
}

/// A depth-first numbering. Number 0 is an imaginary node with an edge to every root.
struct Search {
    node: Vec<Node>,
    parent: Vec<u32>,
    number: Vec<u32>,
}

impl Search {
    fn new<'a>(nodes: usize, roots: &[Node], forward: impl Fn(Node) -> &'a [Node]) -> Self {
        let mut search = Self { node: vec![NONE], parent: vec![0], number: vec![NONE; nodes] };
        let mut stack: Vec<(Node, u32)> = roots.iter().rev().map(|&root| (root, 0)).collect();
        while let Some((node, parent)) = stack.pop() {
            if search.number[node as usize] != NONE {
                continue;
            }
            let number = search.node.len() as u32;
            search.number[node as usize] = number;
            search.node.push(node);
            search.parent.push(parent);
            stack.extend(forward(node).iter().rev().map(|&next| (next, number)));
        }
        search
    }

    /// Indexed by, and holding, depth-first numbers.
    fn immediate_dominators<'a>(&self, backward: impl Fn(Node) -> &'a [Node]) -> Vec<u32> {
        let count = self.node.len();
        let mut forest = Forest {
            semi: (0..count as u32).collect(),
            ancestor: vec![NONE; count],
            lowest: (0..count as u32).collect(),
            path: Vec::new(),
        };
        let mut immediate = vec![0; count];
        // Nodes with the same semidominator wait in a linked list.
        let (mut first_waiting, mut next_waiting) = (vec![NONE; count], vec![NONE; count]);
        for number in (1..count).rev() {
            let parent = self.parent[number];
            forest.semi[number] = parent;
            for &before in backward(self.node[number]) {
                if self.number[before as usize] != NONE {
                    let lowest = forest.lowest_on_path(self.number[before as usize]);
                    forest.semi[number] = forest.semi[number].min(forest.semi[lowest as usize]);
                }
            }
            let semi = forest.semi[number] as usize;
            next_waiting[number] = std::mem::replace(&mut first_waiting[semi], number as u32);
            forest.ancestor[number] = parent;
            let mut waiting = std::mem::replace(&mut first_waiting[parent as usize], NONE);
            while waiting != NONE {
                let lowest = forest.lowest_on_path(waiting);
                let bypassed = forest.semi[lowest as usize] < forest.semi[waiting as usize];
                immediate[waiting as usize] = if bypassed { lowest } else { parent };
                waiting = next_waiting[waiting as usize];
            }
        }
        for number in 1..count {
            if immediate[number] != forest.semi[number] {
                immediate[number] = immediate[immediate[number] as usize];
            }
        }
        immediate
    }
}

struct Forest {
    semi: Vec<u32>,
    ancestor: Vec<u32>,
    lowest: Vec<u32>,
    path: Vec<usize>,
}

impl Forest {
    /// The node with the least semidominator between `number` and its root, the root excluded.
    fn lowest_on_path(&mut self, number: u32) -> u32 {
        let mut at = number as usize;
        while self.ancestor[at] != NONE && self.ancestor[self.ancestor[at] as usize] != NONE {
            self.path.push(at);
            at = self.ancestor[at] as usize;
        }
        while let Some(at) = self.path.pop() {
            let above = self.ancestor[at] as usize;
            if self.semi[self.lowest[above] as usize] < self.semi[self.lowest[at] as usize] {
                self.lowest[at] = self.lowest[above];
            }
            self.ancestor[at] = self.ancestor[above];
        }
        self.lowest[number as usize]
    }
}

/// The nodes that node 0 reaches, each before its successors except along cycles.
pub fn reverse_postorder(graph: &Graph) -> Vec<Node> {
    let mut order = Vec::with_capacity(graph.node_count());
    let mut seen = vec![false; graph.node_count()];
    let mut stack = Vec::new();
    if let Some(entry) = seen.first_mut() {
        *entry = true;
        stack.push((0, graph.successors(0).iter()));
    }
    while let Some((node, successors)) = stack.last_mut() {
        match successors.find(|&&next| !seen[next as usize]) {
            Some(&next) => {
                seen[next as usize] = true;
                stack.push((next, graph.successors(next).iter()));
            }
            None => {
                order.push(*node);
                stack.pop();
            }
        }
    }
    order.reverse();
    order
}
