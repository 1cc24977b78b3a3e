//! Making outlined functions one if they are identical, or differ only in a few constants such as
//! the text of a message.

use std::ffi::CStr;

use hotcold_ir::{Attachment, Builder, Call, Function, Instruction, Opcode, Place, Type, Value};
use rustc_hash::FxHashMap;

use super::outlined::Outlined;
use crate::report::Report;
use crate::shim;
use crate::size;

/// Promises that may hold for one caller and not for another. Code generation gains little by them.
const PROMISES: [&CStr; 19] = [
    c"align",
    c"alias.scope",
    c"callees",
    c"captures",
    c"dereferenceable",
    c"dereferenceable_or_null",
    c"invariant.group",
    c"invariant.load",
    c"llvm.access.group",
    c"llvm.loop",
    c"llvm.mem.parallel_loop_access",
    c"noalias",
    c"noalias.addrspace",
    c"nofree",
    c"nonnull",
    c"noundef",
    c"range",
    c"tbaa",
    c"tbaa.struct",
];

/// Metadata of which either side's will do. All that is neither this nor a promise, such as
/// `pcsections`, `mmra` or `alloc_token`, may change what the code does and must be equal.
const HINTS: [&CStr; 7] =
    [c"DIAssignID", c"annotation", c"dbg", c"heapallocsite", c"irr_loop", c"prof", c"unpredictable"];

/// An instruction's place in its function, and an operand's place in the instruction.
type Position = (usize, usize);

#[derive(PartialEq, Eq, Hash)]
enum Token {
    Instruction {
        opcode: u32,
        ty: Type,
        is_cleanup: bool,
    },
    Metadata(Attachment),
    Local(usize),
    Constant(Value),
    /// A constant that could be a parameter.
    Variable(Type),
}

/// Each of `parts` has one call. Gives those that remain, in the same order.
pub fn merge(parts: &[Outlined], report: &mut Report) -> Vec<Outlined> {
    let mut groups: Vec<Vec<usize>> = Vec::new();
    let mut numbers = FxHashMap::default();
    for (index, part) in parts.iter().map(|part| part.function).enumerate() {
        let key = (part.value_type(), part.personality(), part.section(), fingerprint(part));
        let number = *numbers.entry(key).or_insert(groups.len());
        groups.resize_with(groups.len().max(number + 1), Vec::new);
        groups[number].push(index);
    }
    let mut remaining: Vec<Option<Function>> = parts.iter().map(|part| Some(part.function)).collect();
    for indices in groups.into_iter().filter(|group| group.len() > 1) {
        let mut group: Vec<Function> = indices.iter().map(|&index| parts[index].function).collect();
        group.iter().for_each(|&part| drop_promises(part));
        let columns = differences(&group);
        if !columns.is_empty() && is_worth_passing(columns.len(), size::of_function(group[0])) {
            group.iter_mut().for_each(|part| *part = pass_constants(*part, &columns));
        }
        for (index, kept) in indices.into_iter().zip(merge_identical(&group, report)) {
            remaining[index] = kept;
        }
    }
    parts.iter().zip(remaining).filter_map(|(part, kept)| Some(Outlined { function: kept?, ..*part })).collect()
}

/// Passing a constant adds to the hot code, so it has to buy several times its size.
pub fn is_worth_passing(constants: usize, part_size: i64) -> bool {
    part_size > 8 * size::ADDRESS * constants as i64
}

/// Gives each part back, or `None` if it is gone.
fn merge_identical(group: &[Function], report: &mut Report) -> Vec<Option<Function>> {
    let mut kept: FxHashMap<Vec<Value>, Vec<Function>> = FxHashMap::default();
    let merge_one = |&part: &Function| {
        let alike = kept.entry(variables(part).into_iter().map(|(_, value)| value).collect()).or_default();
        let Some(&twin) = alike.iter().find(|twin| shim::same_body(**twin, part)) else {
            alike.push(part);
            return Some(part);
        };
        report.done("Merged", *only_call(part), || {
            format!("{} is merged into {}", part.display_name(), twin.display_name())
        });
        // The linker must not discard it with one parent while it keeps the other.
        if !twin.shares_comdat(part) {
            twin.follow_comdat(None);
        }
        part.replace_uses(*twin);
        part.erase();
        None
    };
    group.iter().map(merge_one).collect()
}

fn only_call(part: Function) -> Call {
    part.calls().next().expect("a part is called")
}

fn drop_promises(function: Function) {
    for instruction in function.instructions() {
        instruction.drop_metadata(&PROMISES);
        if let Some(call) = instruction.as_call() {
            (0..call.arguments().count()).for_each(|at| call.remove_attribute(Place::Parameter(at), "dereferenceable"));
        }
    }
}

/// Whether an operand is a constant that could be a parameter.
pub fn is_variable(user: Instruction, index: usize, operand: Value) -> bool {
    let takes_any = match user.as_call() {
        Some(call) => !call.calls_intrinsic("llvm.") && index < call.arguments().count(),
        None => user.is(Opcode::LLVMStore) && index == 0,
    };
    takes_any && operand.is_constant() && (operand.ty().is_pointer() || operand.as_integer().is_some())
}

fn variables(function: Function) -> Vec<(Position, Value)> {
    let mut found = Vec::new();
    for (number, user) in function.instructions().enumerate() {
        let operands = user.operands().enumerate().filter(|&(index, operand)| is_variable(user, index, operand));
        found.extend(operands.map(|(index, operand)| ((number, index), operand)));
    }
    found
}

/// Sorts out nearly all differences, among them those that LLVM's comparison lets pass: pointers
/// against integers, cleanup flags and metadata.
fn fingerprint(function: Function) -> Vec<Token> {
    let mut locals: FxHashMap<Value, usize> = function.parameters().zip(0..).collect();
    let mut tokens = Vec::new();
    let ignored: Vec<u32> = PROMISES.iter().chain(&HINTS).map(|name| function.context().metadata_kind(name)).collect();
    for at in function.instructions() {
        let mut number = |value| {
            let next = locals.len();
            Token::Local(*locals.entry(value).or_insert(next))
        };
        tokens.push(number(at.value()));
        tokens.push(Token::Instruction { opcode: at.opcode() as u32, ty: at.ty(), is_cleanup: at.is_cleanup_pad() });
        let attachments = at.attachments().into_iter();
        tokens.extend(attachments.filter(|attachment| !ignored.contains(&attachment.kind)).map(Token::Metadata));
        tokens.extend(at.operands().enumerate().map(|(index, operand)| match operand.is_constant() {
            true if is_variable(at, index, operand) => Token::Variable(operand.ty()),
            true => Token::Constant(operand),
            false => number(operand),
        }));
    }
    tokens
}

/// The constants in which functions of one fingerprint differ.
fn differences(group: &[Function]) -> Vec<Vec<Position>> {
    let positions = variables(group[0]);
    let row = |&part: &Function| variables(part).into_iter().map(|(_, value)| value).collect();
    let columns = varying_columns(&group.iter().map(row).collect::<Vec<_>>());
    columns.into_iter().map(|column| column.into_iter().map(|index| positions[index].0).collect()).collect()
}

/// The indices at which rows of one length differ. Those that vary together are listed together.
pub fn varying_columns(rows: &[Vec<Value>]) -> Vec<Vec<usize>> {
    let mut columns: Vec<Vec<usize>> = Vec::new();
    let mut numbers = FxHashMap::default();
    for (index, &first) in rows[0].iter().enumerate() {
        let values: Vec<Value> = rows.iter().map(|row| row[index]).collect();
        if values.iter().any(|&value| value != first) {
            let number = *numbers.entry(values).or_insert(columns.len());
            columns.resize_with(columns.len().max(number + 1), Vec::new);
            columns[number].push(index);
        }
    }
    columns
}

/// Replaces `part` by a function that takes one more parameter for each column.
fn pass_constants(part: Function, columns: &[Vec<Position>]) -> Function {
    let instructions: Vec<Instruction> = part.instructions().collect();
    let old_call = only_call(part);
    let constants = columns.iter().map(|column| instructions[column[0].0].operand(column[0].1));
    let arguments: Vec<Value> = old_call.arguments().chain(constants).collect();
    let types: Vec<Type> = arguments.iter().map(|argument| argument.ty()).collect();
    let wider = part.new_sibling(b"", part.result_type(), &types);
    shim::take_identity(wider, part);
    wider.follow_comdat(Some(part));
    wider.take_body(part);
    for (column, parameter) in columns.iter().zip(wider.parameters().skip(types.len() - columns.len())) {
        for &(number, operand) in column {
            instructions[number].map_operands(|index, _| (index == operand).then_some(parameter));
        }
    }
    let call = Builder::before(*old_call).call(wider, &arguments);
    shim::copy_call_attributes(call, old_call);
    old_call.replace_uses(call.value());
    old_call.erase();
    part.erase();
    wider
}
