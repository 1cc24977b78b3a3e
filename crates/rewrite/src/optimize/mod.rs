//! Copies the functions that ran, made faster and in a better order.

mod branches;
mod calls;
pub(crate) mod counts;
pub(crate) mod coverage;
mod draft;
pub mod heat;
mod inline;
mod lifting;
mod options;
mod placement;
mod print;
mod split;
mod stay;

pub use counts::infer_counts;
pub use coverage::blind_spots;
pub use options::{Levers, Options, SplitOptions, SplitStrategy};

use crate::Address;
use crate::assemble::assemble;
use crate::chunk::Assembled;
use crate::error::{Error, Result, SkipReason};
use crate::function::Function;
use crate::link::{self, Image, Program};
use crate::select;
use crate::summary::{Calls, Cost, Summary};
use crate::survey::Survey;
use crate::survey::regions::RegionId;
use counts::Counts;
use draft::Draft;
use hotcold_profile::{Fingerprint, Profile};
use inline::Inlinable;
use lifting::{direct_calls, lift_chosen};
use placement::Usage;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

/// One more byte of hot code must save a jump once in so many executed instructions.
const INSTRUCTIONS_PER_BYTE: u128 = 1_000_000_000;

pub struct Optimized {
    pub image: Image,
    pub summary: Summary,
    /// What [`Options::print`] asked for.
    pub listing: String,
    pub debug: link::DebugInfo,
}

/// A function that can be copied.
struct Hot<'a> {
    function: Function<'a>,
    counts: Counts,
    inlinable: Option<Inlinable>,
}

/// What the work on one function may know of the others.
struct Context<'c, 'a> {
    survey: &'c Survey<'a>,
    profile: Option<&'c Profile>,
    options: &'c Options,
    /// Those that are copied, and those that stay. Each list is by address.
    functions: &'c [Hot<'a>],
    staying: &'c [Hot<'a>],
    /// How many executions of a saved jump pay for one more byte of hot code.
    count_per_byte: u64,
}

fn index_of(functions: &[Hot], id: RegionId) -> Option<usize> {
    functions.binary_search_by_key(&id, |hot| hot.function.id).ok()
}

impl<'c, 'a> Context<'c, 'a> {
    fn find(&self, functions: &'c [Hot<'a>], entry: Address) -> Option<&'c Hot<'a>> {
        index_of(functions, self.survey.regions.starting_at(entry)?).map(|index| &functions[index])
    }

    fn copied(&self, entry: Address) -> Option<&'c Hot<'a>> {
        self.find(self.functions, entry)
    }

    fn lifted(&self, entry: Address) -> Option<&'c Hot<'a>> {
        self.copied(entry).or_else(|| self.find(self.staying, entry))
    }

    /// Pointers keep their values, so an indirect call of a copied function passes its forwarding jump.
    fn bounces(&self, entry: Address) -> bool {
        self.copied(entry).is_some()
    }
}

struct Copy {
    assembled: Assembled,
    usage: Usage,
    calls: Calls,
    inlined: Vec<(Address, u64)>,
    bouncing_in_part: u128,
    listing: String,
}

/// The profile decides what goes where; whatever it holds, the output does what the input does.
pub fn optimize(input: &[u8], profile: Option<&Profile>, options: &Options) -> Result<Optimized> {
    let (survey, fingerprint) = rayon::join(|| Survey::new(input), || Fingerprint::of(input));
    let mut survey = survey?;
    survey.leave_alone(&options.selection.unproven, SkipReason::FailedCheck);
    if profile.is_some_and(|profile| profile.input != fingerprint) {
        return Err(Error::ForeignProfile);
    }
    profile.map_or(Ok(()), crate::error::ensure_code_is_constant)?;
    let resolved = profile.map(|profile| counts::resolve(&survey, profile));
    let (given, profile) = (profile, resolved.as_deref());
    let mut summary = Summary::default();
    let mut functions = lift_chosen(&survey, profile, options, &mut summary)?;
    let printed = options.print.as_ref().map(|names| select::find(&survey, names)).transpose()?;
    let executed = functions.iter().map(|hot| hot.counts.instructions(&hot.function)).sum();
    let count_per_byte = (executed / INSTRUCTIONS_PER_BYTE) as u64 + 1;
    let shared = Context { survey: &survey, profile, options, functions: &[], staying: &[], count_per_byte };
    let mut stays = stay::choose(&Context { functions: &functions, ..shared }, executed).into_iter();
    let staying: Vec<Hot> = functions.extract_if(.., |_| stays.next() == Some(true)).collect();
    let context = Context { functions: &functions, staying: &staying, ..shared };
    let mut copies: Vec<Copy> = functions.par_iter().map(|hot| Copy::new(&context, hot, printed.as_ref())).collect();
    let redirected = staying.iter().filter(|_| options.levers.redirect);
    let branches = redirected.flat_map(|hot| stay::branches_to_copies(&context, hot)).collect();

    summary.executed_in_copies = executed;
    for hot in &staying {
        let instructions = hot.counts.instructions(&hot.function);
        summary.executed_in_copies -= instructions;
        summary.skip(&survey, hot.function.id, SkipReason::NoGain, Cost::Counted(instructions));
        summary.calls += stay::calls(&context, hot);
    }
    summary.executed_instructions += summary.executed_in_copies;
    let listing = copies.iter().map(|copy| copy.listing.as_str()).collect();
    let inlined = inlined_calls(&copies);
    summary.calls += calls_of(&functions, &copies, &inlined);
    let order = placement::order(&survey, &copies.iter().map(|copy| &copy.usage).collect::<Vec<_>>());
    let placed: Vec<_> = order.into_iter().map(|index| std::mem::take(&mut copies[index].assembled)).collect();
    summary.add_copies(&survey, &placed);
    if let Some((profile, counted)) = given.zip(profile) {
        let lifted: Vec<&Hot> = functions.iter().chain(&staying).collect();
        let copied: Vec<RegionId> = functions.iter().map(|hot| hot.function.id).collect();
        let (samples, instrumented) = (&options.samples[..], options.instrumented.as_deref());
        let evidence = coverage::Evidence { profile, counted, samples, instrumented, lifted: &lifted };
        coverage::assess(&survey, evidence, &copied, &mut summary);
    }
    let program = Program { functions: placed, counting: None, input: Some(fingerprint), branches };
    let (image, debug) = link::link(&survey, &program, &options.debug)?;
    Ok(Optimized { image, summary, listing, debug })
}

/// For each callee, how many of its calls were inlined.
fn inlined_calls(copies: &[Copy]) -> FxHashMap<Address, u64> {
    let mut inlined = FxHashMap::default();
    copies.iter().flat_map(|copy| &copy.inlined).for_each(|&call| add(&mut inlined, call));
    inlined
}

fn add(counts: &mut FxHashMap<Address, u64>, (address, count): (Address, u64)) {
    let sum = counts.entry(address).or_default();
    *sum = sum.saturating_add(count);
}

fn calls_of(functions: &[Hot], copies: &[Copy], inlined: &FxHashMap<Address, u64>) -> Calls {
    let mut calls = Calls::default();
    for (hot, copy) in functions.iter().zip(copies) {
        let entries = u128::from(hot.counts.entries(&hot.function)).max(1);
        let inlined = inlined.get(&hot.function.address()).map_or(0, |&count| u128::from(count).min(entries));
        calls += Calls { bouncing: copy.calls.bouncing - copy.bouncing_in_part * inlined / entries, ..copy.calls };
    }
    calls
}

impl Copy {
    fn new<'a>(context: &Context<'_, 'a>, hot: &Hot<'a>, printed: Option<&FxHashSet<RegionId>>) -> Self {
        let (survey, function, draft) = (context.survey, &hot.function, Draft::new(context, hot));
        let Draft { body, fragments, plan, .. } = &draft;
        let wanted = printed.is_some_and(|printed| printed.is_empty() || printed.contains(&function.id));
        Self {
            assembled: assemble(function, body, fragments, plan),
            usage: Usage::new(hot, body, &fragments[0], plan, &draft.indirect),
            calls: draft.calls,
            inlined: draft.inlined.clone(),
            bouncing_in_part: draft.bouncing_in_part,
            listing: if wanted { print::listing(survey, hot, fragments, &plan.sizes) } else { String::new() },
        }
    }
}
