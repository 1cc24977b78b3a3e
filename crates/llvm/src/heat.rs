//! Which blocks are cold.

use hotcold_flow::coldness;
use hotcold_flow::dominators::Dominators;
use hotcold_flow::frequency::scale;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::cfg::Cfg;
use crate::ir::{Block, Call, Function, Instruction, Module, Opcode, Place, Value};
use crate::options::Options;
use crate::{names, size};

/// Without a profile, an edge is rare if it is taken once in so many times.
const RARE_BY_WEIGHT: u64 = 1000;
/// With one, an edge whose count is cold is rare if it is taken once in so many times.
const RARE_BY_PROFILE: u64 = 50;
/// An exit is rare if it ends one run of its loop in so many.
const RARE_EXIT: u64 = 32;
/// Under `stress`, one edge in so many is cold.
const STRESS_ODDS: u64 = 6;

/// What a call of some function says about its block.
#[derive(Clone, Copy, Default)]
struct Callee {
    means_failure: bool,
    reports_error: bool,
    inquires: bool,
    allocates: bool,
}

pub struct Heat<'a> {
    options: &'a Options,
    cold_count: Option<u64>,
    callees: FxHashMap<Function, Callee>,
    /// Functions of this module that always end by throwing, panicking or the like.
    failing: FxHashSet<Function>,
}

impl<'a> Heat<'a> {
    pub fn new(module: Module, options: &'a Options) -> Self {
        let by_name = |function: Function| Callee {
            means_failure: names::means_failure(function.name()),
            reports_error: names::reports_error(function.name()),
            inquires: names::inquires(function.name()),
            allocates: names::allocates(function.name()),
        };
        let named = module.functions().filter(|function| !function.is_intrinsic());
        let mut heat = Self {
            options,
            cold_count: module.cold_count(),
            callees: named.map(|function| (function, by_name(function))).collect(),
            failing: FxHashSet::default(),
        };
        heat.find_failing(module);
        heat
    }

    fn find_failing(&mut self, module: Module) {
        let mut waiting = module.definitions();
        waiting.retain(|function| !function.is_replaceable() && !function.blocks().any(Block::returns));
        let candidates: FxHashSet<Function> = waiting.iter().copied().collect();
        while let Some(function) = waiting.pop() {
            if self.failing.contains(&function) {
                continue;
            }
            let cfg = Cfg::new(function);
            let fails = |node| {
                let block = cfg.block(node);
                block.landing_pad().is_some() || calls(block).any(|call| self.is_failure(call))
            };
            if coldness::doomed(&cfg.graph, fails)[0] {
                self.failing.insert(function);
                let callers = function.calls().map(|call| call.block().function());
                waiting.extend(callers.filter(|caller| candidates.contains(caller)));
            }
        }
    }

    /// How often the profile saw the function called.
    pub fn entry_count(&self, function: Function) -> Option<u64> {
        self.cold_count.and(function.entry_count())
    }

    pub fn is_cold_count(&self, count: u64) -> bool {
        self.cold_count.is_some_and(|cold| count <= cold)
    }

    pub fn cold_blocks(&self, cfg: &Cfg) -> Vec<bool> {
        let (graph, function) = (&cfg.graph, cfg.function);
        let ends_are_normal = function.has("noreturn");
        let mut seeds: Vec<bool> = graph.nodes().map(|node| self.is_seed(cfg.block(node), ends_are_normal)).collect();
        let mut cold_edges = vec![false; graph.edge_count()];
        let entry_count = self.entry_count(function);
        if entry_count.is_some() || graph.nodes().any(|node| cfg.stated_weights(node).is_some()) {
            self.apply_weights(cfg, entry_count, &mut seeds, &mut cold_edges);
        }
        let spread =
            |seeds: &[bool], edges: &[bool]| coldness::spread(graph, |node| seeds[node as usize], |edge| edges[edge]);
        let known = spread(&seeds, &cold_edges);
        if known[0] {
            return known;
        }
        if let Some(seed) = self.options.stress {
            let mut dice = function.name().iter().fold(seed, |state, &letter| roll(state ^ u64::from(letter)));
            // On edges, since a cold block near the end would make the whole function cold.
            for edge in &mut cold_edges {
                dice = roll(dice);
                *edge |= (dice >> 32).is_multiple_of(STRESS_ODDS);
            }
            return spread(&seeds, &cold_edges);
        }
        // A profile knows better than any guess.
        if entry_count.is_some() || !self.options.error_paths || !self.guess_errors(cfg, &mut seeds, &mut cold_edges) {
            return known;
        }
        let guessed = spread(&seeds, &cold_edges);
        if is_plausible(cfg, &known, &guessed) { guessed } else { known }
    }

    fn callee(&self, call: Call) -> Callee {
        call.callee().and_then(|callee| self.callees.get(&callee)).copied().unwrap_or_default()
    }

    fn is_failure(&self, call: Call) -> bool {
        call.callee().is_some_and(|callee| self.failing.contains(&callee))
            || (call.has("noreturn")
                && (self.callee(call).means_failure || call.has("cold"))
                && !call.is_from_sanitizer())
    }

    fn is_seed(&self, block: Block, ends_are_normal: bool) -> bool {
        let terminator = block.terminator();
        let is_cold = |call: Call| match self.is_failure(call) {
            true => !ends_are_normal,
            false => call.has("cold") && !call.is_from_sanitizer(),
        };
        block.landing_pad().is_some()
            || terminator.is(Opcode::LLVMResume)
            || calls(block).any(is_cold)
            || (terminator.is(Opcode::LLVMUnreachable) && !ends_are_normal && !follows_noreturn_call(block))
    }

    fn apply_weights(&self, cfg: &Cfg, entry_count: Option<u64>, seeds: &mut [bool], cold_edges: &mut [bool]) {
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
        let busy = self.leading_to_counts(cfg, entry_count.is_some());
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
                cold_edges[edge] = weight == 0 || (rare && !usual_exit && !busy[to as usize]);
                if entry_count.is_some() && !self.is_cold_count(weight) && graph.predecessors(to).len() == 1 {
                    seeds[to as usize] = false;
                }
            }
        }
        if let Some(calls) = entry_count {
            for node in graph.nodes().filter(|&node| cfg.block(node).landing_pad().is_none()) {
                seeds[node as usize] &= self.is_cold_count(scale(calls, frequencies.block(node)));
            }
            seeds[0] |= calls == 0 && !busy[0];
        }
    }

    /// The blocks that dominate a branch which the profile saw often: they may be rare themselves,
    /// but they start a long loop.
    fn leading_to_counts(&self, cfg: &Cfg, profiled: bool) -> Vec<bool> {
        let mut busy = vec![false; cfg.graph.node_count()];
        if profiled {
            let dominators = Dominators::new(&cfg.graph);
            for &node in dominators.preorder().iter().rev() {
                let seen_often = |weights: Vec<u64>| !self.is_cold_count(weights.iter().sum());
                busy[node as usize] |= cfg.stated_weights(node).is_some_and(seen_often);
                if let Some(above) = dominators.immediate(node) {
                    busy[above as usize] |= busy[node as usize];
                }
            }
        }
        busy
    }

    /// Adds the error paths of code that has no exceptions. Returns whether there are any.
    fn guess_errors(&self, cfg: &Cfg, seeds: &mut [bool], cold_edges: &mut [bool]) -> bool {
        let mut any = false;
        for node in cfg.graph.nodes() {
            let block = cfg.block(node);
            if calls(block)
                .any(|call| self.reports_error(call) && !(call.has("noreturn") && cfg.function.has("noreturn")))
            {
                seeds[node as usize] = true;
                any = true;
            }
            if let Some(side) = self.failed_allocation(block.terminator()) {
                cold_edges[cfg.graph.edges_from(node).start + side] = true;
                any = true;
            }
        }
        any
    }

    fn reports_error(&self, call: Call) -> bool {
        if self.callee(call).reports_error || (!self.callee(call).inquires && passes_complaint(call)) {
            let is_question =
                call.ty().integer_bits() == Some(1) || call.using_instructions().any(|user| user.is(Opcode::LLVMICmp));
            return !is_question && !call.is_from_sanitizer();
        }
        let is_stderr = |value: Value| {
            value
                .as_instruction()
                .is_some_and(|load| load.is(Opcode::LLVMLoad) && load.operand(0).is_global_named("stderr"))
        };
        match call.callee().map(|callee| callee.name()) {
            Some(b"exit" | b"_exit" | b"_Exit") => {
                call.arguments().any(|status| status.as_integer().is_some_and(|status| status != 0))
            }
            Some(b"fprintf" | b"vfprintf" | b"fputs" | b"fwrite" | b"__fprintf_chk") => call.arguments().any(is_stderr),
            _ => false,
        }
    }

    /// The successor that a branch takes when an allocation has returned null.
    fn failed_allocation(&self, branch: Instruction) -> Option<usize> {
        let test = branch.condition()?.as_instruction()?;
        let when_equal = test.tests_equality()?;
        let call = test.operand(0).as_instruction()?.as_call()?;
        let allocates =
            call.ty().is_pointer() && (call.has_at(Place::Result, "noalias") || self.callee(call).allocates);
        (allocates && test.operand(1).is_null()).then_some(usize::from(!when_equal))
    }
}

fn passes_complaint(call: Call) -> bool {
    const LONGEST_MESSAGE: usize = 200;
    let strings = || call.arguments().filter_map(Value::as_string).filter(|text| text.len() <= LONGEST_MESSAGE);
    // A function that gets a truth value along with a message decides for itself whether to fail.
    let may_be_check = || call.arguments().any(|value| value.is_local() && is_truth_value(value));
    strings().any(|text| text.contains(&b' ')) && strings().any(names::is_complaint) && !may_be_check()
}

fn is_truth_value(value: Value) -> bool {
    let widened = value.as_instruction().filter(|at| at.is(Opcode::LLVMZExt)).map(|at| at.operand(0));
    widened.unwrap_or(value).ty().integer_bits() == Some(1)
}

fn calls(block: Block) -> impl Iterator<Item = Call> {
    block.instructions().filter_map(Instruction::as_call)
}

/// For a block that ends in `unreachable`: whether it is there because a call does not return.
fn follows_noreturn_call(block: Block) -> bool {
    let invokes = block.predecessors().filter_map(|before| before.terminator().as_call());
    // Assembly that jumps away, such as a context switch, is written the same way.
    calls(block).chain(invokes).any(|call| call.has("noreturn") || call.called().is_inline_assembly())
}

/// A guess that covers the entry, or most of a large function, has mistaken its usual path.
fn is_plausible(cfg: &Cfg, known: &[bool], guessed: &[bool]) -> bool {
    const SMALL: i64 = 256;
    let warm_size = |cold: &[bool]| -> i64 {
        let warm = cfg.graph.nodes().filter(|&node| !cold[node as usize]);
        warm.map(|node| size::of_block(cfg.block(node))).sum()
    };
    let left = warm_size(guessed);
    !guessed[0] && warm_size(known) - left <= left.max(SMALL)
}

fn roll(state: u64) -> u64 {
    state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(0x1405_7b7e_f767_814f)
}
