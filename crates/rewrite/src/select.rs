//! Names functions, and narrows the work to some of them.

use crate::error::{Error, Result};
use crate::survey::Survey;
use crate::survey::regions::{RegionId, is_function, name_table};
use rustc_hash::FxHashSet;
use std::fmt;

/// A symbol whose readable name would be longer stays as it is.
const LONGEST_NAME: usize = 16 << 10;

/// Functions are given by symbol, by demangled name, or by an address in them such as `0x4011a0`.
#[derive(Clone, Default)]
pub struct Selection {
    /// If not empty, only these are copied.
    pub only: Vec<String>,
    pub skip: Vec<String>,
    /// Of the rest, only so many are copied, by address.
    pub max_functions: Option<usize>,
    /// The entries of functions whose copies failed the checker. They are neither copied nor inlined.
    pub unproven: Vec<crate::Address>,
}

impl Selection {
    /// Splits candidates into those to copy and those to leave.
    pub(crate) fn apply(&self, survey: &Survey, candidates: Vec<RegionId>) -> Result<(Vec<RegionId>, Vec<RegionId>)> {
        let (only, skip) = (find(survey, &self.only)?, find(survey, &self.skip)?);
        let (mut chosen, mut excluded): (Vec<_>, Vec<_>) =
            candidates.into_iter().partition(|id| (only.is_empty() || only.contains(id)) && !skip.contains(id));
        excluded.extend(chosen.drain(self.max_functions.unwrap_or(usize::MAX).min(chosen.len())..));
        Ok((chosen, excluded))
    }
}

/// The functions that have one of the names. Each name must match.
pub(crate) fn find(survey: &Survey, names: &[String]) -> Result<FxHashSet<RegionId>> {
    let table = name_table(&survey.elf);
    let mut found = FxHashSet::default();
    for name in names {
        let functions = || {
            table
                .defined()
                .filter(|(_, symbol, _)| is_function(symbol))
                .map(|(_, symbol, address)| (table.name(symbol), address))
        };
        let mut addresses = match name.strip_prefix("0x").and_then(|digits| u32::from_str_radix(digits, 16).ok()) {
            Some(address) => vec![address],
            None => functions().filter(|function| function.0 == name.as_bytes()).map(|function| function.1).collect(),
        };
        if addresses.is_empty() {
            let matches = |readable: &str| {
                readable.strip_prefix(name.as_str()).is_some_and(|rest| rest.is_empty() || rest.starts_with('('))
            };
            addresses.extend(
                functions()
                    .filter(|function| matches(&demangle(&String::from_utf8_lossy(function.0))))
                    .map(|function| function.1),
            );
        }
        let mut matched = addresses.into_iter().filter_map(|address| survey.function_at(address)).peekable();
        matched.peek().ok_or_else(|| Error::UnknownFunction(name.clone()))?;
        found.extend(matched);
    }
    Ok(found)
}

/// A function's symbol, or its address where it has none.
pub(crate) fn name_of(survey: &Survey, function: RegionId) -> String {
    let (region, table) = (&survey.regions[function as usize], name_table(&survey.elf));
    match region.symbol {
        Some(symbol) => String::from_utf8_lossy(table.name(&table.entries[symbol as usize])).into_owned(),
        None => format!("{:#x}", region.range.start),
    }
}

/// A C++ symbol refers back to its own parts, so a short one can stand for gigabytes.
struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > LONGEST_NAME { Err(fmt::Error) } else { Ok(()) }
    }
}

pub fn demangle(symbol: &str) -> String {
    let cpp = || {
        let parsed = cpp_demangle::Symbol::new(symbol).ok().filter(|_| symbol.starts_with("_Z"))?;
        let mut name = Bounded(String::new());
        parsed.structured_demangle(&mut name, &Default::default()).ok().map(|()| name.0)
    };
    // Rust first, as its legacy names are valid C++ names too.
    rustc_demangle::try_demangle(symbol)
        .ok()
        .map(|name| format!("{name:#}"))
        .or_else(cpp)
        .unwrap_or_else(|| symbol.to_owned())
}
