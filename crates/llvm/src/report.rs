//! Optimization remarks and statistics. Every decision is one of each.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::fmt::Write;

use hotcold_ir::{Instruction, Module};

use crate::options::Pass;
use crate::shim;

pub struct Report {
    pass: &'static CStr,
    module: Module,
    wants_remarks: bool,
    counts: BTreeMap<&'static str, u64>,
}

pub fn c_string(text: String) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

impl Report {
    pub fn new(pass: Pass, module: Module) -> Self {
        Self {
            pass: pass.name(),
            module,
            wants_remarks: shim::wants_remarks(module, pass.name()),
            counts: BTreeMap::new(),
        }
    }

    pub fn done(&mut self, name: &'static str, at: Instruction, message: impl FnOnce() -> String) {
        self.record(name, true, at, message);
    }

    pub fn missed(&mut self, name: &'static str, at: Instruction, message: impl FnOnce() -> String) {
        self.record(name, false, at, message);
    }

    fn record(&mut self, name: &'static str, done: bool, at: Instruction, message: impl FnOnce() -> String) {
        self.add(name, 1);
        if self.wants_remarks {
            shim::remark(self.pass, &c_string(name.to_owned()), done, at, &c_string(message()));
        }
    }

    pub fn add(&mut self, name: &'static str, amount: u64) {
        *self.counts.entry(name).or_default() += amount;
    }

    /// One line in one write, since thin LTO runs modules in parallel.
    pub fn print_statistics(&self) {
        let mut line = format!("{}: {}:", self.pass.to_string_lossy(), self.module.name());
        for (name, count) in &self.counts {
            let _ = write!(line, " {name}={count}");
        }
        line.push('\n');
        eprint!("{line}");
    }
}
