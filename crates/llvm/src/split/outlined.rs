//! Where cold functions go, and how they are compiled.

use hotcold_ir::{Cfg, Function};

use crate::options::Options;

/// A function that holds cold code of `parent`.
#[derive(Clone, Copy)]
pub struct Outlined {
    pub function: Function,
    pub parent: Function,
}

impl Outlined {
    pub fn make_cold(self, options: &Options) {
        let Self { function, parent } = self;
        function.unmark("hot");
        function.mark("cold");
        place(function, options);
        shrink(function);
        function.set_entry_count(0);
        function.follow_comdat(Some(parent));
    }
}

fn place(function: Function, options: &Options) {
    function.set_section_prefix("unlikely");
    if let Some(section) = options.section.as_ref().filter(|_| function.section().is_none()) {
        function.set_section(section);
    }
}

/// For a function that is cold as a whole.
pub fn set_aside(cfg: &Cfg, options: &Options) {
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
