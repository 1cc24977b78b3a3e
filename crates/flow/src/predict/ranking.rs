//! Ranks the functions that have not run by how much it pays to compile them now.
//!
//! Each known function votes for its callees, with its own chance of running times the chance
//! of reaching the call. So likelihood spreads several calls deep, fading with distance. First
//! calls show where the program is: calls behind that point, and those of functions that have
//! returned, lose most of their votes, and calls ahead of it gain.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::body::{Body, Site};
use crate::frequency::ENTRY;
use crate::graph::Node;

// These weights were fitted to runs of the JIT's benchmarks and of a TOML parser. None is sensitive.

/// What a vote keeps for each call that has yet to happen on the way to it.
const FADING: f32 = 0.9;
/// The weight of a function that has returned: it may be called again, and take another path.
const RETURNED: f32 = 0.07;
/// What a call outside loops keeps of its chance each time that the program is seen elsewhere.
const PASSED: f32 = 0.3;
/// The chance that a function is called, given that its address is taken.
const THROUGH_POINTER: f32 = 0.6;
/// How often a branch is tried: functions are called again, and loops go round.
const TRIES: f32 = 1.4;
const TRIES_IN_LOOP: f32 = 2.0;
const TRIES_TO_LEAVE_LOOP: f32 = 6.0;
/// Conditions along a path tend to agree, so a product of their odds is too low. This root lifts it.
const CORRELATION: f32 = 0.75;
/// The cost assumed of a function that has not been read, and how much cost counts.
const USUAL_COST: f32 = 300.0;
const COST_EXPONENT: f32 = 0.3;
/// Functions less likely than this are left alone.
const COLD: f32 = 0.02;
/// A smaller change of a function's weight does not spread.
const NOTICEABLE: f32 = 0.05;
/// How many calls deep one change spreads at once.
const DEPTH: u32 = 4;
/// A function's later sites are ignored, as each first call from it costs time for all of them.
const MOST_SITES: usize = 2048;
/// How many of the innermost running functions are searched for a caller.
const CALLERS_SEARCHED: usize = 64;

#[derive(Clone, Debug, Default)]
struct Function {
    body: Option<Body>,
    /// One for each site of the body.
    votes: Vec<Vote>,
    /// The sum of the votes for this function, as a rate: its chance is `1 - exp(-support)`.
    support: f32,
    /// The weight with which `votes` were last cast.
    weight: f32,
    stage: Stage,
    /// Whether it has been handed out by [`Ranking::take`].
    taken: bool,
    /// Its key in the queue, while it is there.
    rank: Option<u32>,
    /// The function that ran most recently among those that name this one.
    caller: Option<Node>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Stage {
    #[default]
    NotEntered,
    Running,
    Returned,
}

#[derive(Clone, Copy, Debug)]
struct Vote {
    callee: Node,
    /// The chance of this call if its function runs.
    chance: f32,
    cast: f32,
}

/// The state of one run. Functions are numbered from zero.
#[derive(Clone, Debug)]
pub struct Ranking {
    functions: Vec<Function>,
    queue: BTreeSet<(u32, Reverse<Node>)>,
    /// The functions thought to be running, the innermost last.
    stack: Vec<Node>,
}

impl Ranking {
    pub fn new(functions: usize) -> Self {
        Self { functions: vec![Function::default(); functions], queue: BTreeSet::new(), stack: Vec::new() }
    }

    /// Says that a function will be called from outside, as `main` is.
    pub fn expect(&mut self, function: Node) {
        self.functions[function as usize].support += rate(1.0);
        self.reconsider(function, DEPTH);
    }

    /// Adds what has been found out about a function, whether it has run or not.
    pub fn learn(&mut self, function: Node, mut body: Body) {
        let known = &mut self.functions[function as usize];
        if known.body.is_some() {
            return;
        }
        body.sites.truncate(MOST_SITES);
        let chances = body.chances_from(0);
        known.votes = (body.sites.iter().zip(chances))
            .map(|(site, chance)| Vote { callee: site.callee, chance, cast: 0.0 })
            .collect();
        known.body = Some(body);
        self.recount(function);
    }

    /// Notes a function's first call.
    pub fn enter(&mut self, function: Node) {
        if let Some(caller) = self.likely_caller(function) {
            if self.functions[caller as usize].stage == Stage::Running {
                while let Some(returned) = self.stack.pop_if(|top| *top != caller) {
                    self.functions[returned as usize].stage = Stage::Returned;
                    self.recount(returned);
                }
            }
            self.functions[caller as usize].advance_to(function);
            self.push(caller);
        }
        self.push(function);
    }

    /// Removes and returns the best guess. Cold functions are never returned.
    pub fn take(&mut self) -> Option<Node> {
        let (_, Reverse(function)) = self.queue.pop_last()?;
        let best = &mut self.functions[function as usize];
        (best.rank, best.taken) = (None, true);
        Some(function)
    }

    /// Puts a taken function back if, now that its cost is known, another is clearly better.
    pub fn put_back(&mut self, function: Node) -> bool {
        let rank = self.functions[function as usize].worth();
        let best = self.queue.last().map_or(0.0, |best| f32::from_bits(best.0));
        let is_outranked = rank < best / 2.0;
        if is_outranked {
            self.functions[function as usize].taken = false;
            self.reconsider(function, 0);
        }
        is_outranked
    }

    fn likely_caller(&self, function: Node) -> Option<Node> {
        let calls = |caller: &Node| {
            let body = self.functions[*caller as usize].body.as_ref();
            let mut sites = body.iter().flat_map(|body| &body.sites);
            sites.any(|site| site.callee == function)
        };
        let mut running = self.stack.iter().rev().take(CALLERS_SEARCHED).copied();
        running.find(calls).or(self.functions[function as usize].caller)
    }

    fn push(&mut self, function: Node) {
        let stage = &mut self.functions[function as usize].stage;
        if std::mem::replace(stage, Stage::Running) != Stage::Running {
            self.stack.push(function);
        }
        self.recount(function);
    }

    fn recount(&mut self, function: Node) {
        self.functions[function as usize].weight = -1.0;
        self.reconsider(function, DEPTH);
    }

    /// Brings a function's place in the queue up to date, and its votes if they have moved much.
    fn reconsider(&mut self, id: Node, depth: u32) {
        let function = &mut self.functions[id as usize];
        if let Some(rank) = function.rank.take() {
            self.queue.remove(&(rank, Reverse(id)));
        }
        if function.stage == Stage::NotEntered && !function.taken && function.chance() >= COLD {
            // Positive floats are ordered like their bits.
            let rank = function.worth().to_bits();
            function.rank = Some(rank);
            self.queue.insert((rank, Reverse(id)));
        }
        let weight = match function.stage {
            Stage::NotEntered => function.chance() * FADING,
            Stage::Running => 1.0,
            Stage::Returned => RETURNED,
        };
        if depth == 0 || (weight - function.weight).abs() < NOTICEABLE {
            return;
        }
        function.weight = weight;
        let has_run = function.stage != Stage::NotEntered;
        let mut changed = Vec::new();
        for index in 0..function.votes.len() {
            let vote = &mut self.functions[id as usize].votes[index];
            let (callee, cast) = (vote.callee, rate(vote.chance * weight));
            let change = cast - std::mem::replace(&mut vote.cast, cast);
            let function = &mut self.functions[callee as usize];
            if function.stage == Stage::NotEntered && callee != id {
                function.support = (function.support + change).max(0.0);
                function.caller = has_run.then_some(id).or(function.caller);
                changed.extend((change != 0.0).then_some(callee));
            }
        }
        changed.sort_unstable();
        changed.dedup();
        for callee in changed {
            self.reconsider(callee, depth - 1);
        }
    }
}

/// The rate of events at which at least one happens with this chance. Such rates add up.
fn rate(chance: f32) -> f32 {
    -(1.0 - chance.min(0.98)).ln()
}

impl Function {
    fn chance(&self) -> f32 {
        1.0 - (-self.support).exp()
    }

    /// A costly function should start early: it is the longest stall if it comes too late.
    fn worth(&self) -> f32 {
        let cost = self.body.as_ref().map_or(USUAL_COST, |body| body.cost.max(1) as f32);
        self.chance() * (cost / USUAL_COST).powf(COST_EXPONENT)
    }

    /// Takes in that this function has reached a call of `callee`.
    fn advance_to(&mut self, callee: Node) {
        let Some(body) = &self.body else { return };
        let calls = (0..self.votes.len()).filter(|&index| self.votes[index].callee == callee);
        let likeliest = calls.rev().max_by_key(|&index| self.votes[index].chance.to_bits());
        let Some(reached) = likeliest.filter(|&index| body.sites[index].table_size.is_none()) else {
            return;
        };
        let block = body.sites[reached].block;
        let chances = body.chances_from(block);
        for ((vote, site), ahead) in self.votes.iter_mut().zip(&body.sites).zip(chances) {
            let comes_again = body.loops.innermost(site.block).is_some();
            let kept = if comes_again { 1.0 } else { PASSED };
            vote.chance = ahead.max(vote.chance * kept);
        }
    }
}

impl Body {
    /// For each site, the chance that its callee is called once `start` has been reached.
    fn chances_from(&self, start: Node) -> Vec<f32> {
        let mut reach = vec![0.0; self.graph.node_count()];
        reach[start as usize] = 1.0f32;
        for &block in &self.order[self.position[start as usize] as usize..] {
            // Where paths join, the sum can be no more than the chance of the block where they parted.
            let above = self.dominators.immediate(block).filter(|&above| self.dominators.dominates(start, above));
            let here = reach[block as usize].min(above.map_or(1.0, |above| reach[above as usize]));
            reach[block as usize] = here;
            if here == 0.0 {
                continue;
            }
            let tries = if self.loops.depth(block) > 0 { TRIES_IN_LOOP } else { TRIES };
            for (edge, &to) in self.graph.edges_from(block).zip(self.graph.successors(block)) {
                if self.is_forward(block, to) {
                    let tries = if self.loops.is_exit_edge(block, to) { TRIES_TO_LEAVE_LOOP } else { tries };
                    let probability = self.frequencies.probability(edge) as f32 / ENTRY as f32;
                    reach[to as usize] += here * (1.0 - (1.0 - probability).powf(tries));
                }
            }
        }
        let chance = |site: &Site| {
            let share = site.table_size.map_or(1.0, |size| THROUGH_POINTER / (size.max(1) as f32).sqrt());
            reach[site.block as usize].powf(CORRELATION) * share
        };
        self.sites.iter().map(chance).collect()
    }
}
