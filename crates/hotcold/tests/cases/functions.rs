//! Holds what a rewrite copied and skipped against what a case's header names.

use crate::header::Header;
use crate::support::text;
use gimli::{BaseAddresses, EhFrame, UnwindSection};
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use serde_json::Value;
use std::process::Output;

/// A function that the header names. It is known by its address, which stripping does not change.
struct Named {
    name: String,
    address: u64,
    /// What a summary may call it: any of its symbols, or its address.
    aliases: Vec<String>,
    /// Without one, nothing marks it as a function once the symbols are gone.
    has_fde: bool,
    /// Words of the reason, if it must be skipped.
    reason: Option<String>,
}

pub struct Expected(Vec<Named>);

/// Whether `symbol` is `name`, or a clone of it such as `name.constprop.0`.
fn is_plainly(symbol: &str, name: &str) -> bool {
    symbol.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// C++, Rust and D all put an identifier's length before it.
fn is_mangled(symbol: &str, name: &str) -> bool {
    ["_Z", "_R", "_D"].iter().any(|prefix| symbol.starts_with(prefix))
        && symbol.contains(&format!("{}{name}", name.len()))
}

impl Expected {
    /// `file` still has its symbols.
    pub fn find(header: &Header, file: &[u8]) -> Self {
        let elf = object::read::elf::ElfFile64::<object::LittleEndian>::parse(file).unwrap();
        let symbols: Vec<(&str, u64)> = elf
            .symbols()
            .filter(|symbol| symbol.kind() == SymbolKind::Text && !symbol.is_undefined())
            .map(|symbol| (symbol.name().unwrap(), symbol.address()))
            .filter(|(name, _)| !name.ends_with(".cold"))
            .collect();
        let section = elf.section_by_name(".eh_frame").unwrap();
        let frames = EhFrame::new(section.data().unwrap(), gimli::LittleEndian);
        let bases = BaseAddresses::default().set_eh_frame(section.address());
        let copied = header.copied.iter().map(|name| (name, None));
        let mut functions = Vec::new();
        for (name, reason) in copied.chain(header.skipped.iter().map(|(name, reason)| (name, Some(reason)))) {
            let rule = [is_plainly, is_mangled].into_iter().find(|rule| symbols.iter().any(|one| rule(one.0, name)));
            let rule = rule.unwrap_or_else(|| panic!("the header names `{name}`, which is no function's symbol"));
            for &(symbol, address) in symbols.iter().filter(|one| rule(one.0, name)) {
                let aliases = symbols.iter().filter(|other| other.1 == address).map(|other| other.0.to_owned());
                let aliases = aliases.chain([format!("{address:#x}")]).collect();
                let has_fde = frames.fde_for_address(&bases, address, EhFrame::cie_from_offset).is_ok();
                functions.push(Named { name: symbol.into(), address, aliases, has_fde, reason: reason.cloned() });
            }
        }
        Self(functions)
    }

    /// `rewrite` ran with `--json` and `--print-split`. It owes no reason for a function that it was not asked to
    /// copy, or that it cannot see.
    pub fn faults(&self, rewrite: &Output, all_functions: bool, is_stripped: bool) -> Vec<String> {
        let summary: Value = serde_json::from_slice(&rewrite.stdout).unwrap();
        let listing = text(&rewrite.stderr);
        let fault = |named: &Named| {
            let is_copied = listing.contains(&format!(" at {:#x}, entered ", named.address));
            let mut skipped = summary["skipped"].as_array().unwrap().iter();
            let entry = skipped.find(|entry| named.aliases.iter().any(|alias| entry["function"] == *alias));
            let given = entry.map(|entry| entry["reason"].as_str().unwrap());
            let (name, shown) = (&named.name, given.unwrap_or("no reason is given"));
            let owes_reason = all_functions && (named.has_fde || !is_stripped);
            match &named.reason {
                None if is_copied => None,
                None => Some(format!("{name} was not copied: {shown}")),
                Some(_) if is_copied => Some(format!("{name} was copied")),
                Some(words) if given.map_or(!owes_reason, |given| given.contains(words)) => None,
                Some(words) => Some(format!("{name} was not skipped for `{words}`: {shown}")),
            }
        };
        self.0.iter().filter_map(fault).collect()
    }
}
