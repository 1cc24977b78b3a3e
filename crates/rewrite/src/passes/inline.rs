//! Copies a small callee, or the guard of a large one, into its hot callers.
//!
//! Only code that leaves the stack alone is taken (see [`Inlinable`]). It then needs no frame and cannot see its
//! return address. Wherever it would go on into the rest of the callee or into another function, the caller calls that.

use super::context::{Context, Tally};
use crate::emit::Symbol;
use crate::ir::{Body, Builder, Call, Callee, Edge, End, Instruction, NewBlockId, Op, Targets, exit_origin};
use hotcold_binary::cfg::{Destination, Exit, Indirect};
use hotcold_counts::{CountedFunction, Inlinable};
use hotcold_isa::Operation;
use hotcold_profile::COUNT_CAP;
use hotcold_profile::origins::OriginKind;

/// How many functions that end by calling one another are inlined in a row.
const DEEPEST: u8 = 3;

/// Returns whether it inlined anything. That may have brought new calls in, for all passes to look at.
pub fn inline<'f>(body: &mut Body<'f>, context: &Context<'f>, tally: &mut Tally) -> bool {
    let (caller, known) = (body.function, tally.inlined.len());
    let select = |instruction: &Instruction, count| match instruction.op {
        Op::Call(ref call @ Call { callee: Callee::Direct(callee), depth: ..DEEPEST, .. }) => {
            Some((context.worth_inlining(caller, callee, count)?, call.clone()))
        }
        _ => None,
    };
    body.replace(select, |out, _, ((callee, part), call)| {
        tally.calls.inlined += if call.depth == 0 { u128::from(out.count()) } else { 0 };
        tally.inlined.push((callee.function.address(), out.count()));
        write_part(out, callee, part, &call);
    });
    tally.inlined.len() > known
}

fn write_part<'f>(out: &mut Builder<'_, 'f>, callee: &'f CountedFunction<'f>, part: &Inlinable, call: &Call) {
    let (CountedFunction { function, counts, .. }, state, count) = (callee, out.state, out.count());
    // Each block is taken to run as often for a call from here as for any other.
    let share = |all: u64| {
        (u128::from(all) * u128::from(count)).div_ceil(counts.entries(function).into()).min(COUNT_CAP.into()) as u64
    };
    let copies: Vec<NewBlockId> = part.blocks.iter().map(|_| out.reserve()).collect();
    let after = out.reserve();
    // Where control leaves the part otherwise than by returning: the block that makes a call instead, and its count.
    let (mut direct, mut indirect) = (Vec::<(Destination, NewBlockId, u64)>::new(), Vec::new());
    let mut edge = |out: &mut Builder, to: Destination, count: u64| {
        if let Some(index) = to.block().and_then(|block| part.blocks.binary_search(&block).ok()) {
            return Edge::to_block(copies[index], count);
        }
        let index = direct.iter().position(|exit| exit.0 == to).unwrap_or_else(|| {
            direct.push((to, out.reserve(), 0));
            direct.len() - 1
        });
        direct[index].2 += count;
        Edge::to_block(direct[index].1, count)
    };
    let tail_call =
        |callee| Op::Call(Call { callee, site: call.site.clone(), is_original: false, depth: call.depth + 1 });

    let enter = edge(out, Destination::Block(function.entry), count);
    out.end(End::Jump(enter));
    out.inlined_at = Some(call.site.start);
    for (&id, &copy) in part.blocks.iter().zip(&copies) {
        let (block, runs, [next_count, taken_count]) =
            (function.block(id), share(counts.blocks[id]), counts.edges[id].map(share));
        out.begin(copy, runs, state);
        if let Some((at, jump)) = Inlinable::indirect_jump(function, id) {
            let (caller, targets) = (out.reserve(), Targets::Shared { jump: at, runs: counts.blocks[id] });
            indirect.push((tail_call(Callee::Indirect(Indirect { is_jump: false, ..jump }, targets)), caller, runs));
            out.copy(block.body.start..at, function);
            out.jump(caller, runs);
            continue;
        }
        out.copy(block.body.clone(), function);
        let (kind, old) = exit_origin(function, block);
        out.set_origin(kind, old);
        let end = match block.exit {
            Exit::Next(next) => End::Jump(edge(out, next, runs)),
            Exit::Branch { condition, taken, next } => {
                End::Branch { condition, taken: edge(out, taken, taken_count), next: edge(out, next, next_count) }
            }
            _ => End::Jump(Edge::to_block(after, runs)),
        };
        out.end(end);
    }
    out.inlined_at = None;

    let direct = direct.into_iter().map(|(to, caller, count)| match to {
        Destination::Block(_) => {
            (Op::New(Operation::Call(Symbol::Code(function.address_of(to)).into())), caller, count)
        }
        Destination::Outside(next) => (tail_call(Callee::Direct(next)), caller, count),
    });
    for (op, caller, count) in direct.chain(indirect) {
        out.begin(caller, count, state);
        out.set_origin(OriginKind::Replaced, call.site.start);
        out.write(op);
        out.set_origin(OriginKind::Added, call.site.end);
        out.jump(after, count);
    }
    out.begin(after, count, state);
}
