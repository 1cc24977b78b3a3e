//! Making the outlined parts of one function a single function.
//!
//! A function costs about 60 bytes before it does anything: an FDE, a row in `.eh_frame_hdr`, a
//! prologue. That is more than many parts hold. So the parts of a parent share one function, whose
//! first argument says which of them is meant. Unlike the entries of one region, each part keeps its
//! own call, so the parent's paths stay as they are.

use hotcold_ir::{Block, Builder, Call, Function, Opcode, Type, Value};

use super::outlined::Outlined;
use crate::options::Options;
use crate::report::Report;
use crate::{extract, shim, size};

/// Each call passes a selector. With more calls than this, a part is cheaper on its own.
const MOST_CALLS: usize = 4;
/// A selector is one byte.
const MOST_PARTS: usize = 256;

/// Takes and gives parts in the order of their parents.
pub fn combine(parts: &[Outlined], options: &Options, report: &mut Report) -> Vec<Outlined> {
    let mut combined = Vec::new();
    for siblings in parts.chunk_by(|first, second| first.parent == second.parent) {
        let parent = siblings[0].parent;
        let (own, shared): (Vec<Outlined>, Vec<Outlined>) = siblings.iter().partition(|part| {
            let callers: Vec<Function> = part.function.calls().map(|call| call.block().function()).collect();
            callers.len() <= MOST_CALLS && callers.iter().all(|&caller| caller == parent)
        });
        combined.extend(shared);
        for group in groups(own.iter().map(|part| part.function)) {
            combined.push(match group.parts[..] {
                [function] => Outlined { function, parent },
                _ => group.join(parent, options, report),
            });
        }
    }
    combined
}

/// Parts that can have one signature.
struct Group {
    parts: Vec<Function>,
    /// That of all parts which have a result.
    result: Type,
    /// Arguments on the stack would burden the calls of small parts too, so those stay apart.
    uses_stack: bool,
}

fn groups(parts: impl Iterator<Item = Function>) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    for part in parts {
        let (result, void) = (part.result_type(), part.context().void());
        let uses_stack = part.parameters().count() >= size::ARGUMENT_REGISTERS;
        let fits = |group: &&mut Group| {
            let agrees = group.result == result || group.result == void || result == void;
            agrees && group.uses_stack == uses_stack && group.parts.len() < MOST_PARTS
        };
        match groups.iter_mut().find(fits) {
            Some(group) => {
                group.parts.push(part);
                group.result = if result == void { group.result } else { result };
            }
            None => groups.push(Group { parts: vec![part], result, uses_stack }),
        }
    }
    groups
}

impl Group {
    fn join(&self, parent: Function, options: &Options, report: &mut Report) -> Outlined {
        let context = parent.context();
        let selector = context.integer(if self.parts.len() == 2 { 1 } else { 8 });
        let mut types = vec![selector];
        let positions: Vec<Vec<usize>> = self.parts.iter().map(|&part| assign_parameters(part, &mut types)).collect();
        let function = parent.new_sibling(b"", self.result, &types);
        let parameters: Vec<Value> = function.parameters().collect();
        let (start, name) = (function.append_block(), self.parts[0].name().to_vec());
        let (mut entries, mut calls) = (Vec::new(), Vec::new());
        for (number, (&part, positions)) in self.parts.iter().zip(&positions).enumerate() {
            entries.push(part.entry());
            move_body(part, start, positions.iter().map(|&position| parameters[position]));
            for old in part.calls().collect::<Vec<_>>() {
                calls.push(redirect(old, function, selector.constant(number as u64), positions));
            }
            if number > 0 {
                report.done("Combined", *calls[calls.len() - 1], || {
                    format!("{} becomes an entry of {}", part.display_name(), String::from_utf8_lossy(&name))
                });
            }
            part.erase();
        }
        Builder::at_end(start).dispatch(Some(parameters[0]), &entries);
        function.set_name(&name);
        extract::inherit_attributes(function, parent, &calls);
        let combined = Outlined { function, parent };
        combined.make_cold(options);
        combined
    }
}

/// Gives each parameter of `part` a position in `types` after the selector, and adds or widens types
/// as needed. Where integers and pointers share a position, it becomes a pointer.
fn assign_parameters(part: Function, types: &mut Vec<Type>) -> Vec<usize> {
    let pointer = part.context().pointer();
    let word = part.module().layout().bits(pointer);
    let is_word = |ty: Type| ty == pointer || ty.integer_bits().is_some_and(|bits| u64::from(bits) <= word);
    let mut positions = Vec::new();
    for ty in part.parameters().map(Value::ty) {
        let fits = |at: &usize| !positions.contains(at) && (types[*at] == ty || (is_word(ty) && is_word(types[*at])));
        let position = (1..types.len()).find(fits).unwrap_or(types.len());
        match types.get_mut(position) {
            Some(shared) if *shared != ty => *shared = pointer,
            Some(_) => {}
            None => types.push(ty),
        }
        positions.push(position);
    }
    positions
}

fn convert(value: Value, to: Type, builder: &Builder) -> Value {
    match to.is_pointer() {
        _ if value.ty() == to => value,
        true => builder.cast(Opcode::LLVMIntToPtr, value, to),
        false => builder.cast(Opcode::LLVMPtrToInt, value, to),
    }
}

/// Moves the code of `part` into the function whose first block is `start`, which is still open.
fn move_body(part: Function, start: Block, parameters: impl Iterator<Item = Value>) {
    let (function, entry) = (start.function(), part.entry());
    for slot in entry.instructions().filter(|at| at.is_stack_slot()) {
        Builder::at_end(start).take(slot);
    }
    let builder = Builder::before(entry.start());
    part.parameters().zip(parameters).for_each(|(old, new)| old.replace_uses(convert(new, old.ty(), &builder)));
    if part.result_type() != function.result_type() {
        for block in part.blocks().filter(|block| block.returns()) {
            Builder::replace_terminator(block, |builder| builder.ret(Some(function.result_type().poison())));
        }
    }
    function.take_blocks(part);
}

fn redirect(old: Call, function: Function, selector: Value, positions: &[usize]) -> Call {
    let builder = Builder::before(*old);
    let mut arguments: Vec<Value> = function.parameters().map(|parameter| parameter.ty().poison()).collect();
    arguments[0] = selector;
    for (argument, &position) in old.arguments().zip(positions) {
        arguments[position] = convert(argument, arguments[position].ty(), &builder);
    }
    let call = builder.call(function, &arguments);
    shim::copy_call_attributes(call, old);
    if old.ty() == call.ty() {
        old.replace_uses(call.value());
    }
    old.erase();
    call
}
