//! How much of a file's work its copies hold, and how much of that question the profile cannot answer.
//!
//! Counters exist only in functions that were found and could be copied, so counts say nothing of
//! other code. Samples fall everywhere.

use super::{Hot, direct_calls};
use crate::Address;
use crate::error::{Result, SkipReason};
use crate::select::Selection;
use crate::summary::{Cost, Coverage, Samples, Summary};
use crate::survey::Survey;
use crate::survey::regions::RegionId;
use crate::x86_64::lift::lift;
use crate::x86_64::steps::unpadded_length;
use hotcold_profile::{Profile, Sample};
use object::elf;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use std::ops::Range;

/// Fewer say less than exact counts do.
const ENOUGH_SAMPLES: u64 = 50;
/// A longer gap between functions is not searched for its padding.
const LONGEST_PADDING: usize = 1 << 16;
/// The compiler's start files have a few routines with neither size nor FDE, and the last is a constructor.
const START_FILE_BYTES: u32 = 512;
const CONSTRUCTOR_BYTES: u32 = 16;
/// With more code, lifting the functions that did not run would slow the rewrite.
const MOST_BYTES_LIFTED: usize = 2 << 20;

pub(super) struct Evidence<'e, 'a> {
    pub profile: &'e Profile,
    /// The same, with its samples turned into counts.
    pub counted: &'e Profile,
    /// From another run than the profile's.
    pub samples: &'e [Sample],
    /// The sorted entries of the functions that had counters, if known.
    pub instrumented: Option<&'e [Address]>,
    /// The functions that have counts.
    pub lifted: &'e [&'e Hot<'a>],
}

/// Completes a summary that lists its skipped functions. `copied` is sorted.
pub(super) fn assess(survey: &Survey, evidence: Evidence, copied: &[RegionId], summary: &mut Summary) {
    let unknown = unknown_code(survey);
    let is_unknown =
        |at: Address| unknown.get(unknown.partition_point(|gap| gap.end <= at)).is_some_and(|gap| gap.start <= at);
    let indirect = evidence.counted.indirect.iter().map(|call| (call.to, call.count));
    let calls = evidence.lifted.iter().flat_map(|hot| direct_calls(hot)).chain(indirect);
    let calls_into_unknown = calls.filter(|call| is_unknown(call.0)).map(|call| u128::from(call.1)).sum();

    // A function with no room for a jump has hardly any instructions.
    let mut uncounted: FxHashSet<RegionId> =
        (summary.skipped.iter().filter(|skipped| !skipped.counted && skipped.reason != SkipReason::NoRoom))
            .filter_map(|skipped| survey.function_at(skipped.address))
            .collect();
    let is_small = survey.elf.code.len() <= MOST_BYTES_LIFTED;
    let had_no_counters = |&id: &RegionId| {
        if let Some(entries) = evidence.instrumented {
            return entries.binary_search(&survey.regions.range(id).start).is_err();
        }
        let is_barred = survey.pinned(id).is_some() || !survey.facts[id as usize].decodable;
        copied.binary_search(&id).is_err() && (is_small || is_barred) && lift(survey, id).is_err()
    };
    uncounted.par_extend(survey.functions().collect::<Vec<_>>().into_par_iter().filter(had_no_counters));
    let samples = weigh(survey, &evidence, copied, is_unknown, summary);
    summary.coverage = Coverage { calls_into_unknown, samples, ..by_size(survey, &unknown, uncounted.into_iter()) };
    summary.skipped.sort_by_key(|skipped| std::cmp::Reverse((skipped.samples, skipped.executed_instructions)));
}

/// What a training of `input` cannot count. Of the `samples`, those in copies are those in the counting ones.
pub fn blind_spots(input: &[u8], selection: &Selection, samples: &[Sample]) -> Result<Coverage> {
    let survey = Survey::new(input)?;
    let (chosen, mut uncounted) = selection.apply(&survey, survey.functions().collect())?;
    uncounted.par_extend(chosen.into_par_iter().filter(|&id| lift(&survey, id).is_err()));
    uncounted.sort_unstable();
    let is_counted =
        |sample: &&Sample| survey.function_at(sample.at).is_some_and(|id| uncounted.binary_search(&id).is_err());
    let all = samples.iter().map(|sample| sample.count).sum();
    let in_copies = samples.iter().filter(is_counted).map(|sample| sample.count).sum();
    let samples = (all > 0).then_some(Samples { all, in_copies, ..Samples::default() });
    Ok(Coverage { samples, ..without_counters(&survey, uncounted) })
}

pub fn without_counters(survey: &Survey, uncounted: Vec<RegionId>) -> Coverage {
    by_size(survey, &unknown_code(survey), uncounted.into_iter())
}

fn by_size(
    survey: &Survey,
    unknown: &[Range<Address>],
    uncounted: impl ExactSizeIterator<Item = RegionId>,
) -> Coverage {
    let size = |part: RegionId| survey.regions.range(part).len() as u64;
    let unknown_bytes = unknown.iter().map(|gap| gap.len() as u64).sum();
    Coverage {
        all_bytes: unknown_bytes + (0..survey.regions.len() as RegionId).map(size).sum::<u64>(),
        unknown_bytes,
        uncounted_functions: uncounted.len(),
        uncounted_bytes: uncounted.flat_map(|id| survey.cold_parts(id).chain([id])).map(size).sum(),
        is_bolted: [".note.bolt_info", ".bolt.org.text"].iter().any(|name| survey.elf.section(name).is_some()),
        ..Coverage::default()
    }
}

/// Sorts the samples by what became of the code that they fell into.
fn weigh(
    survey: &Survey,
    evidence: &Evidence,
    copied: &[RegionId],
    is_unknown: impl Fn(Address) -> bool,
    summary: &mut Summary,
) -> Option<Samples> {
    let profile = evidence.profile;
    let clock = profile.samples.iter().chain(evidence.samples).map(|sample| (sample.at, sample.count));
    // A branch record stands for the code before its branch.
    let records = profile.runs.iter().chain(profile.branches.iter().filter(|_| profile.runs.is_empty()));
    let records =
        records.filter(|record| record.from != hotcold_profile::OUTSIDE).map(|record| (record.from, record.count));
    let (mut samples, mut left) = (Samples::default(), BTreeMap::<RegionId, u64>::new());
    let add = |sum: &mut u64, count: u64| *sum = sum.saturating_add(count);
    for (at, count) in clock.chain(records) {
        add(&mut samples.all, count);
        match survey.function_at(at) {
            Some(id) if copied.binary_search(&id).is_ok() => add(&mut samples.in_copies, count),
            Some(id) => add(left.entry(id).or_default(), count),
            None if is_unknown(at) => add(&mut samples.in_unknown, count),
            None => {}
        }
    }
    let has_counts = !profile.arrivals.is_empty() || !profile.edges.is_empty();
    if samples.all < if has_counts { ENOUGH_SAMPLES } else { 1 } {
        return None;
    }
    let listed: FxHashMap<Address, usize> = summary.skipped.iter().map(|skipped| skipped.address).zip(0..).collect();
    for (id, count) in left {
        let index = listed.get(&survey.regions.range(id).start).copied().unwrap_or_else(|| {
            summary.skip(survey, id, lift(survey, id).err().unwrap_or(SkipReason::NotCounted), Cost::Calls(0));
            summary.skipped.len() - 1
        });
        summary.skipped[index].samples = count;
    }
    Some(samples)
}

/// The code that lies in no function, by address. Padding is left out, and so is the start-up code that every file has.
pub fn unknown_code(survey: &Survey) -> Vec<Range<Address>> {
    let elf = &survey.elf;
    let is_in = |at: Address, wanted: &dyn Fn(&crate::elf::Section) -> bool| {
        elf.sections.iter().any(|section| wanted(section) && section.range().contains(&at))
    };
    let is_constructor =
        |reference: &&crate::survey::Reference| is_in(reference.from, &|section| section.kind == elf::SHT_INIT_ARRAY);
    let trim = |gap: Range<Address>| {
        let length =
            if gap.len() > LONGEST_PADDING { gap.len() as u32 } else { unpadded_length(elf.bytes(gap.clone())) };
        let code = gap.start..gap.start + length;
        if code.is_empty() || is_in(code.start, &|section| matches!(section.name, b".init" | b".fini")) {
            return None;
        }
        let near_start = code.start..code.end.min(code.start + START_FILE_BYTES);
        let constructor = survey.references_into(near_start).iter().find(is_constructor);
        let start = constructor.map_or(code.start, |constructor| constructor.to + CONSTRUCTOR_BYTES);
        (start < code.end).then_some(start..code.end)
    };
    survey.regions.gaps().into_par_iter().filter_map(trim).collect()
}
