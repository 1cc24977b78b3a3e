//! Options, from the environment and from the parameters of a pass.
//!
//! Hosts load plugins after they have read `-mllvm` flags, or do not take such flags at all. The
//! environment reaches every host.

use std::ffi::{CStr, CString};
use std::str::FromStr;

const VARIABLE: &str = "HOTCOLD_OPTIONS";

#[derive(Clone, Copy)]
#[repr(C)]
#[expect(dead_code, reason = "the shim makes these values")]
pub enum Pass {
    Split,
    PartialInline,
}

impl Pass {
    pub fn name(self) -> &'static CStr {
        match self {
            Pass::Split => c"hotcold-split",
            Pass::PartialInline => c"hotcold-partial-inline",
        }
    }
}

/// The fields are described in docs/plugin.md.
pub struct Options {
    pub split: bool,
    pub partial_inline: bool,
    pub eh: bool,
    pub error_paths: bool,
    pub cold_callees: bool,
    pub merge: bool,
    pub combine: bool,
    pub threshold: Option<i64>,
    pub growth: u64,
    pub section: Option<CString>,
    pub guard_blocks: usize,
    pub guard_instructions: u64,
    pub guard_growth: u64,
    pub force: bool,
    pub stress: Option<u64>,
    pub stats: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            split: true,
            partial_inline: true,
            eh: true,
            error_paths: true,
            cold_callees: true,
            merge: true,
            combine: true,
            threshold: None,
            growth: 16,
            section: None,
            guard_blocks: 12,
            guard_instructions: 40,
            guard_growth: 8,
            force: false,
            stress: None,
            stats: false,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error(
        "there is no such option; there are split, partial-inline, eh, error-paths, cold-callees, merge, \
         combine, threshold, growth, section, guard-blocks, guard-instructions, guard-growth, force, stress and stats"
    )]
    Unknown,
    #[error("expected {0}")]
    Expected(&'static str),
}

#[derive(Debug, thiserror::Error)]
#[error("`{item}` in {source_name}: {problem}")]
pub struct BadOption {
    item: String,
    source_name: &'static str,
    problem: Problem,
}

impl Options {
    /// The parameters of the pass win over the environment.
    pub fn read(parameters: &str) -> Result<Self, BadOption> {
        let environment = std::env::var_os(VARIABLE).unwrap_or_default();
        let mut options = Self::default();
        for (source_name, text) in [(VARIABLE, &*environment.to_string_lossy()), ("the pass's parameters", parameters)]
        {
            for item in text.split([',', ';', '\n', '\r']).map(str::trim).filter(|item| !item.is_empty()) {
                options.set(item).map_err(|problem| BadOption { item: item.to_owned(), source_name, problem })?;
            }
        }
        Ok(options)
    }

    fn set(&mut self, item: &str) -> Result<(), Problem> {
        let (key, value) = match item.split_once('=') {
            Some((key, value)) => (key.trim(), Some(value.trim())),
            None => (item, None),
        };
        match key {
            "split" => self.split = switch(value)?,
            "partial-inline" => self.partial_inline = switch(value)?,
            "eh" => self.eh = switch(value)?,
            "error-paths" => self.error_paths = switch(value)?,
            "cold-callees" => self.cold_callees = switch(value)?,
            "merge" => self.merge = switch(value)?,
            "combine" => self.combine = switch(value)?,
            "force" => self.force = switch(value)?,
            "stats" => self.stats = switch(value)?,
            "threshold" => self.threshold = Some(parse(value, "a whole number of bytes")?),
            "growth" => self.growth = count(value)?,
            "guard-blocks" => self.guard_blocks = count(value)?,
            "guard-instructions" => self.guard_instructions = count(value)?,
            "guard-growth" => self.guard_growth = count(value)?,
            "stress" => self.stress = Some(count(value)?),
            "section" => {
                let name = value.filter(|name| !name.is_empty() && !name.contains(char::is_whitespace));
                self.section = Some(parse(name, "the name of a section")?);
            }
            _ => return Err(Problem::Unknown),
        }
        Ok(())
    }
}

fn switch(value: Option<&str>) -> Result<bool, Problem> {
    match value {
        None | Some("on" | "true" | "1") => Ok(true),
        Some("off" | "false" | "0") => Ok(false),
        Some(_) => Err(Problem::Expected("on or off")),
    }
}

fn count<T: FromStr>(value: Option<&str>) -> Result<T, Problem> {
    parse(value, "a whole number, zero or more")
}

fn parse<T: FromStr>(value: Option<&str>, expected: &'static str) -> Result<T, Problem> {
    value.and_then(|text| text.parse().ok()).ok_or(Problem::Expected(expected))
}
