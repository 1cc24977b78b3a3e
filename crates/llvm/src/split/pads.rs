//! Merging landing pads that do the same.
//!
//! A landing pad cannot leave its function, and compilers make one for nearly every `invoke`. Many
//! only hand the exception to the same phi.

use hotcold_ir::{Block, Function, Instruction, Opcode, Value};
use rustc_hash::FxHashMap;

use crate::report::Report;
use crate::shim;

/// What a pad gives to a phi of its successor.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Given {
    Exception,
    Member(u32),
    Other(Value),
}

pub fn merge_identical(function: Function, report: &mut Report) {
    let mut merged = false;
    for join in function.blocks() {
        let pads: Vec<(Block, Instruction)> =
            join.predecessors().filter_map(|block| Some((block, forwarding_pad(block, join)?))).collect();
        if pads.len() < 2 {
            continue;
        }
        let mut given: FxHashMap<Block, Vec<Given>> = pads.iter().map(|&(block, _)| (block, Vec::new())).collect();
        for (value, source) in join.phis().flat_map(|phi| phi.incoming()) {
            if let Some(list) = given.get_mut(&source) {
                list.push(match value.as_instruction().filter(|own| own.block() == source) {
                    Some(own) => own.extracted_member().map_or(Given::Exception, Given::Member),
                    None => Given::Other(value),
                });
            }
        }
        // A pad whose value comes round a loop must stay apart from the pads inside that loop.
        let is_carried = |(value, source): (Value, Block)| {
            value.as_instruction().is_some_and(|own| own.block() != source && given.contains_key(&own.block()))
        };
        if join.phis().flat_map(|phi| phi.incoming()).any(is_carried) {
            continue;
        }
        let mut first_of_kind = FxHashMap::default();
        for (block, pad) in pads {
            let kind = (pad.is_cleanup_pad(), pad.operands().collect::<Vec<_>>(), &given[&block]);
            let first = *first_of_kind.entry(kind).or_insert(block);
            if first != block {
                report.done("PadMerged", pad, || {
                    format!("a landing pad of {} is merged with an identical one", function.display_name())
                });
                block.redirect_predecessors(|_| Some(first));
                merged = true;
            }
        }
    }
    if merged {
        shim::remove_dead_blocks(function);
    }
}

/// The pad of `block`, if that does nothing but pass the exception to the phis of `join`.
fn forwarding_pad(block: Block, join: Block) -> Option<Instruction> {
    let pad = block.instructions().next().filter(|first| first.is(Opcode::LLVMLandingPad))?;
    let forwards = |at: Instruction| {
        let reads_pad = at == pad || (at.extracted_member().is_some() && at.operand(0) == pad.value());
        let is_received =
            |user: Instruction| user.block() == block || (user.block() == join && user.is(Opcode::LLVMPHI));
        reads_pad && at.using_instructions().all(is_received)
    };
    let is_jump = |at: Instruction| at.is(Opcode::LLVMBr) && at.condition().is_none();
    block.instructions().all(|at| is_jump(at) || forwards(at)).then_some(pad)
}
