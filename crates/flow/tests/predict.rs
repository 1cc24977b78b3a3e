use hotcold_flow::frequency::static_weights;
use hotcold_flow::predict::{Body, Ranking, Site};
use hotcold_flow::{Graph, Node};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Edges are (from, to, weight) in order of their source, and calls are (block, callee).
fn body(blocks: usize, edges: &[(Node, Node, u64)], calls: &[(Node, Node)]) -> Body {
    let graph = Graph::new(blocks, &edges.iter().map(|edge| (edge.0, edge.1)).collect::<Vec<_>>());
    let sites = calls.iter().map(|&(block, callee)| Site::direct(block, callee)).collect();
    Body::new(graph, |_, _| edges.iter().map(|edge| edge.2).collect(), sites, 300)
}

fn straight(callees: &[Node], cost: u32) -> Body {
    let sites = callees.iter().map(|&callee| Site::direct(0, callee)).collect();
    Body::new(Graph::new(1, &[]), |_, _| Vec::new(), sites, cost)
}

/// A switch whose case `n` has weight `n` and calls function `n`.
fn switch(cases: Node) -> Body {
    let edges: Vec<_> = (1..=cases).map(|case| (0, case, case.into())).collect();
    body(cases as usize + 1, &edges, &(1..=cases).map(|case| (case, case)).collect::<Vec<_>>())
}

fn started(functions: usize, main: Body) -> Ranking {
    let mut ranking = Ranking::new(functions);
    ranking.enter(0);
    ranking.learn(0, main);
    ranking
}

fn drain(ranking: &mut Ranking) -> Vec<Node> {
    std::iter::from_fn(|| ranking.take()).collect()
}

#[test]
fn block_frequency_takes_a_share_that_depends_on_the_number_of_blocks() {
    for (cases, taken) in [(0, 0), (3, 3), (4, 2), (19, 9), (20, 15)] {
        let hottest: Vec<Node> = (1..=cases).rev().take(taken).collect();
        assert_eq!(switch(cases).by_block_frequency(), hottest);
    }
}

#[test]
fn sequence_gives_all_callees_of_a_function_without_branches() {
    assert_eq!(straight(&[5, 3, 5, 4], 1).by_sequence(), [5, 3, 4]);
    let chain = body(4, &[(0, 3, 1), (2, 1, 1), (3, 2, 1)], &[(0, 9), (1, 6), (2, 7), (3, 8)]);
    assert_eq!(chain.by_sequence(), [9, 8, 7, 6]);
}

#[test]
fn sequence_follows_only_edges_over_80_percent() {
    let calls = [(0, 10), (1, 11), (2, 12), (3, 13)];
    let diamond = |hot| body(4, &[(0, 1, hot), (0, 2, 100 - hot), (1, 3, 1), (2, 3, 1)], &calls);
    // The join is among the hotter half, and both arms lead to it with certainty.
    assert_eq!(diamond(81).by_sequence(), [10, 11, 12, 13]);
    let fork = |hot| body(3, &[(0, 1, hot), (0, 2, 100 - hot)], &calls[..2]);
    assert_eq!(fork(81).by_sequence(), [10, 11]);
    assert_eq!(fork(80).by_sequence(), [10]);
}

#[test]
fn sequence_does_not_walk_back_edges() {
    // Block 2 is a rare way round the loop, and only its back edge leads to the hot block 1.
    let edges = [(0, 1, 1), (1, 1, 8), (1, 2, 1), (1, 3, 1), (2, 1, 1)];
    assert_eq!(body(4, &edges, &[(1, 11), (2, 12)]).by_sequence(), [11]);
}

#[test]
fn ranking_puts_likely_first_and_leaves_cold_out() {
    let edges = [(0, 1, 10_000), (0, 2, 60_000), (0, 3, 1)];
    let mut ranking = started(5, body(4, &edges, &[(0, 4), (1, 1), (2, 2), (3, 3)]));
    assert_eq!(drain(&mut ranking), [4, 2, 1]);
}

#[test]
fn ranking_looks_several_calls_deep_and_prefers_the_near() {
    let mut ranking = started(4, straight(&[3], 300));
    ranking.learn(3, straight(&[2], 300));
    ranking.learn(2, straight(&[1], 300));
    assert_eq!(drain(&mut ranking), [3, 2, 1]);
}

#[test]
fn ranking_trusts_small_tables_more() {
    let pointer = |callee, size| Site { block: 0, callee, table_size: Some(size) };
    let sites = vec![pointer(1, 50), pointer(2, 2), Site::direct(0, 3)];
    let mut ranking = started(4, Body::new(Graph::new(1, &[]), |_, _| Vec::new(), sites, 1));
    assert_eq!(drain(&mut ranking), [3, 2, 1]);
}

#[test]
fn ranking_starts_costly_functions_first() {
    let mut ranking = started(3, straight(&[1, 2], 1));
    assert_eq!(ranking.take(), Some(1));
    ranking.learn(1, straight(&[], 3));
    assert!(ranking.put_back(1));
    assert_eq!(drain(&mut ranking), [2, 1]);
}

#[test]
fn ranking_follows_the_branch_that_the_program_took() {
    let main = || body(3, &[(0, 1, 3), (0, 2, 1)], &[(1, 1), (2, 2), (2, 3)]);
    assert_eq!(drain(&mut started(4, main())), [1, 2, 3]);
    let mut ranking = started(4, main());
    ranking.enter(2);
    assert_eq!(drain(&mut ranking), [3, 1]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_graph_gives_each_callee_at_most_once(
        edges in prop::collection::vec((0..8u32, 0..8u32), 0..20),
        calls in prop::collection::vec((0..8u32, 0..6u32), 0..12),
        entered in prop::sample::subsequence(vec![0, 1, 2, 3, 4, 5], 0..6).prop_shuffle(),
    ) {
        let sites = calls.iter().map(|&(block, callee)| Site::direct(block, callee)).collect();
        let body = Body::new(Graph::new(8, &edges), |graph, loops| static_weights(graph, loops, |_| false), sites, 1);
        let mut ranking = Ranking::new(6);
        for &function in &entered {
            ranking.enter(function);
            ranking.learn((function + 1) % 6, body.clone());
        }
        let ranked = drain(&mut ranking);
        prop_assert!(ranked.iter().all(|guess| !entered.contains(guess)));
        for guesses in [body.by_sequence(), body.by_block_frequency(), ranked] {
            for (index, guess) in guesses.iter().enumerate() {
                prop_assert!(calls.iter().any(|call| call.1 == *guess) && !guesses[..index].contains(guess));
            }
        }
    }
}
