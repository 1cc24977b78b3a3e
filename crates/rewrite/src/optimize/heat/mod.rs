//! Where a profile's work is done in the input, and where the same work is done in an output.
//!
//! The output is read as it is, with its origins, so the options that made it need not be known.

mod carry;
mod copies;
mod inlining;
mod recorder;

pub use crate::x86_64::tally::Tally;
pub use recorder::{Execution, Stretch};

use super::counts::{self, Counts};
use super::inline::Inlinable;
use super::{Hot, add, coverage, direct_calls};
use crate::Address;
use crate::elf::Elf;
use crate::error::{Error, Result, SkipReason};
use crate::origins::{self, Origins};
use crate::select::name_of;
use crate::summary::{Cost, Skipped, Summary};
use crate::survey::regions::RegionId;
use crate::survey::{Mention, Survey};
use crate::x86_64::lift::lift;
use copies::{Copy, Output};
use hotcold_profile::Profile;
use inlining::Inlining;
use rayon::iter::Either;
use rayon::prelude::*;
use recorder::Recorder;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;

const UNFIT: Error = Error::Damaged("its origins do not fit its code");

pub struct Heat {
    /// Of the output as it is. Its sizes and calls are not filled in.
    pub summary: Summary,
    pub old_code: Range<Address>,
    pub new_code: Range<Address>,
    /// The code that has no known function, by address.
    pub unknown_code: Vec<Range<Address>>,
    /// Code that could not be counted is in neither of these.
    pub before: Execution,
    /// The counts are carried over, which is a guess where one block has several copies.
    pub after: Execution,
    /// All of the input's, by address.
    pub functions: Vec<FunctionHeat>,
}

pub struct FunctionHeat {
    pub symbol: String,
    pub address: Address,
    /// Its own code, and the parts that the compiler split off it.
    pub parts: Vec<Range<Address>>,
    pub entries: u64,
    pub instructions: u128,
    /// None if the function was left alone.
    pub fragments: Vec<FragmentHeat>,
    /// The callers that hold a part of it, each with the calls that this saves.
    pub inlined_into: BTreeMap<Address, u64>,
}

pub struct FragmentHeat {
    pub area: &'static str,
    pub range: Range<Address>,
    pub instructions: u128,
}

/// The functions that ran or have a copy, with their counts.
struct Functions<'f, 'a> {
    survey: &'f Survey<'a>,
    profile: &'f Profile,
    /// By id.
    lifted: Vec<Hot<'a>>,
}

impl<'a> Functions<'_, 'a> {
    fn by_id(&self, id: RegionId) -> Option<&Hot<'a>> {
        super::index_of(&self.lifted, id).map(|index| &self.lifted[index])
    }

    fn at(&self, address: Address) -> Option<&Hot<'a>> {
        self.by_id(self.survey.function_at(address)?)
    }
}

/// An output's origins; `None` if it has none, as after some tools have stripped it.
pub fn origins_of(output: &[u8]) -> Result<Option<Origins>> {
    let elf = Elf::parse(output)?;
    let parse = |bytes| Origins::parse(bytes).ok_or(Error::Damaged("its origins cannot be read"));
    elf.section(origins::SECTION).map(|section| parse(section.bytes)).transpose()
}

/// `profile` and `origins` must be of `input`. `reasons` say why a rewrite left functions alone.
/// `instrumented` is as in [`super::Options`].
pub fn measure(
    input: &[u8],
    (profile, instrumented): (&Profile, Option<&[Address]>),
    output: (&[u8], &Origins),
    reasons: &[Skipped],
) -> Result<Heat> {
    let survey = &Survey::new(input)?;
    let output = &Output::new(survey, Elf::parse(output.0)?, output.1).ok_or(UNFIT)?;
    let counted = counts::resolve(survey, profile);
    let (lifted, unknown) = lift_all(survey, &counted, instrumented, output);
    let functions = &Functions { survey, profile: &counted, lifted };
    // A copy of a function that this version would not copy has no counts, and is listed all the same.
    let copies: Vec<Copy> =
        output.fragments.par_iter().filter_map(|(&id, _)| Copy::read(functions, output, id)).collect();
    let inlining =
        &Inlining::new(copies.par_iter().flat_map_iter(|copy| inlining::sites_of(functions, copy)).collect());

    let before = || {
        let mut recorder = Recorder::new(survey, &survey.elf);
        functions.lifted.iter().for_each(|hot| recorder.original(hot, |_| 1.0));
        recorder.finish()
    };
    let after = || {
        let counts: Vec<_> = copies.par_iter().map(|copy| carry::counts(functions, inlining, copy)).collect();
        let mut recorder = Recorder::new(survey, &output.elf);
        let pairs = copies.iter().zip(&counts);
        let fragments: FxHashMap<_, _> =
            pairs.map(|(copy, counts)| (copy.hot.function.id, recorder.copy(copy, counts))).collect();
        for hot in functions.lifted.iter().filter(|hot| !output.fragments.contains_key(&hot.function.id)) {
            recorder.original(hot, |block| inlining.share_left(hot, block));
        }
        recorder.bounce(output, inlining, copies.iter().map(|copy| copy.hot));
        (recorder.finish(), fragments)
    };
    let (before, (after, mut fragments)) = rayon::join(before, after);

    let mut described: Vec<FunctionHeat> =
        survey.functions().map(|id| describe(functions, output, id, fragments.remove(&id))).collect();
    for site in inlining.sites.values() {
        for &(callee, count) in &site.callees {
            if let Ok(index) = described.binary_search_by_key(&callee, |function| function.address) {
                *described[index].inlined_into.entry(site.caller).or_default() += count;
            }
        }
    }
    let mut summary = account(functions, output, unknown, reasons, profile.is_sampled());
    let (copied, lifted): (Vec<RegionId>, Vec<&Hot>) =
        (output.fragments.keys().copied().collect(), functions.lifted.iter().collect());
    coverage::assess(
        survey,
        coverage::Evidence { profile, counted: &counted, samples: &[], instrumented, lifted: &lifted },
        &copied,
        &mut summary,
    );
    let (old_code, new_code, unknown_code) = (survey.elf.code.clone(), output.code(), coverage::unknown_code(survey));
    Ok(Heat { summary, old_code, new_code, unknown_code, before, after, functions: described })
}

/// Whether a pointer may lead to an address.
fn is_value(survey: &Survey, at: Address) -> bool {
    let mut references = survey.references_into(at..at + 1).iter();
    references.any(|reference| !matches!(reference.kind, Mention::Jump | Mention::ConditionalJump | Mention::Call))
}

/// The functions that ran or were copied, and those of which the profile cannot tell. Only lifting shows why.
fn lift_all<'a>(
    survey: &Survey<'a>,
    profile: &Profile,
    instrumented: Option<&[Address]>,
    output: &Output,
) -> (Vec<Hot<'a>>, Vec<(RegionId, SkipReason)>) {
    let lift_one = |id: RegionId| match lift(survey, id) {
        Ok(function) => {
            let counts = Counts::new(&function, Some(profile));
            if counts.ran() || output.fragments.contains_key(&id) {
                return Some(Either::Left(Hot { inlinable: Inlinable::find(&function, &counts), function, counts }));
            }
            if instrumented.is_some_and(|entries| entries.binary_search(&function.address()).is_err()) {
                return Some(Either::Right((id, SkipReason::NotCounted)));
            }
            let is_out_of_sight = function.forwards.is_empty() && is_value(survey, function.address());
            is_out_of_sight.then_some(Either::Right((id, SkipReason::NoRoom)))
        }
        Err(reason) => Some(Either::Right((id, reason))),
    };
    survey.functions().collect::<Vec<_>>().into_par_iter().filter_map(lift_one).partition_map(|either| either)
}

/// Every function that has no copy either is skipped, with a reason, or is known not to have run.
fn account(
    functions: &Functions,
    output: &Output,
    unknown: Vec<(RegionId, SkipReason)>,
    reasons: &[Skipped],
    is_sampled: bool,
) -> Summary {
    let survey = functions.survey;
    let given: FxHashMap<Address, SkipReason> =
        reasons.iter().map(|skipped| (skipped.address, skipped.reason)).collect();
    let named = |id: RegionId| given.get(&survey.regions.range(id).start).copied();
    let mut summary = Summary {
        functions_found: survey.functions().count(),
        functions_profiled: functions.lifted.iter().filter(|hot| hot.counts.ran()).count(),
        functions_rewritten: output.fragments.len(),
        ..Summary::default()
    };
    for Hot { function, counts, .. } in &functions.lifted {
        let instructions = counts.instructions(function);
        if output.fragments.contains_key(&function.id) {
            summary.executed_in_copies += instructions;
            summary.executed_instructions += instructions;
        } else {
            summary.skip(
                survey,
                function.id,
                named(function.id).unwrap_or(SkipReason::NotInOutput),
                Cost::Counted(instructions),
            );
        }
    }
    let mut uncounted: BTreeMap<RegionId, (SkipReason, u128)> = unknown
        .into_iter()
        .map(|(id, found)| (id, (named(id).filter(|_| found == SkipReason::NotCounted).unwrap_or(found), 0)))
        .collect();
    // A function that counted code called and that has no counts was kept out of the training.
    let indirect = functions.profile.indirect.iter().map(|call| (call.to, call.count));
    for (callee, count) in functions.lifted.iter().flat_map(direct_calls).chain(indirect) {
        if let Some(id) = survey.callee(callee).map(|region| survey.owner(region))
            && functions.by_id(id).is_none()
            && (!is_sampled || named(id).is_some() || uncounted.contains_key(&id))
        {
            uncounted.entry(id).or_insert((named(id).unwrap_or(SkipReason::NotCounted), 0)).1 += u128::from(count);
        }
    }
    for (id, (reason, calls)) in uncounted.into_iter().filter(|(id, _)| !output.fragments.contains_key(id)) {
        summary.skip(survey, id, reason, Cost::Calls(calls));
    }
    summary
}

fn describe(functions: &Functions, output: &Output, id: RegionId, counted: Option<Vec<FragmentHeat>>) -> FunctionHeat {
    let (survey, hot) = (functions.survey, functions.by_id(id));
    let uncounted = |range: &Range<Address>| FragmentHeat { area: "cold", range: range.clone(), instructions: 0 };
    FunctionHeat {
        symbol: name_of(survey, id),
        address: survey.regions.range(id).start,
        parts: [id].into_iter().chain(survey.cold_parts(id)).map(|part| survey.regions.range(part)).collect(),
        entries: hot.map_or(0, |hot| hot.counts.entries(&hot.function)),
        instructions: hot.map_or(0, |hot| hot.counts.instructions(&hot.function)),
        fragments: counted.unwrap_or_else(|| output.fragments.get(&id).into_iter().flatten().map(uncounted).collect()),
        inlined_into: BTreeMap::new(),
    }
}
