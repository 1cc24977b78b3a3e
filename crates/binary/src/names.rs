//! The names of functions, as symbols and as people read them.

use crate::analysis::{Binary, RegionId};
use crate::elf::is_function;
use crate::error::{Error, Result};
use hotcold_ids::InputAddr;
use rustc_hash::FxHashSet;
use std::fmt;

/// A symbol whose readable name would be longer stays as it is.
const LONGEST_NAME: usize = 16 << 10;

impl Binary<'_> {
    /// The functions that have one of the names. Each name must match.
    pub fn find(&self, names: &[String]) -> Result<FxHashSet<RegionId>> {
        let table = self.elf.name_table();
        let mut found = FxHashSet::default();
        for name in names {
            let functions = || {
                table
                    .defined()
                    .filter(|(_, symbol, _)| is_function(symbol))
                    .map(|(_, symbol, address)| (table.name(symbol), address))
            };
            let mut addresses = match name.strip_prefix("0x").and_then(|digits| u32::from_str_radix(digits, 16).ok()) {
                Some(address) => vec![InputAddr::new(address)],
                None => {
                    functions().filter(|function| function.0 == name.as_bytes()).map(|function| function.1).collect()
                }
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
            let mut matched = addresses.into_iter().filter_map(|address| self.function_at(address)).peekable();
            matched.peek().ok_or_else(|| Error::UnknownFunction(name.clone()))?;
            found.extend(matched);
        }
        Ok(found)
    }

    /// A function's symbol, or its address where it has none.
    pub fn name_of(&self, function: RegionId) -> String {
        let (region, table) = (&self.regions[function], self.elf.name_table());
        match region.symbol {
            Some(symbol) => String::from_utf8_lossy(table.name(&table.entries[symbol as usize])).into_owned(),
            None => format!("{:#x}", region.range.start),
        }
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
