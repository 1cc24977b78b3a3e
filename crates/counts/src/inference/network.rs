//! A function as a graph for flow inference, with a guess at each branch.

use hotcold_binary::cfg::{BlockId, Destination, Exit, Function};
use hotcold_flow::dominators::Dominators;
use hotcold_flow::frequency::static_weights;
use hotcold_flow::inference::{Evidence, Inferred, Prior, infer};
use hotcold_flow::loops::Loops;
use hotcold_flow::{Graph, Node, coldness};
use hotcold_ids::within;
use hotcold_profile::{Arrival, Fingerprint, Profile, Transfer};

/// The detour cost for evidence that is nearly complete. It is small, so that the static estimates only break ties.
/// Spreading counts by them makes hot code larger and slower.
const DETOUR_COST: f64 = 1e-6;
/// The node from which all flow starts. The blocks' nodes follow it.
const CALLERS: Node = 0;
/// How much likelier a branch forwards is to fall through than to be taken.
const FALL_THROUGH_ODDS: f64 = 2.0;

/// Its nodes are the callers, the blocks, the jump tables, and the place where tail calls go.
pub struct Network<'f, 'a> {
    function: &'f Function<'a>,
    graph: Graph,
    /// The edges that count as arrivals, sorted by their blocks.
    arrivals: Vec<(BlockId, usize)>,
    blocks: Vec<Evidence>,
    edges: Vec<Evidence>,
    votes: Vec<f64>,
}

/// One way out of a conditional branch.
#[derive(Clone, Copy)]
pub struct Side {
    pub to: BlockId,
    pub other: Destination,
    /// Only where the other side leads forwards, so that the compiler had the choice.
    pub falls_through: bool,
    /// Nothing else leads to its block.
    pub is_only_way: bool,
    pub leaves_loop: bool,
}

fn node(block: BlockId) -> Node {
    block.number() + 1
}

/// The reverse of [`node`]. For a table or the place where tail calls go, it is beyond the last block.
fn block_of(node: Node) -> Option<BlockId> {
    node.checked_sub(1).map(BlockId::new)
}

impl<'f, 'a> Network<'f, 'a> {
    pub fn new(function: &'f Function<'a>) -> Self {
        let first_table = node(function.blocks.next_key());
        let outside = first_table + function.tables.len() as Node;
        let target = |to: Destination| to.block().map_or(outside, node);
        let mut edges = Vec::with_capacity(2 * function.blocks.len());
        let entered = function.blocks.iter_enumerated().filter(|(_, block)| block.is_entrance || block.is_landing_pad);
        edges.extend(entered.map(|(id, _)| (CALLERS, node(id))));
        for (id, block) in function.blocks.iter_enumerated() {
            let stops = block.stops && matches!(block.exit, Exit::Next(_));
            edges.extend(block.exit.destinations().map(|to| (node(id), if stops { outside } else { target(to) })));
            if let Exit::Table(table) = block.exit {
                edges.push((node(id), first_table + table.number()));
            }
        }
        for (from, table) in (first_table..).zip(&function.tables) {
            edges.extend(table.blocks.iter().map(|&to| (from, node(to))));
        }
        let indirect = edges.iter().enumerate().filter(|(_, edge)| edge.0 == CALLERS || edge.0 >= first_table);
        let mut arrivals: Vec<_> = indirect.filter_map(|(id, edge)| Some((block_of(edge.1)?, id))).collect();
        arrivals.sort_unstable();
        let graph = Graph::new(outside as usize + 1, &edges);
        let (blocks, edges) = (vec![Evidence::NONE; graph.node_count()], vec![Evidence::NONE; edges.len()]);
        Self { function, graph, arrivals, blocks, votes: vec![0.0; edges.len()], edges }
    }

    pub fn block(&mut self, id: BlockId) -> &mut Evidence {
        &mut self.blocks[node(id) as usize]
    }

    /// One of a block's [`Exit::destinations`].
    pub fn edge(&mut self, from: BlockId, side: usize) -> &mut Evidence {
        &mut self.edges[self.graph.edges_from(node(from)).start + side]
    }

    /// How often a branch was watched taking each side.
    pub fn vote(&mut self, from: BlockId, votes: [f64; 2]) {
        self.votes[self.graph.edges_from(node(from))].copy_from_slice(&votes);
    }

    /// The way into a block from outside or from a table, if it has just one.
    pub fn arrival(&mut self, to: BlockId) -> Option<&mut Evidence> {
        match within(&self.arrivals, to..to.next(), |arrival| arrival.0) {
            &[(_, edge)] => Some(&mut self.edges[edge]),
            _ => None,
        }
    }

    /// For evidence that is nearly complete. See [`Prior`] for `sightings`.
    pub fn infer(&self, sightings: f64) -> Inferred {
        let odds = |side: Side| if side.falls_through { FALL_THROUGH_ODDS } else { 1.0 };
        self.infer_with(odds, DETOUR_COST, sightings)
    }

    /// `odds` multiplies the static weight of each side of a branch.
    pub fn infer_with(&self, odds: impl Fn(Side) -> f64, detour_cost: f64, sightings: f64) -> Inferred {
        infer(
            &self.graph,
            &self.blocks,
            &self.edges,
            &Prior { weights: &self.weights(odds), detour_cost, sightings, votes: &self.votes },
        )
    }

    fn weights(&self, odds: impl Fn(Side) -> f64) -> Vec<u64> {
        let (function, graph) = (self.function, &self.graph);
        let block = |node: Node| function.blocks.get(block_of(node)?);
        let own_part = function.parts.iter().find(|part| part.contains(&function.address()));
        let is_rare = |node| {
            block(node).is_some_and(|block| {
                block.stops || block.is_landing_pad || own_part.is_some_and(|part| !part.contains(&block.body.start))
            })
        };
        let cold = coldness::spread(graph, is_rare, |_| false);
        let loops = Loops::new(graph, &Dominators::new(graph));
        let mut weights = static_weights(graph, &loops, |node| cold[node as usize]);
        for (id, block) in
            function.blocks.iter_enumerated().filter(|(_, block)| matches!(block.exit, Exit::Branch { .. }))
        {
            let sides: Vec<Destination> = block.exit.destinations().collect();
            for (side, edge) in graph.edges_from(node(id)).enumerate() {
                let Some(to) = sides[side].block() else { continue };
                let factor = odds(Side {
                    to,
                    other: sides[1 - side],
                    falls_through: side == 0 && sides[1].block().is_some_and(|taken| taken > id),
                    is_only_way: graph.predecessors(node(to)).len() == 1,
                    leaves_loop: loops.is_exit_edge(node(id), node(to)),
                });
                weights[edge] = ((weights[edge] as f64 * factor) as u64).max(1);
            }
        }
        // Only an unresolved jump of its own often enters a function in the middle.
        if !function.blocks.iter().any(|block| matches!(block.exit, Exit::Elsewhere) && !block.stops) {
            let edges = graph.edges_from(CALLERS).zip(graph.successors(CALLERS));
            edges.filter(|&(_, &to)| to != node(function.entry)).for_each(|(edge, _)| weights[edge] = 1);
        }
        weights
    }

    /// Adds what an instrumented copy would have counted.
    pub fn record(&self, inferred: &Inferred, scale: u64, profile: &mut Profile) {
        let function = self.function;
        let count = |edge: usize| inferred.edges[edge].saturating_mul(scale);
        for &(block, edge) in self.arrivals.iter().filter(|arrival| count(arrival.1) > 0) {
            profile.arrivals.push(Arrival {
                at: function.block(block).body.start,
                count: count(edge),
                first_run: None,
            });
        }
        for (id, block) in function.blocks.iter_enumerated().filter(|(_, block)| !matches!(block.exit, Exit::Next(_))) {
            let sides = self.graph.edges_from(node(id)).zip(block.exit.destinations());
            profile.edges.extend(sides.filter(|side| count(side.0) > 0).map(|(edge, to)| Transfer {
                from: block.last.start,
                to: function.address_of(to),
                count: count(edge),
            }));
        }
    }
}

/// Counts for a function of which only the calls are known. Without `sightings` they take one path.
pub fn estimate(function: &Function, calls: u64, sightings: f64, input: Fingerprint) -> Profile {
    let (mut network, mut part) = (Network::new(function), Profile::new(input));
    *network.block(function.entry) = Evidence { seen: calls as f64, exposure: 1.0 };
    network.record(&network.infer(sightings), 1, &mut part);
    part.normalize();
    part
}
