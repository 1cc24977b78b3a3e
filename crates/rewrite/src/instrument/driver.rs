//! The phases of instrumenting.

use super::counters::{self, Probes};
use super::signals::{Handlers, guard_signal_calls};
use super::watch::Watch;
use crate::emit::{self, Area, Assembled, Counting, DebugOptions, Image, Program};
use crate::ir::lower;
use crate::layout::{Fragment, Plan, add_trampolines, assemble};
use crate::passes;
use crate::summary::add_copies;
use hotcold_binary::analysis::RegionId;
use hotcold_binary::cfg::{Function, lift};
use hotcold_binary::{Binary, Error, Result, Selection, SkipReason};
use hotcold_counts::{Cost, Summary, coverage, fdata};
use hotcold_ids::{ADDRESS_LIMIT, InputAddr};
use hotcold_profile::{Blank, Fingerprint, PAGE_BYTES, Probe, RESERVED_WORDS};
use rayon::prelude::*;

/// Larger shares leave one thread with the last of the work.
const FUNCTIONS_PER_TASK: usize = 256;

pub struct Instrumented {
    pub image: Image,
    pub profile: Blank,
    pub summary: Summary,
}

/// The program will count in the file at `profile_path`, which the caller creates.
pub fn instrument(input: &[u8], profile_path: &[u8], selection: &Selection) -> Result<Instrumented> {
    instrument_with(input, |_| profile_path.into(), false, selection)
}

/// The program carries its profile, with the names of its functions, and creates it if it is missing.
pub fn instrument_carrying(
    input: &[u8],
    profile_path: impl FnOnce(&Blank) -> Vec<u8>,
    selection: &Selection,
) -> Result<Instrumented> {
    instrument_with(input, profile_path, true, selection)
}

fn instrument_with(
    input: &[u8],
    profile_path: impl FnOnce(&Blank) -> Vec<u8>,
    carries: bool,
    selection: &Selection,
) -> Result<Instrumented> {
    let (binary, fingerprint) = rayon::join(|| Binary::parse(input), || Fingerprint::of(input));
    let mut binary = binary?;
    binary.leave_alone(&selection.unproven, SkipReason::FailedCheck);
    let Copies { functions, probes, skipped } = copy_all(&binary, selection)?;

    let profile = Blank::new(fingerprint, probes.into_iter().flatten());
    if profile.file_bytes >= ADDRESS_LIMIT {
        return Err(Error::Limit("its profile would be larger than 2 GiB"));
    }
    let init = binary.elf.dynamic_value(object::elf::DT_INIT).and_then(InputAddr::checked);
    let (path, names) = (profile_path(&profile), carries.then(|| fdata::directory(&binary)));
    let counting = Counting {
        routines: emit::counting_routines(&binary.elf, &profile, &path, names.as_deref(), init),
        // The routines have a page of their own behind the words.
        bytes: (profile.file_bytes - profile.words_offset) as u32 + PAGE_BYTES as u32,
        hooks_init: init.is_some(),
    };
    let summary = summarize(&binary, &functions, skipped);

    let program = Program { functions, counting: Some(counting), ..Program::default() };
    let (image, _) = emit::link(&binary, &program, &DebugOptions::default())?;
    // Freeing the copies takes a while, and nothing needs to wait for it.
    rayon::spawn(move || drop(program));
    Ok(Instrumented { image, profile, summary })
}

#[derive(Default)]
struct Copies {
    functions: Vec<Assembled>,
    /// Those of each function.
    probes: Vec<Vec<Probe>>,
    skipped: Vec<(RegionId, SkipReason)>,
}

fn copy_all(binary: &Binary, selection: &Selection) -> Result<Copies> {
    let (chosen, excluded) = selection.apply(binary, binary.functions().collect())?;
    let (handlers, is_described) = (Handlers::new(binary), emit::has_debug_information(&binary.elf));
    let copy = |&id: &RegionId| lift(binary, id).map(|function| copy_one(binary, &function, &handlers, is_described));
    let results: Vec<_> = chosen.par_iter().with_max_len(FUNCTIONS_PER_TASK).map(copy).collect();

    let (mut copies, mut words) = (Copies::default(), u64::from(RESERVED_WORDS));
    copies.skipped.extend(excluded.into_iter().map(|id| (id, SkipReason::Excluded)));
    for (&id, result) in chosen.iter().zip(results) {
        match result {
            Ok(copy) => {
                let (function, probes) = copy?;
                copies.functions.push(Assembled { first_word: words as u32, ..function });
                words += u64::from(probes.words);
                copies.probes.push(probes.list);
            }
            Err(reason) => copies.skipped.push((id, reason)),
        }
    }
    if copies.functions.is_empty() {
        Err(Error::Refused("no function was found that can be copied"))
    } else {
        Ok(copies)
    }
}

/// `is_described` tells whether the file has debug information, which needs the origins of each copy.
fn copy_one(
    binary: &Binary,
    function: &Function,
    handlers: &Handlers,
    is_described: bool,
) -> Result<(Assembled, Probes)> {
    let (mut body, mut watch) = (lower(&binary.elf, function, None), Watch::new(binary, function));
    let may_handle_signals = handlers.may_include(function.address());
    body.run("watch calls", |body| watch.watch_calls(body));
    body.run("guard signal calls", |body| guard_signal_calls(body, binary));
    let (probes, mut aside) =
        body.run("add counters", |body| counters::add_counters(body, &mut watch, may_handle_signals));
    body.run("copy tables", |body| passes::copy_tables(body, None));
    body.run("read copied tables", passes::read_copied_tables);

    aside.extend(watch.aside(&body));
    let mut fragments = [Fragment::new(Area::Hot, 1, counters::order(&body, &aside))];
    body.run("add trampolines", |body| add_trampolines(body, &mut fragments));
    let keeps_origins = is_described || emit::names_may_vary(&binary.elf, function);
    Ok((assemble(&body, &fragments, &Plan::new(&body, &fragments), keeps_origins)?, probes))
}

fn summarize(binary: &Binary, functions: &[Assembled], skipped: Vec<(RegionId, SkipReason)>) -> Summary {
    let mut summary = Summary::default();
    skipped.iter().for_each(|&(id, reason)| summary.skip(binary, id, reason, Cost::Calls(0)));
    add_copies(&mut summary, binary, functions);
    summary.coverage = coverage::without_counters(binary, skipped.into_iter().map(|(id, _)| id).collect());
    summary
}
