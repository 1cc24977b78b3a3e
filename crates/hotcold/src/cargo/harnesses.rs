//! Carries the profiles of tests and benchmarks over to the package's programs. Such a harness is a program
//! of its own, but is linked from much of the same code.

use crate::files::{Input, named};
use crate::ui::progress::{during, note};
use anyhow::{Context, Result};
use hotcold_binary::demangle;
use hotcold_counts::stale::{Build, carry_over};
use hotcold_profile::{Profile, Sum};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSymbol, SymbolKind};
use std::collections::HashSet;

/// The standard library, and what it is built from.
const STANDARD_CRATES: &str =
    "std core alloc std_detect __rustc hashbrown gimli addr2line object rustc_demangle miniz_oxide adler2 memchr";

pub struct Harness<'a> {
    file: &'a Input,
    profile: Profile,
    /// The names of the functions that ran, except those that all Rust programs share.
    ran: HashSet<String>,
}

fn is_standard(name: &str) -> bool {
    let paths = name.split(|letter: char| !(letter.is_alphanumeric() || "_:".contains(letter)));
    let crates: Vec<&str> =
        paths.filter_map(|path| Some(path.split_once("::")?.0)).filter(|first| !first.is_empty()).collect();
    match crates.is_empty() {
        true => name == "main" || name.starts_with('_') || name.contains("::"),
        false => crates.iter().all(|first| STANDARD_CRATES.split(' ').any(|standard| standard == *first)),
    }
}

fn own_functions(file: &Input, is_wanted: impl Fn(u64) -> bool) -> HashSet<String> {
    let Ok(file) = ElfFile64::<LittleEndian>::parse(&file.bytes[..]) else { return HashSet::new() };
    let functions = file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text && is_wanted(symbol.address()));
    functions.filter_map(|symbol| Some(demangle(symbol.name().ok()?))).filter(|name| !is_standard(name)).collect()
}

impl<'a> Harness<'a> {
    pub fn new(file: &'a Input, profile: Profile) -> Self {
        let was_entered =
            |address| profile.arrivals.binary_search_by_key(&address, |arrival| arrival.at.into()).is_ok();
        Self { file, ran: own_functions(file, was_entered), profile }
    }
}

/// Adds to a program's profile those of the harnesses that ran code of it.
pub fn add_to(profile: Profile, program: (&Input, &str), harnesses: &[Harness]) -> Profile {
    let sum = sum(&profile, program, harnesses);
    let sum = sum.inspect_err(|cause| note(&format!("{cause:#}; {} gets only its own counts", program.1)));
    sum.ok().flatten().unwrap_or(profile)
}

fn sum(profile: &Profile, (program, name): (&Input, &str), harnesses: &[Harness]) -> Result<Option<Profile>> {
    if harnesses.is_empty() {
        return Ok(None);
    }
    // A program that cannot be read was refused before the training.
    let Ok(build) = Build::new(&program.bytes) else { return Ok(None) };
    let (own, mut sum) = (own_functions(program, |_| true), Sum::default());
    sum.add(profile, 1)?;
    for Harness { file, profile, .. } in harnesses.iter().filter(|harness| !harness.ran.is_disjoint(&own)) {
        let carried = during("matching", || carry_over(profile, &Build::new(&file.bytes)?, &build));
        let (carried, matched) = carried.with_context(|| named(&file.path))?;
        let (percent, harness) = (100.0 * matched.share(), file.path.file_name().unwrap_or_default());
        note(&format!("{} does {percent:.0}% of its work in code that {name} has too", harness.display()));
        sum.add(&carried, 1)?;
    }
    Ok(sum.finish())
}

#[test]
fn a_function_is_standard_if_it_names_no_other_crate() {
    for name in ["main", "_start", "std::rt::lang_start::{{closure}}", "<&T as core::fmt::Debug>::fmt", "<str>::trim"] {
        assert!(is_standard(name), "{name}");
    }
    for name in
        ["steps", "engine::steps", "<engine::Row as core::fmt::Debug>::fmt", "core::ptr::drop_in_place<db::Row>"]
    {
        assert!(!is_standard(name), "{name}");
    }
}
