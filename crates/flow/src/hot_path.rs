//! The part of a function that its calls usually run through, by a profile: all of a small
//! function, or the guard of a large one. Unlike a static guard, it may have many ways out.

use crate::graph::{Graph, Node};
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Grows a region from `entry` by the most often run neighbour, while that fits in `budget` and
/// runs at least `least_count` times. Then drops the blocks that lead to no `finishes` block in it.
///
/// `size` is `None` for a block that must stay out. The result is sorted, and may be empty.
pub fn hot_path(
    graph: &Graph,
    entry: Node,
    counts: &[u64],
    least_count: u64,
    mut budget: u32,
    size: impl Fn(Node) -> Option<u32>,
    finishes: impl Fn(Node) -> bool,
) -> Vec<Node> {
    let mut grown = Vec::new();
    let mut frontier = BinaryHeap::from([(counts[entry as usize], Reverse(entry))]);
    while let Some((_, Reverse(node))) = frontier.pop().filter(|&(count, _)| count >= least_count) {
        if let Some(left) =
            size(node).and_then(|size| budget.checked_sub(size.max(1))).filter(|_| !grown.contains(&node))
        {
            budget = left;
            grown.push(node);
            frontier.extend(graph.successors(node).iter().map(|&next| (counts[next as usize], Reverse(next))));
        }
    }
    let mut useful: Vec<Node> = grown.extract_if(.., |node| finishes(*node)).collect();
    let mut visited = 0;
    while let Some(&node) = useful.get(visited) {
        useful.extend(grown.extract_if(.., |before| graph.successors(*before).contains(&node)));
        visited += 1;
    }
    useful.sort_unstable();
    useful
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `if (a || b) return; work(); return;`, where block 2 returns early and 3 is a step towards 4.
    fn guard(budget: u32) -> Vec<Node> {
        let graph = Graph::new(5, &[(0, 2), (0, 1), (1, 2), (1, 3), (3, 4)]);
        hot_path(&graph, 0, &[100, 40, 70, 30, 30], 1, budget, |node| (node != 4).then_some(5), |node| node == 2)
    }

    #[test]
    fn keeps_the_tests_and_the_early_return() {
        assert_eq!(guard(100), [0, 1, 2]);
    }

    #[test]
    fn a_small_budget_keeps_the_commonest_way_out_or_nothing() {
        assert_eq!(guard(10), [0, 2]);
        assert_eq!(guard(5), []);
    }
}
