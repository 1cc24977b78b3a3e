//! One thread's way from a function's number to an object.

use std::ffi::{CStr, CString};

use hotcold_flow::Node;
use hotcold_flow::predict::Body;
use hotcold_ir::{Buffer, Machine};

use crate::error::Result;
use crate::ir::calls::describe;
use crate::ir::extract::Unit;
use crate::ir::resume::{CLEANUP, Loops};
use crate::ir::source::Source;
use crate::program::{OPTIMIZED_SECTION, Program};

/// A prime, so that the polls do not fall in step with nested loops.
const ROUNDS_PER_POLL: u32 = 1009;
/// How much more stack than optimized code quick code may take for its variables. A recursion is noticed only after
/// some hundred calls, so a function that is seen to call itself gets less.
const MOST_WASTED_STACK: u64 = 16 << 10;
const MOST_WASTED_IN_RECURSION: u64 = 2 << 10;

pub struct Compiled {
    pub object: Buffer,
    /// Whether no better code will follow.
    pub is_final: bool,
    /// Whether the object depends on nothing but the IR, and so may serve later runs.
    pub is_reusable: bool,
}

pub struct Compiler {
    source: Source,
    program: &'static Program,
    quick: Machine,
    optimizing: Machine,
}

impl Compiler {
    pub fn new(source: Source, program: &'static Program) -> Self {
        Self { source, program, quick: Machine::new(0), optimizing: Machine::new(program.settings.level) }
    }

    pub fn describe(&mut self, id: Node) -> Result<Body> {
        let function = self.source.read(self.program.functions[id as usize])?;
        Ok(describe(function, &self.source, self.program))
    }

    /// Compiles fast, unless a loop would then be stuck in slow code, results could change later, or the frame
    /// would be much too large.
    pub fn quick(&mut self, id: Node) -> Result<Compiled> {
        let (unit, settings) = (self.extract(id)?, &self.program.settings);
        let is_final = settings.level == 0 || unit.function.has("optnone");
        if !is_final {
            let rounds = settings.leave_loops_after.map_or(ROUNDS_PER_POLL, u32::from);
            let wasted = unit.shareable_stack();
            let is_wasteful = wasted > MOST_WASTED_STACK || wasted > MOST_WASTED_IN_RECURSION && unit.calls(id);
            let may_be_quick = !unit.has_loose_arithmetic() && !unit.may_define_data() && !is_wasteful;
            match may_be_quick.then(|| Loops::find(&unit)).flatten() {
                Some(loops) => loops.instrument(&unit, id, rounds),
                None => return self.finish_optimized(&unit, id),
            }
        }
        self.check(&unit, id)?;
        match self.emit(&unit, id, &self.quick, None) {
            Ok(compiled) => Ok(Compiled { is_final, ..compiled }),
            // Some inline assembly needs the better register allocator.
            Err(_) if !is_final => self.optimized(id),
            Err(error) => Err(error),
        }
    }

    pub fn optimized(&mut self, id: Node) -> Result<Compiled> {
        let unit = self.extract(id)?;
        self.finish_optimized(&unit, id)
    }

    /// Compiles the rest of a function from one of its loop headers.
    pub fn continuation(&mut self, id: Node, header: Node) -> Result<Compiled> {
        let mut unit = self.extract(id)?;
        Loops::find(&unit)
            .and_then(|loops| loops.continue_at(&mut unit, header, &self.name(id, true)))
            .ok_or_else(|| self.program.failure(id, "it has no such loop".into()))?;
        self.optimizing.run_passes(&unit.module, CLEANUP).map_err(|cause| self.program.failure(id, cause))?;
        unit.call_through_slots(None);
        self.check(&unit, id)?;
        self.emit(&unit, id, &self.optimizing, Some(OPTIMIZED_SECTION))
    }

    fn finish_optimized(&self, unit: &Unit, id: Node) -> Result<Compiled> {
        unit.call_through_slots(Some(id));
        self.emit(unit, id, &self.optimizing, Some(OPTIMIZED_SECTION))
    }

    fn check(&self, unit: &Unit, id: Node) -> Result<()> {
        if self.program.settings.leave_loops_after.is_none() {
            return Ok(());
        }
        unit.module.verify().map_err(|cause| self.program.failure(id, cause))
    }

    fn name(&self, id: Node, is_continuation: bool) -> CString {
        CString::new(self.program.body_name(id, is_continuation)).unwrap_or_default()
    }

    fn extract(&mut self, id: Node) -> Result<Unit> {
        let name = self.name(id, false);
        Unit::extract(&mut self.source, self.program, id, &name)
    }

    fn emit(&self, unit: &Unit, id: Node, machine: &Machine, usual_section: Option<&CStr>) -> Result<Compiled> {
        let own = self.source.globals[self.program.functions[id as usize]].section();
        let is_needed =
            |name: &&CStr| self.program.session.code[2..].iter().any(|region| region.section == name.to_bytes());
        if let Some(section) = own.filter(is_needed).or(usual_section) {
            unit.function.set_section(section);
        }
        let is_reusable = !unit.reads_files();
        let object = machine.emit(&unit.module).map_err(|cause| self.program.failure(id, cause))?;
        Ok(Compiled { object, is_final: true, is_reusable })
    }
}
