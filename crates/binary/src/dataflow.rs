//! The solver for dataflow problems over the instructions of a function, forwards or backwards.
//!
//! It keeps what is known at each node, and which nodes have news for their neighbours. The caller takes those one
//! by one and passes the news along its own edges, so edges may still be found on the way, as those of jump tables
//! are. What is known only grows, so that comes to an end.

use std::collections::BTreeSet;

/// What is known at one node. The default stands for a node that no path has reached.
pub trait Lattice: Clone + Default {
    type Fact;

    /// Takes in what holds on one more path, and tells whether that changed anything.
    fn join(&mut self, fact: &Self::Fact) -> bool;
}

pub struct Solver<L> {
    pub known: Vec<L>,
    pending: BTreeSet<usize>,
}

impl<L: Lattice> Solver<L> {
    pub fn new(nodes: usize) -> Self {
        Self { known: vec![L::default(); nodes], pending: BTreeSet::new() }
    }

    /// Lets a fact reach a node, and tells whether that was news.
    #[inline]
    pub fn flow_to(&mut self, node: usize, fact: &L::Fact) -> bool {
        let changed = self.known[node].join(fact);
        if changed {
            self.pending.insert(node);
        }
        changed
    }

    /// The first node that has news to pass on. Once there is none, the problem is solved.
    pub fn next_changed(&mut self) -> Option<usize> {
        self.pending.pop_first()
    }
}
