//! The pass `hotcold-split`: cold code leaves its function.

mod callees;
mod merge;
mod pads;
mod plan;
mod survey;

use hotcold_ir::{Cfg, Function, Module};

use crate::extract::{self, Request};
use crate::heat::Heat;
use crate::movable::{self, Untouchable};
use crate::options::Options;
use crate::report::Report;
use plan::Plan;
use survey::{Survey, survey};

pub fn run(module: Module, options: &Options, report: &mut Report) {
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

    let mut parts = Vec::new();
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
            parts.extend(split(cfg, cold, options, report));
        }
    }
    if options.merge {
        merge::merge(&parts, report);
    }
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

fn place(function: Function, options: &Options) {
    function.set_section_prefix("unlikely");
    if let Some(section) = options.section.as_ref().filter(|_| function.section().is_none()) {
        function.set_section(section);
    }
}

fn set_aside(cfg: &Cfg, options: &Options) {
    let (function, loops) = (cfg.function, cfg.loops());
    place(function, options);
    // One cold call at the top of `main` is no reason to compile its loops for size.
    if !cfg.graph.nodes().any(|node| loops.is_header(node)) {
        shrink(function);
    }
}

fn shrink(function: Function) {
    if !function.has("optdebug") {
        function.mark("optsize");
        function.mark("minsize");
        shrink_unwind_entry(function);
    }
}

/// Without a frame pointer, an FDE describes each push and pop, and code for size has many. Inline
/// assembly may need the register.
fn shrink_unwind_entry(function: Function) {
    const FEWEST_CALLS: usize = 4;
    let calls = function.instructions().filter(|at| at.is_real_call());
    let has_assembly = || function.instructions().any(|at| at.operands().any(|operand| operand.is_inline_assembly()));
    if function.has("uwtable") && calls.count() >= FEWEST_CALLS && !has_assembly() {
        function.add_setting(c"frame-pointer", c"all");
    }
}

fn split(cfg: &Cfg, cold: &[bool], options: &Options, report: &mut Report) -> Vec<Function> {
    let parent = cfg.function;
    let Plan { regions, copied } = plan::plan(cfg, cold, options, report);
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
        function.unmark("hot");
        function.mark("cold");
        place(function, options);
        shrink(function);
        function.set_entry_count(0);
        function.follow_comdat(Some(parent));
        report.add("BytesOutlined", region.size as u64);
        report.done("Outlined", *part.call, || {
            format!("{} is outlined from {}: {region}", function.display_name(), parent.display_name())
        });
    }
    parts.iter().map(|part| part.function).collect()
}
