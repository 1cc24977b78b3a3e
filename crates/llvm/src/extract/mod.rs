//! Moving regions of blocks into functions of their own.
//!
//! A region may have several entries and several exits. Its call takes the number of the entry and
//! the values that come in, and returns the number of the exit and the values that go out:
//!
//! ```text
//! parent                                  part
//!   entry stub 0 ─┐                         switch entry ─┬─ ... ─ exit stub 0: ret {0, outputs}
//!   entry stub 1 ─┴─ call, switch exit                    └─ ... ─ exit stub 1: ret {1, outputs}
//! ```
//!
//! The one call must add no paths, or values would stop dominating their uses. So where there are
//! several entries and any exit, every entry must reach every exit, and must itself be reachable
//! without passing through the region. [`Shape::adds_no_paths`] tests the first half.

mod edges;
mod inherit;
mod inputs;
mod outputs;
mod request;
mod shape;
mod slots;
mod stack;
mod unwinding;

use hotcold_ir::{Block, Builder, Call, Function, Type, Value};
use rustc_hash::FxHashMap;

use inputs::Inputs;
use outputs::Outputs;
use unwinding::Unwinding;

use crate::shim;

pub use edges::is_small_dead_end;
pub use inherit::inherit_attributes;
pub use inputs::origin;
pub use request::Request;
pub use shape::Shape;
pub use stack::{is_used_only_in, only_returns};

pub struct Part {
    pub function: Function,
    pub call: Call,
}

/// Extracts disjoint regions of one function, which must have no unreachable blocks.
///
/// `is_copied` names dead ends, outside the regions, of which each region gets its own copy.
/// The parts' debug information is still the parent's, until [`shim::adopt_debug_info`].
pub fn extract(parent: Function, mut requests: Vec<Request>, is_copied: impl Fn(Block) -> bool) -> Vec<Part> {
    edges::isolate(parent, &mut requests, is_copied);
    let unwinding = Unwinding::prepare(parent, &requests);
    let mut stand_ins = FxHashMap::default();
    let parts = requests.into_iter().map(|request| extract_one(parent, request, &unwinding, &mut stand_ins));
    let parts: Vec<Part> = parts.collect();
    if stack::is_unused(parent) {
        parts.iter().for_each(|part| part.call.allow_tail_call());
    }
    shim::rebind_debug_values(parent, |value| stand_ins.get(&value).copied());
    parts
}

fn extract_one(
    parent: Function,
    request: Request,
    unwinding: &Unwinding,
    stand_ins: &mut FxHashMap<Value, Value>,
) -> Part {
    let shape = Shape::new(request.blocks);
    let stubs: Vec<Block> = shape.entries.iter().map(|&entry| shape.stub_before(entry)).collect();
    let call_block = shape.entries[0].new_before();
    let placeholder = Builder::at_end(call_block).unreachable();
    placeholder.copy_location(shape.entries[0].landmark());

    if unwinding.shares_type_ids {
        unwinding::use_parents_numbers(&shape, placeholder);
    }
    inputs::recompute_addresses(&shape);
    let own_slots = stack::divide(&shape, placeholder);
    let inputs = Inputs::new(&shape, &stubs, call_block, &own_slots, request.keeps_positions);
    let outputs = Outputs::new(&shape);

    let next = placeholder.block().instructions().find(|at| at.is_lifetime_marker()).unwrap_or(placeholder);
    let builder = Builder::before(next);
    let arguments: Vec<Value> =
        inputs.arguments.iter().map(|&argument| unwinding.lighten(argument, &builder)).collect();
    let types: Vec<Type> = arguments.iter().map(|argument| argument.ty()).collect();
    let part = parent.new_sibling(&request.name, outputs.result_type, &types);
    let call = builder.call(part, &arguments);
    call.ensure_location();
    for &stub in &stubs {
        Builder::replace_terminator(stub, |builder| builder.jump(call_block));
    }
    outputs.connect(&shape, call, stand_ins);

    let start = part.append_block();
    let builder = Builder::at_end(start);
    own_slots.iter().for_each(|&slot| builder.take(slot));
    builder.dispatch(part.parameters().next().filter(|_| stubs.len() > 1), &shape.entries);
    for (entry, &stub) in shape.entries.iter().zip(&stubs) {
        shim::rename_incoming(*entry, stub, start);
    }
    shape.blocks.iter().for_each(|block| block.move_to_end_of(part));
    inputs.bind(part);

    inherit_attributes(part, parent, &[call]);
    Part { function: part, call }
}
