//! Which blocks are cold.

mod weights;

use hotcold_flow::coldness;
use hotcold_ir::{Block, Call, Cfg, Function, Instruction, Module, Opcode, Place, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::options::Options;
use crate::shim;
use crate::{names, size};
use weights::Profile;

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
    pub profile: Profile,
    callees: FxHashMap<Function, Callee>,
    /// Functions of this module that always end by throwing, panicking or the like.
    failing: FxHashSet<Function>,
}

impl<'a> Heat<'a> {
    pub fn new(module: Module, options: &'a Options) -> Self {
        let by_name = |function: Function| Callee {
            means_failure: names::means_failure(function.name()),
            // An error that is a real number is a quantity, as in `mean_squared_error`.
            reports_error: names::reports_error(function.name()) && !function.result_type().is_real(),
            inquires: names::inquires(function.name()),
            allocates: names::allocates(function.name()),
        };
        let named = module.functions().filter(|function| !function.is_intrinsic());
        let mut heat = Self {
            options,
            profile: Profile::of(module),
            callees: named.map(|function| (function, by_name(function))).collect(),
            failing: FxHashSet::default(),
        };
        heat.find_failing(module);
        heat
    }

    fn find_failing(&mut self, module: Module) {
        let mut waiting = module.definitions();
        waiting.retain(|function| !shim::is_replaceable(*function) && !function.blocks().any(Block::returns));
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

    /// Whether the function is there to report errors, by the same guess that makes its calls cold.
    pub fn is_error_routine(&self, function: Function) -> bool {
        self.options.error_paths
            && self.callees.get(&function).is_some_and(|callee| callee.reports_error)
            && function.result_type().integer_bits() != Some(1)
            && !function.has("hot")
            && self.profile.entry_count(function).is_none()
    }

    pub fn cold_blocks(&self, cfg: &Cfg) -> Vec<bool> {
        let (graph, function) = (&cfg.graph, cfg.function);
        let ends_are_normal = function.has("noreturn");
        let mut seeds: Vec<bool> = graph.nodes().map(|node| self.is_seed(cfg.block(node), ends_are_normal)).collect();
        let mut cold_edges = vec![false; graph.edge_count()];
        let entry_count = self.profile.entry_count(function);
        if entry_count.is_some() || graph.nodes().any(|node| cfg.stated_weights(node).is_some()) {
            self.profile.apply_weights(cfg, entry_count, &mut seeds, &mut cold_edges);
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
                .is_some_and(|load| load.is(Opcode::LLVMLoad) && load.operand(0).is_variable_named("stderr"))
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
