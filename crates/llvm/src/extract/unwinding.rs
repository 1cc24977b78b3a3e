//! Keeping exception handling right when it is spread over several functions.
//!
//! Each function numbers exception types in its own way: in the selectors that its landing pads
//! give, and in its answers to `llvm.eh.typeid.for`. We keep to the parent's numbers everywhere. The
//! parent evaluates the type ids and passes them in, and a pad that moves translates its selector at
//! once. Zero (a cleanup) and negative selectors (filters) mean the same in every function.

use hotcold_ir::{Builder, Function, Instruction, Opcode, Place, Type, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::request::{Request, sides};
use super::shape::Shape;
use crate::shim;

pub struct Unwinding {
    /// Whether selectors and type ids may meet across a call.
    pub shares_type_ids: bool,
    /// The type of a pad's result, if nothing reads the selector in it.
    unread: Option<Type>,
}

impl Unwinding {
    /// Readies `parent` for exceptions that are caught in one function and handled in another.
    pub fn prepare(parent: Function, requests: &[Request]) -> Self {
        let sides = sides(requests);
        let is_involved =
            |at: &Instruction| at.is_type_id() || matches!(at.opcode(), Opcode::LLVMLandingPad | Opcode::LLVMResume);
        let involved: Vec<Instruction> = parent.instructions().filter(is_involved).collect();
        let owners: FxHashSet<_> = involved.iter().map(|at| sides.get(&at.block())).collect();
        if owners.len() < 2 {
            return Self { shares_type_ids: false, unread: None };
        }
        // Inlining adds the caller's catch clauses to the pads that it sees, and sends the resumes
        // that it sees to the caller's handlers. It would see only some of them.
        parent.mark("noinline");
        let shares_type_ids = involved.iter().any(|at| at.is_type_id());
        let pair = involved.iter().find(|at| at.is(Opcode::LLVMLandingPad)).map(|pad| pad.ty());
        involved.into_iter().filter(|at| at.is(Opcode::LLVMResume)).for_each(call_unwinder);
        let reads_selector = |at: Instruction| {
            !at.is(Opcode::LLVMPHI)
                && at.extracted_member() != Some(0)
                && at.operands().any(|value| Some(value.ty()) == pair)
        };
        Self { shares_type_ids, unread: pair.filter(|_| !parent.instructions().any(reads_selector)) }
    }

    /// Leaves out a selector that the part will not read, which spares every landing pad a move.
    pub fn lighten(&self, argument: Value, builder: &Builder) -> Value {
        if Some(argument.ty()) == self.unread { builder.extract(argument, 0) } else { argument }
    }
}

/// Code generation deletes a `resume` that no cleanup pad of its own function leads to. So we make
/// the call that it stands for.
fn call_unwinder(resume: Instruction) {
    Builder::replace_terminator(resume.block(), |builder| {
        let exception = builder.extract(resume.operand(0), 0);
        let (function, context) = (resume.block().function(), resume.context());
        let signature = context.void().function(&[exception.ty()]);
        let unwinder = shim::declare(function.module(), c"_Unwind_Resume", signature);
        let call = builder.call_address(signature, unwinder, &[exception]);
        call.add_attribute(Place::Function, context.attribute("noreturn"));
        call.ensure_location();
        builder.unreachable()
    });
}

/// `in_parent` is in the block of the call, the highest that dominates all of the region.
pub fn use_parents_numbers(shape: &Shape, in_parent: Instruction) {
    let mut ids: FxHashMap<Value, Value> = FxHashMap::default();
    let mut parents_id =
        |type_info| *ids.entry(type_info).or_insert_with(|| Builder::before(in_parent).type_id(type_info));
    for test in shape.instructions().filter(|at| at.is_type_id()) {
        test.replace_uses(parents_id(test.operand(0)));
        test.erase();
    }
    for pad in shape.blocks.iter().filter_map(|block| block.landing_pad()) {
        // A filter's clause is an array.
        let caught: Vec<Value> = pad.operands().filter(|clause| clause.ty().is_pointer()).collect();
        let users: Vec<Instruction> = pad.using_instructions().collect();
        if caught.is_empty() || users.iter().all(|user| user.extracted_member() == Some(0)) {
            continue;
        }
        let builder = Builder::before(pad.next().expect("a pad does not end its block"));
        let own = builder.extract(pad.value(), 1);
        let selector = caught.into_iter().fold(own, |otherwise, type_info| {
            let matches = builder.equal(own, builder.type_id(type_info));
            builder.select(matches, parents_id(type_info), otherwise)
        });
        let translated = builder.insert(pad.value(), 1, selector);
        for user in users {
            user.map_operands(|_, operand| (operand == pad.value()).then_some(translated));
        }
    }
}
