//! What branch weights and profiles say about heat.

use hotcold_flow::frequency::{ENTRY, scale};
use hotcold_flow::loops::Loops;
use hotcold_flow::{Node, coldness};
use hotcold_ir::{Cfg, Function, Module};
use rustc_hash::FxHashSet;

use crate::shim;

/// Without a profile, an edge is rare if it is taken once in so many times.
const RARE_BY_WEIGHT: u64 = 1000;
/// With one, an edge whose count is cold is rare if it is taken once in so many times.
const RARE_BY_PROFILE: u64 = 50;
/// An exit is rare if it ends one run of its loop in so many.
const RARE_EXIT: u64 = 32;
/// A kernel is a loop that runs so many rounds for each call of its function,
const KERNEL_ROUNDS: u64 = 64;
/// and whose blocks make up one in so many of the profile's counts.
const KERNEL_SHARE: u64 = 100;
/// Much is at stake at a branch that makes up one in so many of the profile's counts.
const BUSY_SHARE: u64 = 10_000;

/// The summary of a module's profile, if it has one.
pub struct Profile {
    cold_count: Option<u64>,
    total_count: u64,
}

impl Profile {
    pub fn of(module: Module) -> Self {
        let cold_count = module.has_flag("ProfileSummary").then(|| shim::cold_count(module));
        Self { cold_count, total_count: shim::total_count(module) }
    }

    /// How often the profile saw the function called.
    pub fn entry_count(&self, function: Function) -> Option<u64> {
        self.cold_count.and(function.entry_count())
    }

    pub fn is_cold_count(&self, count: u64) -> bool {
        self.cold_count.is_some_and(|cold| count <= cold)
    }

    /// Whether the profile shows a long loop here that does a fair share of the whole program's work.
    pub fn has_kernel(&self, cfg: &Cfg, cold: &[bool]) -> bool {
        let Some(calls) = self.entry_count(cfg.function) else {
            return false;
        };
        let loops = cfg.loops();
        let frequencies = cfg.frequencies(&loops, |node| cold[node as usize]);
        cfg.graph.nodes().filter(|&node| loops.is_header(node)).any(|header| {
            let work = loops.body(header).iter().map(|&node| frequencies.block(node)).fold(0, u64::saturating_add);
            frequencies.block(header) >= KERNEL_ROUNDS * ENTRY && scale(calls, work) >= self.total_count / KERNEL_SHARE
        })
    }

    pub(super) fn apply_weights(
        &self,
        cfg: &Cfg,
        entry_count: Option<u64>,
        seeds: &mut [bool],
        cold_edges: &mut [bool],
    ) {
        let (graph, loops) = (&cfg.graph, cfg.loops());
        let frequencies = cfg.frequencies(&loops, |node| seeds[node as usize]);
        let mut entering = vec![0u64; graph.node_count()];
        for from in graph.nodes() {
            for (edge, &to) in graph.edges_from(from).zip(graph.successors(from)) {
                if !loops.is_back_edge(from, to) {
                    entering[to as usize] = entering[to as usize].saturating_add(frequencies.edge(from, edge));
                }
            }
        }
        let mut untaken = vec![false; graph.edge_count()];
        for node in graph.nodes() {
            let Some(weights) = cfg.stated_weights(node) else {
                continue;
            };
            let total: u64 = weights.iter().sum();
            for ((edge, &to), weight) in graph.edges_from(node).zip(graph.successors(node)).zip(weights) {
                let rare = match entry_count {
                    Some(_) => self.is_cold_count(weight) && weight * RARE_BY_PROFILE <= total,
                    None => weight * RARE_BY_WEIGHT <= total,
                };
                // A long loop's exit is rare among its rounds, but is taken whenever the loop is run.
                let usual_exit = loops.innermost(node).is_some_and(|header| {
                    !loops.contains(header, to)
                        && frequencies.edge(node, edge).saturating_mul(RARE_EXIT) > entering[header as usize]
                });
                untaken[edge] = weight == 0;
                cold_edges[edge] = weight == 0 || (rare && !usual_exit);
                if entry_count.is_some() && !self.is_cold_count(weight) && graph.predecessors(to).len() == 1 {
                    seeds[to as usize] = false;
                }
            }
        }
        if let Some(calls) = entry_count {
            for node in graph.nodes().filter(|&node| cfg.block(node).landing_pad().is_none()) {
                seeds[node as usize] &= self.is_cold_count(scale(calls, frequencies.block(node)));
            }
            seeds[0] |= calls == 0;
            self.spare_busy_code(cfg, seeds, cold_edges, &untaken);
            self.doubt_busy_branches(cfg, &loops, seeds, cold_edges);
        }
    }

    /// Other input may take, as often as a busy branch runs, a side that the training never took.
    /// Takes back the edges where a call would then cost much: those that stay in a loop, and those to
    /// code that calls nothing itself. What is cold for another reason stays so.
    fn doubt_busy_branches(&self, cfg: &Cfg, loops: &Loops, seeds: &[bool], cold_edges: &mut [bool]) {
        let graph = &cfg.graph;
        let cold = coldness::spread(graph, |node| seeds[node as usize], |edge| cold_edges[edge]);
        let is_busy = |node| {
            cfg.stated_weights(node).is_some_and(|weights| weights.iter().sum::<u64>() > self.total_count / BUSY_SHARE)
        };
        for from in graph.nodes().filter(|&node| !cold[node as usize] && is_busy(node)) {
            for (edge, &to) in graph.edges_from(from).zip(graph.successors(from)).filter(|(_, to)| cold[**to as usize])
            {
                cold_edges[edge] &= loops.innermost(to).is_none() && calls_while_cold(cfg, &cold, to);
            }
        }
    }

    /// Code that runs once may start a long loop. Takes back each seed and rare edge that would make
    /// cold a branch which the profile saw often.
    fn spare_busy_code(&self, cfg: &Cfg, seeds: &mut [bool], cold_edges: &mut [bool], untaken: &[bool]) {
        let graph = &cfg.graph;
        let cold = coldness::spread(graph, |node| seeds[node as usize], |edge| cold_edges[edge]);
        // LLVM makes up large weights for the branches that it adds, even in code that never ran.
        let never = coldness::spread(graph, |node| cfg.block(node).landing_pad().is_some(), |edge| untaken[edge]);
        let mut doubtful: Vec<bool> = cold.iter().zip(never).map(|(&cold, never)| cold && !never).collect();
        let is_busy = |node| cfg.stated_weights(node).is_some_and(|weights| !self.is_cold_count(weights.iter().sum()));
        let mut waiting: Vec<Node> = graph.nodes().filter(|&node| doubtful[node as usize] && is_busy(node)).collect();
        let mut spared = vec![false; graph.node_count()];
        while let Some(node) = waiting.pop() {
            if std::mem::take(&mut doubtful[node as usize]) {
                (spared[node as usize], seeds[node as usize]) = (true, false);
                waiting.extend(graph.predecessors(node));
            }
        }
        for from in graph.nodes() {
            for (edge, &to) in graph.edges_from(from).zip(graph.successors(from)) {
                cold_edges[edge] &= untaken[edge] || !spared[to as usize];
            }
        }
    }
}

/// Whether the cold code that starts at a block has a call.
fn calls_while_cold(cfg: &Cfg, cold: &[bool], start: Node) -> bool {
    let (mut waiting, mut seen) = (vec![start], FxHashSet::from_iter([start]));
    while let Some(node) = waiting.pop() {
        if cfg.block(node).instructions().any(|at| at.is_real_call()) {
            return true;
        }
        waiting.extend(cfg.graph.successors(node).iter().filter(|&&next| cold[next as usize] && seen.insert(next)));
    }
    false
}
