//! How much of a file's work its copies hold, and how much of that question the profile cannot answer.
//!
//! Counters exist only in functions that were found and could be copied, so counts say nothing of
//! other code. Samples fall everywhere.

use crate::code::unpadded_length;
use crate::counted::CountedFunction;
use crate::summary::{Cost, Coverage, Samples, Summary, function_bytes, known_bytes};
use hotcold_binary::analysis::{Reference, RegionId};
use hotcold_binary::cfg::lift;
use hotcold_binary::elf::Section;
use hotcold_binary::{Binary, Result, Selection, SkipReason};
use hotcold_ids::{AddressRange, InputAddr};
use hotcold_profile::{Profile, Sample};
use object::elf;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use std::ops::Range;

/// Fewer samples than this say less than exact counts do, and are ignored beside those.
const ENOUGH_SAMPLES: u64 = 50;
/// A longer gap between functions is not searched for its padding.
const LONGEST_PADDING: usize = 1 << 16;
/// The compiler's start files have a few routines with neither size nor FDE, and the last is a constructor.
const START_FILE_BYTES: u32 = 512;
const CONSTRUCTOR_BYTES: u32 = 16;
/// With more code, lifting the functions that did not run would slow the rewrite.
const MOST_BYTES_LIFTED: usize = 2 << 20;

/// What is known of how the program ran.
pub struct Evidence<'e, 'a> {
    pub profile: &'e Profile,
    /// The same, with its samples turned into counts.
    pub counted: &'e Profile,
    /// Samples from another run than the profile's.
    pub samples: &'e [Sample],
    /// The sorted entries of the functions that had counters, if known.
    pub instrumented: Option<&'e [InputAddr]>,
    /// The functions that have counts.
    pub lifted: &'e [&'e CountedFunction<'a>],
}

/// Completes a summary that lists its skipped functions. `copied` is sorted.
pub fn assess(binary: &Binary, evidence: Evidence, copied: &[RegionId], summary: &mut Summary) {
    let unknown = unknown_code(binary);
    let is_unknown =
        |at: InputAddr| unknown.get(unknown.partition_point(|gap| gap.end <= at)).is_some_and(|gap| gap.start <= at);
    let indirect = evidence.counted.indirect.iter().map(|call| (call.to, call.count));
    let calls = evidence.lifted.iter().flat_map(|function| function.direct_calls()).chain(indirect);
    let calls_into_unknown = calls.filter(|call| is_unknown(call.0)).map(|call| u128::from(call.1)).sum();

    // A function with no room for a jump has hardly any instructions.
    let mut uncounted: FxHashSet<RegionId> =
        (summary.skipped.iter().filter(|skipped| !skipped.counted && skipped.reason != SkipReason::NoRoom))
            .filter_map(|skipped| binary.function_at(skipped.address))
            .collect();
    let is_small = binary.elf.code.size() <= MOST_BYTES_LIFTED;
    let had_no_counters = |&id: &RegionId| {
        if let Some(entries) = evidence.instrumented {
            return entries.binary_search(&binary.regions.range(id).start).is_err();
        }
        let is_barred = binary.pinned(id).is_some() || !binary.facts[id].decodable;
        copied.binary_search(&id).is_err() && (is_small || is_barred) && lift(binary, id).is_err()
    };
    uncounted.par_extend(binary.functions().collect::<Vec<_>>().into_par_iter().filter(had_no_counters));
    let samples = weigh(binary, &evidence, copied, is_unknown, summary);
    summary.coverage = Coverage { calls_into_unknown, samples, ..by_size(binary, &unknown, uncounted.into_iter()) };
    summary.skipped.sort_by_key(|skipped| std::cmp::Reverse((skipped.samples, skipped.executed_instructions)));
}

/// What a training of `input` cannot count. A sample counts as "in copies" if its function would get counters.
pub fn blind_spots(input: &[u8], selection: &Selection, samples: &[Sample]) -> Result<Coverage> {
    let binary = Binary::parse(input)?;
    let (chosen, mut uncounted) = selection.apply(&binary, binary.functions().collect())?;
    uncounted.par_extend(chosen.into_par_iter().filter(|&id| lift(&binary, id).is_err()));
    uncounted.sort_unstable();
    let is_counted =
        |sample: &&Sample| binary.function_at(sample.at).is_some_and(|id| uncounted.binary_search(&id).is_err());
    let all = samples.iter().map(|sample| sample.count).sum();
    let in_copies = samples.iter().filter(is_counted).map(|sample| sample.count).sum();
    let samples = (all > 0).then_some(Samples { all, in_copies, ..Samples::default() });
    Ok(Coverage { samples, ..without_counters(&binary, uncounted) })
}

/// The coverage by size alone, given the functions that got no counters.
pub fn without_counters(binary: &Binary, uncounted: Vec<RegionId>) -> Coverage {
    by_size(binary, &unknown_code(binary), uncounted.into_iter())
}

fn by_size(
    binary: &Binary,
    unknown: &[Range<InputAddr>],
    uncounted: impl ExactSizeIterator<Item = RegionId>,
) -> Coverage {
    let unknown_bytes = unknown.iter().map(|gap| gap.size() as u64).sum();
    Coverage {
        all_bytes: unknown_bytes + known_bytes(binary),
        unknown_bytes,
        uncounted_functions: uncounted.len(),
        uncounted_bytes: uncounted.map(|id| function_bytes(binary, id)).sum(),
        is_bolted: [".note.bolt_info", ".bolt.org.text"].iter().any(|name| binary.elf.section(name).is_some()),
        ..Coverage::default()
    }
}

/// Sorts the samples by what became of the code that they fell into.
fn weigh(
    binary: &Binary,
    evidence: &Evidence,
    copied: &[RegionId],
    is_unknown: impl Fn(InputAddr) -> bool,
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
        match binary.function_at(at) {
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
    let listed: FxHashMap<InputAddr, usize> = summary.skipped.iter().map(|skipped| skipped.address).zip(0..).collect();
    for (id, count) in left {
        let index = listed.get(&binary.regions.range(id).start).copied().unwrap_or_else(|| {
            summary.skip(binary, id, lift(binary, id).err().unwrap_or(SkipReason::NotCounted), Cost::Calls(0));
            summary.skipped.len() - 1
        });
        summary.skipped[index].samples = count;
    }
    Some(samples)
}

/// The code that lies in no function, by address. Padding is left out, and so is the start-up code that every file has.
pub fn unknown_code(binary: &Binary) -> Vec<Range<InputAddr>> {
    let elf = &binary.elf;
    let is_in = |at: InputAddr, wanted: &dyn Fn(&Section) -> bool| {
        elf.sections.iter().any(|section| wanted(section) && section.range().contains(&at))
    };
    let is_constructor = |reference: &&Reference| is_in(reference.from, &|section| section.kind == elf::SHT_INIT_ARRAY);
    let trim = |gap: Range<InputAddr>| {
        let length = if gap.size() > LONGEST_PADDING {
            gap.size() as u32
        } else {
            unpadded_length(binary.arch(), elf.bytes(gap.clone()))
        };
        let code = gap.start..gap.start + length;
        if code.is_empty() || is_in(code.start, &|section| matches!(section.name, b".init" | b".fini")) {
            return None;
        }
        let near_start = code.start..code.end.min(code.start + START_FILE_BYTES);
        let constructor = binary.references_into(near_start).iter().find(is_constructor);
        let start = constructor.map_or(code.start, |constructor| constructor.to + CONSTRUCTOR_BYTES);
        (start < code.end).then_some(start..code.end)
    };
    binary.regions.gaps().into_par_iter().filter_map(trim).collect()
}
