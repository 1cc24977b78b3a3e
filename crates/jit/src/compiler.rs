//! One thread's way from a function's number to linked code.

use std::ffi::{CStr, CString};
use std::sync::atomic::{AtomicU64, Ordering};

use hotcold_flow::Node;
use hotcold_flow::predict::Body;

use crate::error::{Error, Result};
use crate::ir::calls::describe;
use crate::ir::extract::Unit;
use crate::ir::resume::{CLEANUP, Loops};
use crate::ir::source::Source;
use crate::llvm::Machine;
use crate::options::Options;
use crate::program::{OPTIMIZED_SECTION, Program};

/// A prime, so that the polls do not fall in step with nested loops.
const ROUNDS_PER_POLL: u32 = 1009;

#[derive(Clone, Copy, Debug)]
pub struct Code {
    pub address: u64,
    /// Whether no better code will follow.
    pub is_final: bool,
}

pub struct Compiler {
    pub source: Source,
    options: &'static Options,
    quick: Machine,
    optimizing: Machine,
}

impl Compiler {
    pub fn new(source: Source, options: &'static Options) -> Self {
        Self { source, options, quick: Machine::new(0), optimizing: Machine::new(options.level) }
    }

    pub fn describe(&mut self, program: &Program, id: Node) -> Result<Body> {
        let function = self.source.read(program.functions[id as usize])?;
        Ok(describe(function, &self.source, program))
    }

    /// Compiles fast, unless a loop would then be stuck in slow code.
    pub fn quick(&mut self, program: &Program, id: Node) -> Result<Code> {
        let job = self.begin(program, id)?;
        let is_final = self.options.level == 0 || job.unit.function.has_attribute("optnone");
        if !is_final {
            let rounds = self.options.leave_loops_after.map_or(ROUNDS_PER_POLL, u32::from);
            match Loops::find(&job.unit) {
                Some(loops) => loops.instrument(&job.unit, id, program.hooks, rounds),
                None => return self.finish_optimized(job),
            }
        }
        self.check(&job)?;
        match job.link(&self.quick, None) {
            Ok(address) => Ok(Code { address, is_final }),
            // Some inline assembly needs the better register allocator.
            Err(_) if !is_final => self.optimized(program, id),
            Err(error) => Err(error),
        }
    }

    pub fn optimized(&mut self, program: &Program, id: Node) -> Result<Code> {
        let job = self.begin(program, id)?;
        self.finish_optimized(job)
    }

    /// Compiles the rest of a function from one of its loop headers.
    pub fn continuation(&mut self, program: &Program, id: Node, header: Node) -> Result<Code> {
        let mut job = self.begin(program, id)?;
        job.name = fresh_name();
        Loops::find(&job.unit)
            .and_then(|loops| loops.continue_at(&mut job.unit, header, &job.name))
            .ok_or_else(|| job.failure("it has no such loop".into()))?;
        self.optimizing.run_passes(&job.unit.module, CLEANUP).map_err(|cause| job.failure(cause))?;
        job.unit.call_through_slots(None);
        self.check(&job)?;
        let address = job.link(&self.optimizing, Some(OPTIMIZED_SECTION))?;
        Ok(Code { address, is_final: true })
    }

    fn finish_optimized(&self, job: Job) -> Result<Code> {
        job.unit.call_through_slots(Some(job.id));
        let address = job.link(&self.optimizing, Some(OPTIMIZED_SECTION))?;
        Ok(Code { address, is_final: true })
    }

    fn check(&self, job: &Job) -> Result<()> {
        if self.options.leave_loops_after.is_none() {
            return Ok(());
        }
        job.unit.module.verify().map_err(|cause| job.failure(cause))
    }

    fn begin<'a>(&mut self, program: &'a Program, id: Node) -> Result<Job<'a>> {
        let name = fresh_name();
        let unit = Unit::extract(&mut self.source, program, id, &name)?;
        let section = self.source.globals[program.functions[id as usize]].section();
        let section = section.filter(|section| program.space.has_section(section));
        Ok(Job { program, id, unit, name, section })
    }
}

fn fresh_name() -> CString {
    static BODIES: AtomicU64 = AtomicU64::new(0);
    CString::new(format!("hotcold.body.{}", BODIES.fetch_add(1, Ordering::Relaxed))).unwrap_or_default()
}

struct Job<'a> {
    program: &'a Program,
    id: Node,
    unit: Unit,
    name: CString,
    /// The section that the program needs the code to be in.
    section: Option<CString>,
}

impl Job<'_> {
    fn failure(&self, cause: String) -> Error {
        Error::Compile { name: self.program.name(self.id).to_owned(), cause }
    }

    fn link(self, machine: &Machine, usual_section: Option<&CStr>) -> Result<u64> {
        if let Some(section) = self.section.as_deref().or(usual_section) {
            self.unit.function.set_section(section);
        }
        let linker = &self.program.linker;
        (machine.emit(&self.unit.module))
            .and_then(|object| linker.add(object))
            .and_then(|()| linker.lookup(&self.name))
            .map_err(|cause| self.failure(cause))
    }
}
