//! Coldness, regions and guards.

use hotcold_flow::dominators::Dominators;
use hotcold_flow::guards::{Limits, find_guards};
use hotcold_flow::{Graph, Node, coldness, regions};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Every node is reachable, and nothing leads to the entry.
fn graphs_with_marks() -> impl Strategy<Value = (Graph, Vec<bool>)> {
    (2..14u32).prop_flat_map(|nodes| {
        let tree: Vec<_> = (1..nodes).map(|node| (0..node, Just(node))).collect();
        let extra = prop::collection::vec((0..nodes, 1..nodes), 0..10);
        let marks = prop::collection::vec(prop::bool::weighted(0.7), nodes as usize);
        (tree, extra, marks)
            .prop_map(move |(tree, extra, marks)| (Graph::new(nodes as usize, &[tree, extra].concat()), marks))
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..Default::default() })]

    #[test]
    fn parts_cover_the_chosen_and_have_one_entry((graph, chosen) in graphs_with_marks()) {
        let parts = regions::single_entry_parts(&graph, &chosen);
        let mut covered = parts.concat();
        covered.sort_unstable();
        prop_assert_eq!(covered, graph.nodes().filter(|&node| chosen[node as usize]).collect::<Vec<_>>());
        for part in &parts {
            prop_assert!(part[1..].iter().flat_map(|&node| graph.predecessors(node)).all(|before| part.contains(before)));
        }
    }

    #[test]
    fn what_a_cold_block_dominates_is_cold((graph, warm) in graphs_with_marks()) {
        let cold = coldness::spread(&graph, |node| !warm[node as usize], |_| false);
        let dominators = Dominators::new(&graph);
        for seed in graph.nodes().filter(|&node| !warm[node as usize]) {
            prop_assert!(dominators.dominated(seed).iter().all(|&node| cold[node as usize]));
        }
    }
}

#[test]
fn coldness_climbs_to_the_branch_that_avoids_it() {
    let graph = Graph::new(6, &[(0, 1), (0, 5), (1, 2), (1, 3), (2, 4), (3, 4), (4, 5)]);
    assert_eq!(coldness::spread(&graph, |node| node == 4, |_| false), [false, true, true, true, true, false]);
}

#[test]
fn a_cold_loop_is_one_part() {
    let graph = Graph::new(5, &[(0, 1), (1, 2), (2, 3), (3, 2), (3, 4)]);
    assert_eq!(regions::single_entry_parts(&graph, &[false, true, true, true, false]), [[1, 2, 3]]);
}

fn bodies(graph: &Graph, blocks: usize) -> Vec<Node> {
    let limits = Limits { blocks, size: 100 };
    let guards =
        find_guards(graph, &Dominators::new(graph), limits, |_| Some(1), |node| graph.successors(node).is_empty());
    guards.iter().map(|guard| guard.body).collect()
}

#[test]
fn guards_end_where_one_block_leads_on() {
    // if ((a && b) || c) return; then a loop.
    let graph = Graph::new(5, &[(0, 1), (0, 2), (1, 4), (1, 2), (2, 4), (2, 3), (3, 3), (3, 4)]);
    assert_eq!(bodies(&graph, 4), [2, 3]);
    assert_eq!(bodies(&graph, 2), []);
}

#[test]
fn a_test_that_the_body_returns_to_is_no_guard() {
    assert_eq!(bodies(&Graph::new(4, &[(0, 1), (1, 2), (1, 3), (2, 1)]), 8), []);
}
