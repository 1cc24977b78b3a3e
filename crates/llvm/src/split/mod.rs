//! The pass `hotcold-split`: cold code leaves its function.

mod budget;
mod callees;
mod combine;
mod merge;
mod outlined;
mod pads;
mod plan;
mod survey;

use hotcold_ir::{Cfg, Function, Module};

use crate::extract::{self, Request};
use crate::heat::Heat;
use crate::movable::{self, Untouchable};
use crate::options::Options;
use crate::report::Report;
use crate::{shim, spent};
use outlined::{Outlined, set_aside};
use plan::Plan;
use survey::{Survey, survey};

pub fn run(module: Module, options: &Options, report: &mut Report) {
    let spent = spent::take(module);
    let heat = Heat::new(module, options);
    let mut surveys = Vec::new();
    for function in module.definitions() {
        match movable::check_function(function) {
            Ok(()) => surveys.push(survey(function, &heat, options, report)),
            Err(reason) => leave_alone(function, reason, report),
        }
    }
    let cold_callees =
        if options.cold_callees { callees::called_only_when_cold(module, &surveys, &heat) } else { Default::default() };

    let mut plans = Vec::new();
    for Survey { cfg, cold } in &surveys {
        let function = cfg.function;
        if function.has("cold") {
            leave_alone(function, Untouchable::Marked("cold"), report);
        } else if cold[0] && !function.has("hot") {
            function.mark("cold");
            set_aside(cfg, options);
            report.done("ColdFunction", function.entry().landmark(), || {
                format!("{} is marked cold: it is cold from its entry", function.display_name())
            });
        } else if cold_callees.contains(&function) {
            // Without the attribute, which would reshuffle its callers on the strength of a guess.
            set_aside(cfg, options);
            report.done("ColdCallee", function.entry().landmark(), || {
                format!("{} is placed with the cold code: only cold code calls it", function.display_name())
            });
        } else if function.has("minsize") {
            leave_alone(function, Untouchable::Marked("minsize"), report);
        } else if cold[0] {
            leave_alone(function, Untouchable::Marked("hot"), report);
        } else if !cold.contains(&true) {
            continue;
        } else if let Some(reason) = fragility(cfg, cold, &heat).filter(|_| !options.force) {
            leave_alone(function, reason, report);
        } else {
            plans.push((cfg, plan::plan(cfg, cold, options, report)));
        }
    }
    plans.retain(|(_, plan)| !plan.regions.is_empty());
    if !options.force && !plans.is_empty() {
        budget::enforce(module, &mut plans, options, spent, report);
    }
    let mut parts: Vec<Outlined> =
        plans.into_iter().flat_map(|(cfg, plan)| split(cfg, plan, options, report)).collect();
    if options.merge {
        parts = merge::merge(&parts, report);
    }
    if options.combine {
        parts = combine::combine(&parts, options, report);
    }
    parts.iter().for_each(|part| shim::adopt_debug_info(part.function, part.parent));
}

/// Any change to a function changes its register allocation, for better or worse. In some loops
/// that outweighs the gain. An interpreter's profile is no help, as other input runs other opcodes.
fn fragility(cfg: &Cfg, cold: &[bool], heat: &Heat) -> Option<Untouchable> {
    match movable::is_interpreter(cfg) {
        true => Some(Untouchable::Interpreter),
        false => heat.profile.has_kernel(cfg, cold).then_some(Untouchable::Kernel),
    }
}

fn leave_alone(function: Function, reason: Untouchable, report: &mut Report) {
    report.missed("LeftAlone", function.entry().landmark(), || {
        format!("{} is left alone: {reason}", function.display_name())
    });
}

fn split(cfg: &Cfg, Plan { regions, copied }: Plan, options: &Options, report: &mut Report) -> Vec<Outlined> {
    let parent = cfg.function;
    if regions.is_empty() {
        return Vec::new();
    }
    let requests = regions.iter().zip(1..).map(|(region, number)| Request {
        blocks: cfg.blocks(&region.nodes),
        name: [parent.name(), format!(".cold.{number}").as_bytes()].concat(),
        keeps_positions: false,
    });
    let parts = extract::extract(parent, requests.collect(), |block| copied.contains(&block));
    for (part, region) in parts.iter().zip(&regions) {
        let function = part.function;
        Outlined { function, parent }.make_cold(options);
        report.add("BytesOutlined", region.size as u64);
        report.done("Outlined", *part.call, || {
            format!("{} is outlined from {}: {region}", function.display_name(), parent.display_name())
        });
    }
    parts.iter().map(|part| Outlined { function: part.function, parent }).collect()
}
