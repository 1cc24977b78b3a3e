//! Runs a profile's counts through an input and through its output.

use super::accounting::account;
use super::carry;
use super::copies::{Copy, OutputFile};
use super::functions::{Functions, lift_all};
use super::inlining::{self, Inlining};
use super::model::{FragmentHeat, FunctionHeat, Heat};
use super::recorder::Recorder;
use hotcold_binary::analysis::RegionId;
use hotcold_binary::elf::Elf;
use hotcold_binary::{Binary, Error, Result};
use hotcold_counts::{CountedFunction, Skipped, coverage, resolve};
use hotcold_ids::{InputAddr, OutputAddr};
use hotcold_profile::Profile;
use hotcold_profile::origins::{self, Origins};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;

const UNFIT: Error = Error::Damaged("its origins do not fit its code");

/// An output's origins; `None` if it has none, as after some tools have stripped it.
pub fn origins_of(output: &[u8]) -> Result<Option<Origins>> {
    let elf = Elf::parse(output)?;
    let parse = |bytes| Origins::parse(bytes).ok_or(Error::Damaged("its origins cannot be read"));
    elf.section(origins::SECTION).map(|section| parse(section.bytes)).transpose()
}

/// `profile` and `origins` must be of `input`. `reasons` say why a rewrite left functions alone.
/// `instrumented` lists the entries of the functions that had counters, if that is known.
pub fn measure(
    input: &[u8],
    (profile, instrumented): (&Profile, Option<&[InputAddr]>),
    output: (&[u8], &Origins),
    reasons: &[Skipped],
) -> Result<Heat> {
    let binary = &Binary::parse(input)?;
    let output = &OutputFile::new(binary, Elf::parse(output.0)?, output.1).ok_or(UNFIT)?;
    let counted = resolve(binary, profile);
    let (lifted, unknown) = lift_all(binary, &counted, instrumented, |id| output.fragments.contains_key(&id));
    let functions = &Functions { binary, profile: &counted, lifted };
    // A copy of a function that this version would not copy has no counts, and is listed all the same.
    let copies: Vec<Copy> =
        output.fragments.par_iter().filter_map(|(&id, _)| Copy::read(functions, output, id)).collect();
    let inlining =
        &Inlining::new(copies.par_iter().flat_map_iter(|copy| inlining::sites_of(functions, copy)).collect());

    let before = || {
        let mut recorder = Recorder::new(binary, binary);
        functions.lifted.iter().for_each(|hot| recorder.original(hot, |_| 1.0));
        recorder.finish()
    };
    let after = || {
        let counts: Vec<_> = copies.par_iter().map(|copy| carry::counts(functions, inlining, copy)).collect();
        let mut recorder = Recorder::new(binary, output);
        let pairs = copies.iter().zip(&counts);
        let fragments: FxHashMap<_, _> =
            pairs.map(|(copy, counts)| (copy.hot.function.id, recorder.copy(copy, counts))).collect();
        for hot in functions.lifted.iter().filter(|hot| !output.fragments.contains_key(&hot.function.id)) {
            recorder.original(hot, |block| inlining.share_left(hot, block));
        }
        recorder.bounce(inlining, copies.iter().map(|copy| copy.hot));
        (recorder.finish(), fragments)
    };
    let (before, (after, mut fragments)) = rayon::join(before, after);

    let mut described: Vec<FunctionHeat> =
        binary.functions().map(|id| describe(functions, output, id, fragments.remove(&id))).collect();
    for site in inlining.sites.values() {
        for &(callee, count) in &site.callees {
            if let Ok(index) = described.binary_search_by_key(&callee, |function| function.address) {
                *described[index].inlined_into.entry(site.caller).or_default() += count;
            }
        }
    }
    let mut summary = account(functions, output, unknown, reasons, profile.is_sampled());
    let (copied, lifted): (Vec<RegionId>, Vec<&CountedFunction>) =
        (output.fragments.keys().copied().collect(), functions.lifted.iter().collect());
    coverage::assess(
        binary,
        coverage::Evidence { profile, counted: &counted, samples: &[], instrumented, lifted: &lifted },
        &copied,
        &mut summary,
    );
    let (old_code, new_code, unknown_code) = (binary.elf.code.clone(), output.code(), coverage::unknown_code(binary));
    Ok(Heat { summary, old_code, new_code, unknown_code, before, after, functions: described })
}

fn describe(
    functions: &Functions,
    output: &OutputFile,
    id: RegionId,
    counted: Option<Vec<FragmentHeat>>,
) -> FunctionHeat {
    let (binary, hot) = (functions.binary, functions.by_id(id));
    let uncounted = |range: &Range<OutputAddr>| FragmentHeat { area: "cold", range: range.clone(), instructions: 0 };
    FunctionHeat {
        symbol: binary.name_of(id),
        address: binary.regions.range(id).start,
        parts: [id].into_iter().chain(binary.cold_parts(id)).map(|part| binary.regions.range(part)).collect(),
        entries: hot.map_or(0, |hot| hot.counts.entries(&hot.function)),
        instructions: hot.map_or(0, |hot| hot.counts.instructions(&hot.function)),
        fragments: counted.unwrap_or_else(|| output.fragments.get(&id).into_iter().flatten().map(uncounted).collect()),
        inlined_into: BTreeMap::new(),
    }
}
