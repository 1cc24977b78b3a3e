//! Functions that only cold code calls. An error routine is taken for one even if other modules may
//! call it, since their calls count as cold too.

use hotcold_ir::{Block, Function, Instruction, Module};
use rustc_hash::{FxHashMap, FxHashSet};

use super::survey::Survey;
use crate::heat::Heat;

pub fn called_only_when_cold(module: Module, surveys: &[Survey], heat: &Heat) -> FxHashSet<Function> {
    let surveys: FxHashMap<Function, &Survey> = surveys.iter().map(|survey| (survey.cfg.function, survey)).collect();
    let may_be_cold = |function: &Function| {
        surveys.contains_key(function)
            && (heat.is_error_routine(*function) || (function.is_discardable() && function.calls().next().is_some()))
            && function.is_only_called()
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
