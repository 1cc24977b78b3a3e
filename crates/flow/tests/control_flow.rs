//! Dominators, loops and frequencies against their definitions.

use hotcold_flow::dominators::Dominators;
use hotcold_flow::frequency::{ENTRY, Frequencies, static_weights};
use hotcold_flow::loops::Loops;
use hotcold_flow::{Graph, Node};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn graphs() -> impl Strategy<Value = Graph> {
    (1..12u32).prop_flat_map(|nodes| {
        prop::collection::vec((0..nodes, 0..nodes), 0..24).prop_map(move |edges| Graph::new(nodes as usize, &edges))
    })
}

fn reaches(graph: &Graph, from: Node, avoiding: Option<Node>, goal: impl Fn(Node) -> bool) -> bool {
    let mut seen = vec![false; graph.node_count()];
    let mut stack = vec![from];
    while let Some(node) = stack.pop() {
        if Some(node) != avoiding && !std::mem::replace(&mut seen[node as usize], true) {
            if goal(node) {
                return true;
            }
            stack.extend(graph.successors(node));
        }
    }
    false
}

fn estimate(graph: &Graph) -> Frequencies {
    let loops = Loops::new(graph, &Dominators::new(graph));
    Frequencies::new(graph, &loops, &static_weights(graph, &loops, |_| false))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..Default::default() })]

    #[test]
    fn a_dominator_lies_on_every_path(graph in graphs()) {
        let (forward, backward) = (Dominators::new(&graph), Dominators::post(&graph));
        let is_exit = |node| graph.successors(node).is_empty();
        for a in graph.nodes() {
            for b in graph.nodes() {
                let from_entry = |avoiding| reaches(&graph, 0, avoiding, |node| node == b);
                prop_assert_eq!(forward.dominates(a, b), from_entry(None) && !from_entry(Some(a)));
                prop_assert_eq!(forward.dominates(a, b), forward.dominated(a).contains(&b));
                let to_exit = |avoiding| reaches(&graph, b, avoiding, is_exit);
                prop_assert_eq!(backward.dominates(a, b), to_exit(None) && !to_exit(Some(a)));
            }
        }
    }

    #[test]
    fn a_loop_holds_what_reaches_its_latches(graph in graphs()) {
        let dominators = Dominators::new(&graph);
        let loops = Loops::new(&graph, &dominators);
        for node in graph.nodes() {
            let mut depth = 0;
            for header in graph.nodes() {
                let is_latch = |latch| {
                    graph.successors(latch).contains(&header) && dominators.dominates(header, latch)
                };
                let inside = if node == header {
                    graph.nodes().any(is_latch)
                } else {
                    dominators.is_reachable(node) && reaches(&graph, node, Some(header), is_latch)
                };
                prop_assert_eq!(loops.contains(header, node), inside);
                prop_assert_eq!(loops.body(header).contains(&node), inside);
                depth += u32::from(inside);
            }
            prop_assert_eq!(loops.depth(node), depth);
        }
    }

    #[test]
    fn no_more_leaves_than_enters(graph in graphs()) {
        let frequencies = estimate(&graph);
        let exits = graph.nodes().filter(|&node| graph.successors(node).is_empty());
        prop_assert!(exits.map(|node| frequencies.block(node)).sum::<u64>() <= ENTRY);
    }
}

#[test]
fn nested_loops_multiply() {
    let graph = Graph::new(5, &[(0, 1), (1, 2), (2, 2), (2, 3), (3, 1), (3, 4)]);
    let frequencies = estimate(&graph);
    let runs: Vec<u64> = graph.nodes().map(|n| frequencies.block(n) / ENTRY).collect();
    assert_eq!(runs, [1, 8, 64, 8, 1]);
}

#[test]
fn weights_divide_the_flow() {
    let graph = Graph::new(4, &[(0, 1), (0, 2), (1, 3), (2, 3)]);
    let loops = Loops::new(&graph, &Dominators::new(&graph));
    let frequencies = Frequencies::new(&graph, &loops, &[3, 1, 0, 0]);
    assert_eq!(frequencies.block(2), ENTRY / 4);
    assert_eq!(frequencies.block(3), ENTRY);
}

#[test]
fn a_hundred_thousand_nested_loops_need_no_stack() {
    let nodes = 200_000;
    let forward = (1..nodes).map(|node| (node - 1, node));
    let back = (0..nodes / 2).map(|node| (nodes - 1 - node, node));
    let graph = Graph::new(nodes as usize, &forward.chain(back).collect::<Vec<_>>());
    let loops = Loops::new(&graph, &Dominators::new(&graph));
    assert_eq!(loops.depth(nodes / 2), nodes / 2);
    assert!(estimate(&graph).block(1) >= ENTRY);
}
