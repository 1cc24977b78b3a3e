//! The likeliest circulation, as a minimum-cost flow with convex costs: successive shortest paths,
//! in steps that halve.
//!
//! An arc's cost is minus the log-likelihood of its evidence under Poisson's law. Only the four
//! basic operations are used on floats, so the result is the same on every machine.

use super::Evidence;
use crate::graph::{Adjacency, Node};
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// How often the searches may look at each arc, on average. This keeps the work linear.
const VISITS_PER_ARC: u64 = 2000;

#[derive(Clone, Copy, Debug)]
pub struct Arc {
    pub from: Node,
    pub to: Node,
    pub evidence: Evidence,
    /// The flow never falls below this.
    pub least: u64,
}

/// Twice an arc's number for going along it, and one more for going against it.
type Move = u32;

pub struct Solver {
    /// The moves that leave each node.
    moves: Adjacency,
    potentials: Vec<f64>,
    /// For each node, how much more flows in than out.
    excess: Vec<i64>,
    /// Infinite between searches.
    distances: Vec<f64>,
    reached_by: Vec<Move>,
    reached: Vec<Node>,
    queue: BinaryHeap<Reverse<(u64, Node)>>,
    visits_left: u64,
}

impl Solver {
    /// Every arc with evidence must lie on a cycle through node 0.
    pub fn new(nodes: usize, arcs: &[Arc]) -> Self {
        let moves = (0..).zip(arcs).flat_map(|(id, arc)| [(arc.from, 2 * id), (arc.to, 2 * id + 1)]);
        Self {
            moves: Adjacency::new(nodes, moves),
            potentials: vec![0.0; nodes],
            excess: vec![0; nodes],
            distances: vec![f64::INFINITY; nodes],
            reached_by: vec![0; nodes],
            reached: Vec::new(),
            queue: BinaryHeap::new(),
            visits_left: 0,
        }
    }

    /// The flow on each arc. If the work runs out, it is balanced only up to the step reached.
    pub fn solve(&mut self, arcs: &[Arc]) -> Vec<u64> {
        let mut flows: Vec<u64> = arcs.iter().map(|arc| arc.evidence.likeliest().max(arc.least)).collect();
        self.potentials.fill(0.0);
        self.excess.fill(0);
        self.visits_left = VISITS_PER_ARC * arcs.len() as u64;
        for (arc, &flow) in arcs.iter().zip(&flows) {
            self.excess[arc.from as usize] -= flow as i64;
            self.excess[arc.to as usize] += flow as i64;
        }
        let largest = self.excess.iter().map(|excess| excess.unsigned_abs()).max().unwrap_or(0);
        for step in (0..u64::BITS - largest.leading_zeros()).rev().map(|bit| 1 << bit) {
            for way in 0..2 * arcs.len() as Move {
                // One step restores what the last, twice as long, left optimal. The margin is for rounding.
                if self.reduced_cost(arcs, &flows, way, step).is_some_and(|cost| cost < -1e-12) {
                    self.push(arcs, &mut flows, way, step);
                }
            }
            for source in 0..self.excess.len() as Node {
                while self.excess[source as usize] >= step as i64 {
                    let Some(mut node) = self.nearest_deficit(arcs, &flows, source, step) else { return flows };
                    while node != source {
                        let way = self.reached_by[node as usize];
                        self.push(arcs, &mut flows, way, step);
                        node = ends(arcs, way).0;
                    }
                }
            }
        }
        flows
    }

    /// The cost of each unit of a step, less the potentials' difference. `None` if there is no room.
    fn reduced_cost(&self, arcs: &[Arc], flows: &[u64], way: Move, step: u64) -> Option<f64> {
        let (arc, flow) = (&arcs[way as usize / 2], flows[way as usize / 2]);
        let slope = |doubled_flow: u64| {
            arc.evidence.exposure - 2.0 * arc.evidence.seen / doubled_flow as f64 + self.potentials[arc.from as usize]
                - self.potentials[arc.to as usize]
        };
        match way % 2 {
            0 => Some(slope(2 * flow + step)),
            _ => (flow >= arc.least + step).then(|| -slope(2 * flow - step)),
        }
    }

    fn push(&mut self, arcs: &[Arc], flows: &mut [u64], way: Move, step: u64) {
        let ((from, to), flow) = (ends(arcs, way), &mut flows[way as usize / 2]);
        *flow = if way.is_multiple_of(2) { *flow + step } else { *flow - step };
        self.excess[from as usize] -= step as i64;
        self.excess[to as usize] += step as i64;
    }

    /// Dijkstra's search. It shifts the potentials so that the path found costs nothing.
    fn nearest_deficit(&mut self, arcs: &[Arc], flows: &[u64], source: Node, step: u64) -> Option<Node> {
        self.distances[source as usize] = 0.0;
        self.reached.push(source);
        self.queue.push(Reverse((0, source)));
        let (mut found, mut limit) = (None, f64::INFINITY);
        // Floats that are not negative are ordered as their bits are.
        while let Some(Reverse((bits, node))) = self.queue.pop().filter(|next| f64::from_bits(next.0.0) < limit) {
            let distance = f64::from_bits(bits);
            if distance > self.distances[node as usize] {
                continue;
            }
            let moves = self.moves.of(node);
            self.visits_left = self.visits_left.saturating_sub(moves.len() as u64);
            for &way in moves {
                let Some(cost) = self.reduced_cost(arcs, flows, way, step) else { continue };
                let (to, further) = (ends(arcs, way).1, distance + cost.max(0.0));
                if further < self.distances[to as usize].min(limit) {
                    self.reached.push(to);
                    (self.distances[to as usize], self.reached_by[to as usize]) = (further, way);
                    if self.excess[to as usize] < 0 {
                        (found, limit) = (Some(to), further);
                    } else {
                        self.queue.push(Reverse((further.to_bits(), to)));
                    }
                }
            }
        }
        self.queue.clear();
        for node in self.reached.drain(..) {
            let distance = std::mem::replace(&mut self.distances[node as usize], f64::INFINITY);
            self.potentials[node as usize] += (distance - limit).min(0.0);
        }
        found.filter(|_| self.visits_left > 0)
    }
}

fn ends(arcs: &[Arc], way: Move) -> (Node, Node) {
    let arc = &arcs[way as usize / 2];
    if way.is_multiple_of(2) { (arc.from, arc.to) } else { (arc.to, arc.from) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    const NODES: u32 = 3;

    fn cost(arcs: &[Arc], flows: &[u64]) -> Option<f64> {
        let balance = |node| {
            let signed =
                |(arc, &flow): (&Arc, &u64)| flow as i64 * (i64::from(arc.to == node) - i64::from(arc.from == node));
            arcs.iter().zip(flows).map(signed).sum::<i64>()
        };
        let of_arc = |(arc, &flow): (&Arc, &u64)| {
            (0..flow).map(|unit| arc.evidence.exposure - arc.evidence.seen / (unit as f64 + 0.5)).sum::<f64>()
        };
        ((0..NODES).all(|node| balance(node) == 0) && arcs.iter().zip(flows).all(|(arc, &flow)| flow >= arc.least))
            .then(|| arcs.iter().zip(flows).map(of_arc).sum())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]
        #[test]
        fn no_circulation_is_cheaper(raw in prop::collection::vec((0..NODES, 0..NODES, 0u32..9, 1u32..4, 0u64..2), 5)) {
            let arcs: Vec<Arc> = (0..).zip(raw).map(|(id, (from, to, seen, exposure, least))| {
                let (from, to) = if id < NODES { (id, (id + 1) % NODES) } else { (from, to) };
                Arc { from, to, evidence: Evidence { seen: seen.into(), exposure: exposure.into() }, least }
            }).collect();
            let found = cost(&arcs, &Solver::new(NODES as usize, &arcs).solve(&arcs)).unwrap();
            for digits in 0..1u64 << 15 {
                let flows = [0, 3, 6, 9, 12].map(|shift| digits >> shift & 7);
                prop_assert!(cost(&arcs, &flows).is_none_or(|other| found <= other + 1e-9), "{flows:?}");
            }
        }
    }
}
