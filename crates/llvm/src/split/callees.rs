//! Functions that only cold code calls. An error routine is taken for one even if other modules may
//! call it, since their calls count as cold too.

use hotcold_ir::{Block, Function, Instruction, Module, Opcode, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::survey::Survey;
use crate::heat::Heat;

pub fn called_only_when_cold(module: Module, surveys: &[Survey], heat: &Heat) -> FxHashSet<Function> {
    let surveys: FxHashMap<Function, &Survey> = surveys.iter().map(|survey| (survey.cfg.function, survey)).collect();
    let may_be_cold = |function: &Function| {
        surveys.contains_key(function)
            && (heat.is_error_routine(*function) || (function.is_discardable() && function.users().next().is_some()))
            && only_failures_take_address(*function, &surveys)
            && !function.has("hot")
            && heat.profile.entry_count(*function).is_none_or(|count| heat.profile.is_cold_count(count))
    };
    let (cold, mut waiting): (Vec<Function>, Vec<Function>) = module.functions().partition(may_be_cold);
    let mut cold: FxHashSet<Function> = cold.into_iter().collect();
    while let Some(caller) = waiting.pop() {
        if caller.has("cold") {
            continue;
        }
        // Coldness from the entry is not passed on: it may rest on one cold call in `main`.
        let survey = surveys.get(&caller).filter(|survey| !survey.cold[0]);
        let is_warm = |block: &Block| survey.is_none_or(|survey| !survey.cold[survey.cfg.node(*block) as usize]);
        let calls = caller.blocks().filter(is_warm).flat_map(Block::instructions).filter_map(Instruction::as_call);
        waiting.extend(calls.filter_map(|call| call.callee()).filter(|callee| cold.remove(callee)));
    }
    cold
}

/// Whether the function is called directly, but for cold blocks that end in a throw or a panic. Those
/// pass on the destructor of an exception, or the functions that format a message.
fn only_failures_take_address(function: Function, surveys: &FxHashMap<Function, &Survey>) -> bool {
    let is_failure = |block: Block| {
        let survey = surveys.get(&block.function()).filter(|survey| !survey.cold[0]);
        let throws = block.terminator().as_call().is_some_and(|call| call.has("noreturn"));
        survey.is_some_and(|survey| survey.cold[survey.cfg.node(block) as usize])
            && (throws || block.terminator().is(Opcode::LLVMUnreachable))
    };
    let (mut waiting, mut seen) = (vec![function.value()], FxHashSet::default());
    while let Some(holder) = waiting.pop() {
        for user in holder.users().filter(|&user| seen.insert((holder, user))) {
            let only_calls = |at: Instruction| {
                let is_other = |argument: Value| argument != holder;
                at.as_call().is_some_and(|call| call.callee() == Some(function) && call.arguments().all(is_other))
            };
            match user.as_instruction() {
                Some(at) if only_calls(at) || is_failure(at.block()) => {}
                // A table of methods, or a constant within one.
                None if !user.is_global() || is_private_table(user) => waiting.push(user),
                _ => return false,
            }
        }
    }
    true
}

/// A table in a section of its own, or one without users, may be found by other means.
fn is_private_table(global: Value) -> bool {
    let is_found_by_users = || global.section().is_none() && global.users().next().is_some();
    global.is_variable() && global.is_internal() && global.is_read_only() && is_found_by_users()
}
