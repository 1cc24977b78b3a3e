//! A function's best guard, and what inlining it would save.

use std::cell::OnceCell;

use hotcold_flow::dominators::Dominators;
use hotcold_flow::frequency::ENTRY;
use hotcold_flow::guards::{Guard, Limits, find_guards};
use hotcold_flow::loops::Loops;
use hotcold_ir::{Block, Cfg, Function, Instruction, Opcode, Value};
use rustc_hash::FxHashSet;

use crate::extract;
use crate::heat::Heat;
use crate::movable::{self, Untouchable};
use crate::options::Options;
use crate::shim;
use crate::size;

/// The largest body, in bytes, that may be repeated in each module with a copy of its function.
const LARGEST_REPEATED_BODY: i64 = 1024;
/// The bytes of stack that a guard may add to each caller's frame. A caller may be deep in a recursion.
const LARGEST_FRAME: u64 = 128;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Untouchable(#[from] Untouchable),
    #[error("the linker or the loader may replace it")]
    Replaceable,
    #[error("it takes vectors, or a variable number of arguments")]
    Parameters,
    #[error("its body depends on its frame, its labels, the place of a call or its way of unwinding")]
    Pinned,
    #[error("its body is large, and every module that uses it would keep a copy")]
    Repeated,
    #[error("its guard would enlarge the stack frames of its callers")]
    Frame,
    #[error("it would not save instructions")]
    NoGain,
}

pub struct Candidate {
    pub function: Function,
    pub body: Vec<Block>,
    /// The guard's dead ends, which the body copies instead of returning to them.
    pub copied: Vec<Block>,
    /// Bytes of the guard, with what it passes on beyond the function's own arguments.
    pub size: i64,
    /// Bytes of the stack slots that stay with the guard.
    frame: u64,
    /// The chance of an early return, out of [`ENTRY`].
    pub early: u64,
    /// Instructions saved by an average call, in units of 1 / [`ENTRY`].
    pub saving: i64,
    /// Instructions that the split adds to an average call which is not inlined, in the same units.
    pub toll: i64,
}

impl Candidate {
    /// `Ok(None)` if the function has no guard.
    pub fn find(function: Function, heat: &Heat, options: &Options) -> Result<Option<Self>, Refusal> {
        if function.has("optnone") {
            return Ok(None);
        }
        if shim::is_replaceable(function) {
            return Err(Refusal::Replaceable);
        }
        shim::remove_dead_blocks(function);
        let cfg = Cfg::new(function);
        let dominators = Dominators::new(&cfg.graph);
        let limits = Limits { blocks: options.guard_blocks, size: options.guard_instructions };
        let lengths = vec![OnceCell::new(); cfg.graph.node_count()];
        let length = |node| *lengths[node as usize].get_or_init(|| guard_length(cfg.block(node)));
        let guards = find_guards(&cfg.graph, &dominators, limits, length, |node| cfg.block(node).returns());
        if guards.is_empty() {
            return Ok(None);
        }
        movable::check_function(function)?;
        if let Some(mark) = ["noinline", "cold"].into_iter().find(|mark| function.has(mark)) {
            return Err(Untouchable::Marked(mark).into());
        }
        if function.is_variadic() || function.parameters().any(|value| value.ty().holds_vector()) {
            return Err(Refusal::Parameters);
        }
        if function.has_copies() && !options.force && size::of_function(function) > LARGEST_REPEATED_BODY {
            return Err(Refusal::Repeated);
        }
        if !function.blocks().skip(1).all(movable::can_move) || !movable::has_itanium_unwinding(function) {
            return Err(Refusal::Pinned);
        }

        let cold = heat.cold_blocks(&cfg);
        let frequencies = cfg.frequencies(&Loops::new(&cfg.graph, &dominators), |node| cold[node as usize]);
        let measured = options.force || heat.profile.entry_count(function).is_some();
        let weigh = |guard: &Guard| {
            let edges = guard.blocks.iter().flat_map(|&from| {
                cfg.graph.edges_from(from).zip(cfg.graph.successors(from)).map(move |(edge, &to)| (from, edge, to))
            });
            let late: u64 =
                edges.filter(|&(_, _, to)| to == guard.body).map(|(from, edge, _)| frequencies.edge(from, edge)).sum();
            Self::new(
                function,
                cfg.blocks(&guard.blocks),
                cfg.blocks(dominators.dominated(guard.body)),
                ENTRY.saturating_sub(late),
                measured,
            )
        };
        let small: Vec<_> = guards.iter().map(weigh).filter(|candidate| candidate.frame <= LARGEST_FRAME).collect();
        if small.is_empty() {
            return Err(Refusal::Frame);
        }
        let worthwhile = small.into_iter().filter(|candidate| options.force || candidate.saving > 0);
        // A guard that the profile has measured may be as long as it likes; a guess should be short.
        let merit = |candidate: &Self| {
            if measured { candidate.saving } else { candidate.saving / (candidate.size + 16) }
        };
        worthwhile.max_by_key(merit).map(Some).ok_or(Refusal::NoGain)
    }

    fn new(function: Function, guard: Vec<Block>, body: Vec<Block>, early: u64, is_measured: bool) -> Self {
        let in_body = |block| !guard.contains(&block);
        let stays = |at: &Instruction| at.is(Opcode::LLVMAlloca) && !extract::is_used_only_in(*at, in_body);
        let slots: Vec<_> = function.entry().instructions().filter(stays).collect();
        let has_frame = !slots.is_empty();
        let from_guard =
            |value: &Value| value.as_instruction().is_some_and(|at| !in_body(at.block()) && !at.is(Opcode::LLVMAlloca));
        let operands = body.iter().flat_map(|block| block.instructions()).flat_map(|at| at.operands());
        let extra =
            operands.filter(from_guard).map(extract::origin).filter(from_guard).collect::<FxHashSet<_>>().len() as i64;

        let calls = |blocks: &[Block]| {
            blocks.iter().flat_map(|block| block.instructions()).filter(|&at| at.is_real_call()).count() as i64
        };
        // An early return skips the call, its arguments and the return, and often the saving and
        // restoring of registers for the body's own calls.
        let registers = if calls(&guard) > 0 { 0 } else { calls(&body).min(3) };
        let skipped = 2 + function.parameters().count().min(3) as i64 + 2 * registers;
        // A late one passes more arguments, and may have to come back to finish.
        let finishes = guard
            .iter()
            .any(|block| block.predecessors().any(in_body) && block.body().any(|at| size::of_instruction(at) > 2));
        // Many early returns handle a rare case, such as the end of the input. Where a wrong guess is
        // dear, it counts half.
        let early = if !is_measured && (finishes || has_frame) { early / 2 } else { early };
        let added = extra + if finishes { 2 } else { 0 } + if has_frame { 4 } else { 0 } + 2 * calls(&guard).min(1);
        Self {
            function,
            size: guard.iter().map(|&block| size::of_block(block)).sum::<i64>() + extra * size::MOVE,
            copied: guard.iter().copied().filter(|&block| extract::is_small_dead_end(block)).collect(),
            frame: slots.iter().filter_map(|slot| slot.slot_bytes()).fold(0, u64::saturating_add),
            body,
            early,
            toll: (1 + added) * (ENTRY - early) as i64,
            saving: skipped * early as i64 - added * (ENTRY - early) as i64,
        }
    }
}

/// The number of instructions that emit code, if the block may be part of a guard.
fn guard_length(block: Block) -> Option<u64> {
    // How a vector is passed to the body would depend on the features of whoever inlined the guard.
    let is_own = |at: Instruction| at.block() == block && !at.is(Opcode::LLVMPHI);
    let keeps_vectors = |at: Instruction| {
        let is_foreign = |value: Value| value.is_local() && !value.as_instruction().is_some_and(is_own);
        (!at.ty().holds_vector() || at.using_instructions().all(is_own))
            && !at.operands().any(|value| value.ty().holds_vector() && is_foreign(value))
    };
    let allowed = |at: Instruction| at.is_stack_slot() || (movable::can_move_instruction(at) && keeps_vectors(at));
    (!movable::handles_exceptions(block) && block.instructions().all(allowed))
        .then(|| block.body().filter(|&at| size::of_instruction(at) > 0).count() as u64)
}
