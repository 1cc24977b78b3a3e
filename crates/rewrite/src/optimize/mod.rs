//! Copies the functions that ran, made faster and in a better order.

mod addresses;
mod branches;
mod calls;
mod counts;
pub mod heat;
mod inline;
mod options;
mod placement;
mod print;
mod split;

pub use counts::infer_counts;
pub use options::{Levers, Options, SplitOptions, SplitStrategy};

use crate::Address;
use crate::assemble::{Plan, assemble};
use crate::chunk::{Area, Assembled};
use crate::error::{Error, Result, SkipReason};
use crate::function::{Destination, Function, Role};
use crate::link::{self, Image, Program};
use crate::lower::Lowering;
use crate::select;
use crate::summary::{Calls, Cost, Summary};
use crate::survey::Survey;
use crate::survey::regions::RegionId;
use crate::x86_64::lift::lift;
use addresses::Addresses;
use calls::CallOptimizer;
use counts::Counts;
use hotcold_profile::{Fingerprint, Profile};
use inline::Inlinable;
use placement::Usage;
use rayon::prelude::*;
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

/// One more byte of hot code must save a jump once in so many executed instructions.
const INSTRUCTIONS_PER_BYTE: u128 = 1_000_000_000;

pub struct Optimized {
    pub image: Image,
    pub summary: Summary,
    /// What [`Options::print`] asked for.
    pub listing: String,
    /// What [`Options::heat`] asked for.
    pub heat: Option<heat::Heat>,
}

/// A function that will be copied.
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
    /// By address.
    functions: &'c [Hot<'a>],
    addresses: &'c Addresses,
    /// How many executions of a saved jump pay for one more byte of hot code.
    count_per_byte: u64,
}

impl<'a> Context<'_, 'a> {
    fn copied(&self, entry: Address) -> Option<&Hot<'a>> {
        let id = self.survey.regions.starting_at(entry)?;
        self.functions.binary_search_by_key(&id, |hot| hot.function.id).ok().map(|index| &self.functions[index])
    }
}

struct Copy {
    assembled: Assembled,
    usage: Usage,
    calls: Calls,
    listing: String,
    draft: Option<Box<heat::Draft>>,
}

/// The profile decides what goes where; whatever it holds, the output does what the input does.
pub fn optimize(input: &[u8], profile: Option<&Profile>, options: &Options) -> Result<Optimized> {
    let (survey, fingerprint) = rayon::join(|| Survey::new(input), || Fingerprint::of(input));
    let survey = survey?;
    if profile.is_some_and(|profile| profile.input != fingerprint) {
        return Err(Error::ForeignProfile);
    }
    let resolved = profile.map(|profile| counts::resolve(&survey, profile));
    let profile = resolved.as_deref();
    let mut summary = Summary::default();
    let functions = lift_chosen(&survey, profile, options, &mut summary)?;
    let printed = options.print.as_ref().map(|names| select::find(&survey, names)).transpose()?;
    let entries = functions.iter().filter(|hot| hot.counts.ran()).map(|hot| hot.function.address());
    let addresses =
        if options.levers.redirect_pointers { Addresses::plan(&survey, entries) } else { Addresses::default() };
    let count_per_byte = (summary.executed_in_copies / INSTRUCTIONS_PER_BYTE) as u64 + 1;
    let context =
        Context { survey: &survey, profile, options, functions: &functions, addresses: &addresses, count_per_byte };
    let mut copies: Vec<Copy> = functions.par_iter().map(|hot| context.copy(hot, printed.as_ref())).collect();

    let listing = copies.iter().map(|copy| copy.listing.as_str()).collect();
    copies.iter().for_each(|copy| summary.calls += copy.calls);
    let order = placement::order(&survey, &copies.iter().map(|copy| &copy.usage).collect::<Vec<_>>());
    let placed: Vec<_> = order.into_iter().map(|index| std::mem::take(&mut copies[index].assembled)).collect();
    summary.add_copies(&survey, &placed);
    let Addresses { moved, redirected, .. } = addresses;
    let program = Program { functions: placed, counting: None, input: Some(fingerprint), moved, redirected };
    let image = link::link(&survey, &program)?;
    let drafts = copies.into_iter().filter_map(|copy| Some(*copy.draft?));
    let measure = || heat::measure((&survey, profile, &summary), &functions, drafts.collect(), (&program, &image));
    let heat = options.heat.then(measure).transpose()?;
    Ok(Optimized { image, summary, listing, heat })
}

fn lift_chosen<'a>(
    survey: &Survey<'a>,
    profile: Option<&Profile>,
    options: &Options,
    summary: &mut Summary,
) -> Result<Vec<Hot<'a>>> {
    let counted = profile.iter().flat_map(|profile| {
        profile.arrivals.iter().map(|arrival| arrival.at).chain(profile.edges.iter().map(|edge| edge.from))
    });
    let profiled = counts::functions_at(survey, counted);
    summary.functions_profiled = profiled.len();
    let candidates = if options.all_functions { survey.functions().collect() } else { profiled };
    let (chosen, excluded) = options.selection.apply(survey, candidates)?;
    let lift_one = |&id: &RegionId| {
        let function = lift(survey, id)?;
        let counts = Counts::new(&function, profile);
        let inlinable = options.levers.inline.then(|| Inlinable::find(&function, &counts)).flatten();
        Ok(Hot { function, counts, inlinable })
    };
    let executed = |hot: &Hot| hot.counts.instructions(&hot.function);
    for id in excluded.iter() {
        summary.skip(survey, *id, SkipReason::Excluded, Cost::Counted(lift_one(id).as_ref().map_or(0, executed)));
    }
    let mut functions = Vec::with_capacity(chosen.len());
    let mut failed = BTreeMap::new();
    for (id, result) in chosen.iter().zip(chosen.par_iter().map(lift_one).collect::<Vec<Result<_, SkipReason>>>()) {
        match result {
            Ok(hot) => functions.push(hot),
            Err(_) => drop(failed.insert(*id, 0)),
        }
    }
    summary.executed_in_copies = functions.iter().map(executed).sum();
    summary.executed_instructions += summary.executed_in_copies;

    // A function that cannot be copied was not counted either, but calls of it were.
    let known: FxHashSet<RegionId> = functions.iter().map(|hot| hot.function.id).chain(excluded).collect();
    let indirect = profile.iter().flat_map(|profile| &profile.indirect).map(|call| (call.to, call.count));
    for (callee, count) in functions.iter().flat_map(direct_calls).chain(indirect) {
        if let Some(id) = survey.callee(callee).map(|region| survey.owner(region)).filter(|id| !known.contains(id)) {
            *failed.entry(id).or_default() += u128::from(count);
        }
    }
    // Nor was one that the options kept from being instrumented.
    let (_, left_out) = options.selection.apply(survey, failed.keys().copied().collect())?;
    let left_out: FxHashSet<RegionId> = left_out.into_iter().collect();
    for (id, calls) in failed {
        if let Some(reason) = lift(survey, id).err().or(left_out.contains(&id).then_some(SkipReason::Excluded)) {
            summary.skip(survey, id, reason, Cost::Calls(calls));
        }
    }
    Ok(functions)
}

/// The targets and counts of the calls and tail calls that ran.
fn direct_calls<'h>(hot: &'h Hot) -> impl Iterator<Item = (Address, u64)> + 'h {
    let blocks = hot.function.blocks.iter().enumerate().filter(|&(id, _)| hot.counts.blocks[id] > 0);
    blocks.flat_map(move |(id, block)| {
        let calls = hot.function.sites_in(block.body.clone()).iter().filter_map(move |site| match site.role {
            Role::Call(callee) => Some((callee, hot.counts.blocks[id])),
            _ => None,
        });
        calls.chain(block.exit.destinations().zip(hot.counts.edges[id]).filter_map(|(to, count)| match to {
            Destination::Outside(callee) if count > 0 => Some((callee, count)),
            _ => None,
        }))
    })
}

impl<'a> Context<'_, 'a> {
    fn copy(&self, hot: &Hot<'a>, printed: Option<&FxHashSet<RegionId>>) -> Copy {
        let (function, levers, elf) = (&hot.function, self.options.levers, &self.survey.elf);
        let mut optimizer = CallOptimizer::new(self, hot);
        let mut lowering = Lowering::new(elf, function);
        lowering.body.keeps_origins = true;
        let mut body = lowering.run(&mut optimizer);
        body.entrances.extend(hot.inlinable.iter().flat_map(|part| part.continuations(function)));
        body.entrances.sort_unstable();
        body.entrances.dedup();
        if levers.thread_jumps {
            branches::thread_jumps(&mut body);
        }
        let mut pieces = branches::reachable(function, &body);
        let main = placement::main_fragment(self, hot);
        let ran = split::order(hot, &body, &mut pieces);
        let mut fragments = split::split(hot, &body, pieces, ran, main, &self.options.split);
        if levers.duplicate_tails && main.0 == Area::Hot {
            branches::duplicate_tails(&mut body, &mut fragments[0], self.count_per_byte);
        }
        if levers.align && main.0 == Area::Hot {
            branches::align(&mut body, &mut fragments[0], self.count_per_byte);
        }
        let plan = Plan::new(&body, &fragments);
        let wanted = printed.is_some_and(|printed| printed.is_empty() || printed.contains(&function.id));
        Copy {
            assembled: assemble(elf, function, &body, &fragments, &plan),
            usage: Usage::new(hot, &body, &fragments[0], &plan, &optimizer.indirect),
            calls: optimizer.calls,
            listing: if wanted { print::listing(self.survey, hot, &fragments, &plan.sizes) } else { String::new() },
            draft: self.options.heat.then(|| {
                let bounces = self.addresses.bounces(function.address(), false);
                Box::new(heat::Draft { body, fragments, plan, inlined: optimizer.inlined, bounces })
            }),
        }
    }
}
