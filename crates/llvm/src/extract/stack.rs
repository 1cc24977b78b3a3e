//! Stack slots and their lifetime markers.
//!
//! A marker must be in the function of its slot. A slot that only the region uses, and whose
//! contents do not outlive the call, moves along. Any other stays, and is passed by address.

use hotcold_ir::{Block, Builder, Function, Instruction, Opcode, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::shape::Shape;

/// Whether no callee can have been given an address in this function's frame.
pub fn is_unused(function: Function) -> bool {
    let takes_stack = |at: Instruction| {
        at.is(Opcode::LLVMAlloca)
            || at.calls_intrinsic("llvm.frameaddress")
            || at.calls_intrinsic("llvm.addressofreturnaddress")
    };
    !function.is_variadic() && !function.any_parameter_has("byval") && !function.instructions().any(takes_stack)
}

/// Whether the slot is used nowhere else, except by markers and by constant offsets that are not.
pub fn is_used_only_in(slot: Instruction, is_inside: impl Fn(Block) -> bool) -> bool {
    let mut waiting = vec![slot];
    while let Some(pointer) = waiting.pop() {
        for user in pointer.using_instructions().filter(|user| !is_inside(user.block())) {
            if user.is_constant_offset() {
                waiting.push(user);
            } else if !user.is_lifetime_marker() {
                return false;
            }
        }
    }
    true
}

/// Returns the slots that are to move. Leaves in the region no markers but theirs.
pub fn divide(shape: &Shape, after_call: Instruction) -> Vec<Instruction> {
    let exits: Vec<Block> = shape.exits().map(|(_, target)| target).collect();
    let nothing_follows = exits.iter().all(|&exit| only_returns(exit));
    let mut seen = FxHashSet::default();
    let operands = shape.instructions().flat_map(|at| at.operands()).filter_map(|value| value.as_instruction());
    let slots: Vec<Instruction> = operands.filter(|&slot| slot.is(Opcode::LLVMAlloca) && seen.insert(slot)).collect();
    let mut markers: FxHashMap<Value, Vec<Instruction>> = FxHashMap::default();
    for marker in shape.instructions().filter(|at| at.is_lifetime_marker()) {
        markers.entry(marker.operand(0)).or_default().push(marker);
    }
    let mut moving = Vec::new();
    for slot in slots {
        let inside = markers.remove(&slot.value()).unwrap_or_default();
        let all = || slot.using_instructions().filter(|user| user.is_lifetime_marker());
        let erase_all = || all().collect::<Vec<_>>().into_iter().for_each(Instruction::erase);
        let all_inside = || all().all(|marker| shape.contains(marker.block()));
        let moves = slot.is_stack_slot()
            && is_used_only_in(slot, |block| shape.contains(block))
            && (nothing_follows || (all_inside() && dies_inside(shape, &inside)))
            && erase_offsets_outside(shape, slot);
        if moves {
            if !all_inside() {
                erase_all();
            }
            moving.push(slot);
        } else if inside.iter().any(|&marker| is_start(marker)) {
            // A start cannot be hoisted: it would discard the contents on paths that skipped it.
            // Without markers the slot is always live, and shares its memory with nothing.
            erase_all();
        } else {
            // With one end left, code generation takes every use for a start. It would then see all
            // the arguments of the call as live together, and share memory among none of them.
            if let Some(&end) = inside.first().filter(|_| exits.is_empty()) {
                Builder::before(after_call).copy(end);
            }
            inside.into_iter().for_each(Instruction::erase);
        }
    }
    moving
}

fn is_start(marker: Instruction) -> bool {
    marker.calls_intrinsic("llvm.lifetime.start")
}

/// Erases the unused offsets from `pointer` outside the region. Returns whether none is left.
fn erase_offsets_outside(shape: &Shape, pointer: Instruction) -> bool {
    let mut offsets = vec![pointer];
    let mut next = 0;
    while let Some(&base) = offsets.get(next) {
        offsets.extend(
            base.using_instructions().filter(|user| user.is_constant_offset() && !shape.contains(user.block())),
        );
        next += 1;
    }
    let mut erased_all = true;
    for offset in offsets.drain(1..).rev() {
        match offset.users().next() {
            None => offset.erase(),
            Some(_) => erased_all = false,
        }
    }
    erased_all
}

/// Whether control goes from this block straight to a return, and touches no memory on the way.
pub fn only_returns(block: Block) -> bool {
    const MOST_BLOCKS: usize = 6;
    let is_inert = |at: Instruction| {
        use Opcode::*;
        at.is_lifetime_marker()
            || matches!(at.opcode(), LLVMBr | LLVMRet | LLVMInsertValue | LLVMTrunc | LLVMZExt | LLVMSExt)
    };
    let only_successor = |block: &Block| block.successors().next().filter(|_| block.successors().count() == 1);
    let path = std::iter::successors(Some(block), only_successor).take(MOST_BLOCKS);
    path.take_while(|block| block.body().all(is_inert)).any(Block::returns)
}

/// Whether the slot of these markers has a start, and every path from a start to an exit an end.
fn dies_inside(shape: &Shape, markers: &[Instruction]) -> bool {
    let ends: FxHashSet<Instruction> = markers.iter().copied().filter(|&marker| !is_start(marker)).collect();
    let mut waiting: Vec<Instruction> = markers.iter().copied().filter(|&marker| is_start(marker)).collect();
    let has_start = !waiting.is_empty();
    let mut seen = FxHashSet::default();
    while let Some(from) = waiting.pop() {
        if std::iter::successors(Some(from), |at| at.next()).any(|at| ends.contains(&at)) {
            continue;
        }
        for next in from.block().successors().filter(|&next| seen.insert(next)) {
            if !shape.contains(next) {
                return false;
            }
            waiting.extend(next.instructions().next());
        }
    }
    has_start
}
