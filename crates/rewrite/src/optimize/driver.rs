//! The phases of a rewrite.

use super::account::{Outcome, summarize};
use super::draft::Draft;
use super::lifting::lift_chosen;
use super::stay;
use crate::emit::{Assembled, DebugInfo, Image, Program, link};
use crate::layout::{CallGraphNode, assemble, order_functions};
use crate::options::Options;
use crate::passes::{Context, Tally};
use hotcold_binary::{Binary, Error, Result, SkipReason};
use hotcold_counts::{CountedFunction, Summary, ensure_code_is_constant, resolve};
use hotcold_profile::{Fingerprint, Profile};
use rayon::prelude::*;

/// One more byte of hot code must save a jump once in so many executed instructions.
const INSTRUCTIONS_PER_BYTE: u128 = 1_000_000_000;

pub struct Optimized {
    pub image: Image,
    pub summary: Summary,
    /// What [`Options::print`] asked for.
    pub listing: String,
    pub debug: DebugInfo,
}

/// The profile decides what goes where; whatever it holds, the output does what the input does.
pub fn optimize(input: &[u8], given: Option<&Profile>, options: &Options) -> Result<Optimized> {
    let (binary, fingerprint) = read(input, given, options)?;
    // Samples become counts.
    let resolved = given.map(|profile| resolve(&binary, profile));
    let profile = resolved.as_deref();
    let (mut copied, left_out) = lift_chosen(&binary, profile, options)?;

    let executed = copied.iter().map(|counted| counted.counts.instructions(&counted.function)).sum();
    let count_per_byte = (executed / INSTRUCTIONS_PER_BYTE) as u64 + 1;
    let all = Context { binary: &binary, profile, options, copied: &copied, staying: &[], count_per_byte };
    let mut stays = stay::choose(&all, executed).into_iter();
    let staying: Vec<_> = copied.extract_if(.., |_| stays.next() == Some(true)).collect();
    let context = Context { binary: &binary, profile, options, copied: &copied, staying: &staying, count_per_byte };

    let mut copies = copy_all(&context)?;
    let functions = put_in_order(&binary, &mut copies);
    let tallies: Vec<_> = copies.iter().map(|copy| &copy.tally).collect();
    let summary = summarize(&context, Outcome { given, left_out, tallies: &tallies, functions: &functions });

    let program =
        Program { functions, counting: None, input: Some(fingerprint), branches: stay::branches_to_copies(&context) };
    let (image, debug) = link(&binary, &program, &options.debug)?;
    Ok(Optimized { image, summary, listing: copies.into_iter().map(|copy| copy.listing).collect(), debug })
}

fn read<'a>(input: &'a [u8], profile: Option<&Profile>, options: &Options) -> Result<(Binary<'a>, Fingerprint)> {
    let (binary, fingerprint) = rayon::join(|| Binary::parse(input), || Fingerprint::of(input));
    let mut binary = binary?;
    binary.leave_alone(&options.selection.unproven, SkipReason::FailedCheck);
    if profile.is_some_and(|profile| profile.input != fingerprint) {
        return Err(Error::ForeignProfile);
    }
    profile.map_or(Ok(()), ensure_code_is_constant)?;
    Ok((binary, fingerprint))
}

/// What is kept of a [`Draft`].
struct Copy {
    assembled: Assembled,
    node: CallGraphNode,
    tally: Tally,
    listing: String,
}

/// Each function is handled alone, on some thread.
fn copy_all<'f>(context: &Context<'f>) -> Result<Vec<Copy>> {
    let printed = context.options.print.as_ref().map(|names| context.binary.find(names)).transpose()?;
    let copy = |counted @ CountedFunction { function, counts, .. }: &'f CountedFunction<'f>| {
        let draft = Draft::new(context, counted);
        let is_printed = printed.as_ref().is_some_and(|printed| printed.is_empty() || printed.contains(&function.id));
        Ok(Copy {
            assembled: assemble(&draft.body, &draft.fragments, &draft.plan, true)?,
            node: CallGraphNode::new(&draft.body, counts, &draft.fragments[0], &draft.plan, &draft.hints),
            listing: if is_printed { draft.print(context.binary, counts) } else { String::new() },
            tally: draft.tally,
        })
    };
    context.copied.par_iter().map(copy).collect()
}

fn put_in_order(binary: &Binary, copies: &mut [Copy]) -> Vec<Assembled> {
    let order = order_functions(binary, &copies.iter().map(|copy| &copy.node).collect::<Vec<_>>());
    order.into_iter().map(|index| std::mem::take(&mut copies[index].assembled)).collect()
}
