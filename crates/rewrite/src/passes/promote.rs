//! Promotes indirect calls and jumps: compares the target with the usual ones, and goes to those directly.
//!
//! ```text
//! call through X        compare X with f
//!                       if equal: call f
//!                       else:     call through X
//! ```

use super::context::{Context, Tally};
use crate::emit::Symbol;
use crate::ir::{Body, Builder, Call, Callee, Edge, End, Instruction, Op, Target, Targets};
use hotcold_binary::cfg::Indirect;
use hotcold_counts::Inlinable;
use hotcold_ids::InputAddr;
use hotcold_isa::{Condition, FreeRegister, Operand, Operation, Scratch};
use hotcold_profile::TARGET_SLOTS;
use hotcold_profile::origins::OriginKind;

/// A target is promoted if it has one in so many of the calls that are left.
const CALLS_PER_HIT: u64 = 5;

/// A function that an indirect call or jump reaches, and how often.
type Candidate = (InputAddr, u64);

/// `own_part` is what callers may inline of this function. Targets that are not promoted get a hint.
pub fn promote_calls(body: &mut Body, context: &Context, own_part: Option<&Inlinable>, tally: &mut Tally) {
    let select = |instruction: &Instruction, count| match instruction.op {
        Op::Call(ref call @ Call { callee: Callee::Indirect(indirect, targets), .. }) => {
            let candidates = candidates(context, call, targets, count);
            (!candidates.is_empty()).then(|| (call.clone(), indirect, candidates))
        }
        _ => None,
    };
    body.replace(select, |out, _, (call, indirect, candidates)| {
        let block = out.body.function.block_containing(call.site.start).filter(|_| call.is_original);
        let is_in_part = own_part.zip(block).is_some_and(|(part, block)| part.contains(block));
        let bouncing = promote(out, context, call, indirect, candidates, tally);
        tally.calls.bouncing += bouncing;
        tally.bouncing_in_part += if is_in_part { bouncing } else { 0 };
    });
}

fn candidates(context: &Context, call: &Call, targets: Targets, count: u64) -> Vec<Candidate> {
    let recorded = |at: InputAddr| context.recorded_in(at.byte()).iter().map(|call| (call.to, call.count));
    match targets {
        Targets::Recorded if count > 0 => recorded(call.site.start).collect(),
        // This caller is taken to have its share of each target.
        Targets::Shared { jump, runs } => {
            let share = |hits: u64| (u128::from(hits.min(runs)) * u128::from(count) / u128::from(runs.max(1))) as u64;
            recorded(jump).map(|(target, hits)| (target, share(hits))).collect()
        }
        Targets::OwnDefinition(slot) => {
            context.binary.own_definition(slot).map(|own| (own, count)).into_iter().collect()
        }
        Targets::Recorded | Targets::Settled => Vec::new(),
    }
}

/// Writes one call anew, and returns how many of its runs still bounce.
fn promote(
    out: &mut Builder,
    context: &Context,
    call: Call,
    indirect: Indirect,
    mut candidates: Vec<Candidate>,
    tally: &mut Tally,
) -> u128 {
    let (caller, state, count) = (out.body.function, out.state, out.count());
    let is_wanted = context.options.levers.promote_indirect && !indirect.flags_live;
    let usual_scratch = usual_scratch(out, context, indirect);
    let mut free =
        (call.depth == 0 && !indirect.is_jump).then(|| free_register(out, &call, indirect.operand)).flatten();
    candidates.retain(|&(target, _)| {
        context.lifted(target).map(|callee| &callee.function).is_some_and(|callee| {
            !callee.block(callee.entry).flags_live_in && (callee.id != caller.id || !indirect.is_jump)
        })
    });
    candidates.sort_by_key(|&(target, count)| (std::cmp::Reverse(count), target));

    let (mut left, mut bouncing, mut after) = (count, 0, None);
    for (rank, (target, hits)) in (0..).zip(candidates) {
        let (hits, bounces) = (hits.min(left), context.is_copied(target));
        // The processor predicts an indirect call well, so only a saved bounce or inlining pays.
        let inlines = || !indirect.is_jump && context.worth_inlining(caller, target, hits).is_some();
        let pays =
            is_wanted && rank < TARGET_SLOTS && context.is_usual(hits, left / CALLS_PER_HIT) && (bounces || inlines());
        let scratch = free.as_ref().map(|free| Scratch::Free(free.register)).or(usual_scratch);
        let Some(scratch) = scratch.filter(|_| pays) else {
            bouncing += if bounces { u128::from(hits) } else { 0 };
            out.write(Op::Hint(target, hits));
            continue;
        };
        tally.calls.promoted += u128::from(hits);
        left -= hits;
        let comparison = Operation::CompareWithAddress { operand: indirect.operand, address: target, scratch };
        match free.take() {
            Some(free) => compare_early(out, comparison, free),
            None => out.add(comparison),
        }
        let (hit, miss) = out.fork(Condition::EQUAL, hits, left);
        out.begin(hit, hits, state);
        let onward = if indirect.is_jump {
            Symbol::Code(target).into()
        } else {
            out.write(Op::Call(Call { callee: Callee::Direct(target), is_original: false, ..call.clone() }));
            out.set_origin(OriginKind::Added, call.site.end);
            Target::Block(*after.get_or_insert_with(|| out.reserve()))
        };
        out.end(End::Jump(Edge { to: onward, count: hits }));
        out.begin(miss, left, state);
        out.set_origin(OriginKind::Replaced, call.site.start);
    }
    out.write(Op::Call(Call { callee: Callee::Indirect(indirect, Targets::Settled), ..call.clone() }));
    out.set_origin(OriginKind::Added, call.site.end);
    if let Some(after) = after {
        out.jump(after, left);
        out.begin(after, count, state);
    }
    bouncing
}

/// How a comparison gets hold of the address where no register is free, if it can.
fn usual_scratch(out: &Builder, context: &Context, indirect: Indirect) -> Option<Scratch> {
    if !out.body.elf.position_independent {
        return Some(Scratch::Unneeded);
    }
    // Nothing lives below the stack pointer at a call, or at a jump to a function that the loader names.
    let calls = !indirect.is_jump
        || matches!(indirect.operand, Operand::Slot(slot) if context.binary.relocations.slots.contains_key(&slot));
    (calls && out.allows_call() && !out.may_throw_from(indirect.operand)).then_some(Scratch::Saved)
}

/// A register that the instructions just before a call overwrite, if the comparison needs one.
fn free_register(out: &Builder, call: &Call, operand: Operand) -> Option<FreeRegister> {
    let (elf, unwind) = (out.body.elf, &out.body.function.unwind);
    let before = out.last_run(call.site.start).filter(|_| elf.position_independent)?;
    let free = elf.arch.free_register(elf.bytes(before.clone()), before.start, operand)?;
    unwind.states_in(free.crossed[0].0.start..before.end).all(|change| change.1 == out.state).then_some(free)
}

/// Moves the instructions that overwrite the free register behind the comparison. They keep the flags.
fn compare_early(out: &mut Builder, comparison: Operation<Target>, free: FreeRegister) {
    let origin = out.origin;
    out.take_back(free.crossed[0].0.start);
    out.add(comparison);
    for (range, cleared) in free.crossed {
        out.set_origin(OriginKind::Replaced, range.start);
        match cleared {
            Some(register) => out.add(Operation::Clear(register)),
            None => out.copy(range, out.body.function),
        }
    }
    out.origin = origin;
}
