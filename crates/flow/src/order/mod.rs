//! In which order to place blocks within a function, and functions within a program.
//!
//! Both grow chains greedily ([`chains`]) and differ only in what they reward.

mod blocks;
mod chains;
mod functions;
mod items;

pub use blocks::{block_order_score, order_blocks};
pub use functions::order_functions;
pub use items::{Item, Link, LinkKind};

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Node;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    fn branch(from: Node, to: Node, count: u64) -> Link {
        Link { from, to, count, offset: 8, kind: LinkKind::Branch }
    }

    fn items(weights: &[u64]) -> Vec<Item> {
        weights.iter().map(|&weight| Item { size: 8, weight }).collect()
    }

    #[test]
    fn the_likely_side_of_a_diamond_falls_through() {
        let links = [branch(0, 1, 1), branch(0, 2, 99), branch(1, 3, 1), branch(2, 3, 99)];
        assert_eq!(order_blocks(&items(&[100, 1, 99, 100]), &links), [0, 2, 3, 1]);
    }

    #[test]
    fn a_callee_follows_its_caller_and_dense_code_comes_first() {
        let call = |from, to, count| Link { kind: LinkKind::Taken, ..branch(from, to, count) };
        let order = order_functions(&items(&[1, 900, 1, 900]), &[call(3, 1, 900), call(0, 2, 1)]);
        assert_eq!(order, [3, 1, 0, 2]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn every_item_is_placed_once_and_the_entry_stays_first(
            weights in prop::collection::vec(0u64..1000, 1..40),
            raw in prop::collection::vec((0u32..40, 0u32..40, 0u64..1000), 0..120),
        ) {
            let nodes = weights.len() as u32;
            let links: Vec<_> = raw.iter().map(|&(a, b, n)| branch(a % nodes, b % nodes, n)).collect();
            let blocks = order_blocks(&items(&weights), &links);
            prop_assert_eq!(blocks[0], 0);
            for mut order in [blocks, order_functions(&items(&weights), &links)] {
                order.sort_unstable();
                prop_assert_eq!(order, (0..nodes).collect::<Vec<_>>());
            }
        }
    }
}
