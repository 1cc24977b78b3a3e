//! Divides the ordered blocks of a copy into a main fragment and cold ones.

use super::fragment::Fragment;
use super::relax::Plan;
use crate::emit::Area;
use crate::ir::{Body, Instruction, NewBlockId, Op};
use crate::options::{SplitOptions, SplitStrategy};
use hotcold_counts::Counts;
use std::slice;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// `whole` is the main fragment with all blocks, of which the first `ran` were executed.
pub fn split(body: &Body, counts: &Counts, whole: Fragment, ran: usize, options: &SplitOptions) -> Vec<Fragment> {
    let (function, blocks) = (body.function, &whole.blocks);
    let kept = match options.strategy {
        _ if counts.entries(function) < options.least_entries => blocks.len(),
        SplitStrategy::Profile2 if !counts.ran() => blocks.len(),
        SplitStrategy::Profile2 => ran,
        SplitStrategy::Random2 => {
            let random = xxh3_64_with_seed(&function.address().get().to_le_bytes(), options.seed);
            1 + random as usize % (blocks.len() - 1).max(1)
        }
        SplitStrategy::All => 1,
    };
    let (held_back, moved): (Vec<NewBlockId>, Vec<_>) =
        blocks[kept..].iter().partition(|&&id| must_stay_in_main(body, id, options));
    if moved.is_empty() {
        return vec![whole];
    }
    let main = Fragment::new(whole.area, whole.alignment, [&blocks[..kept], &held_back].concat());
    let cold = |blocks| Fragment::new(Area::Cold, 1, blocks);
    let size = |fragment| {
        u64::from(Plan::new(body, slice::from_ref(fragment)).sizes[0]).next_multiple_of(options.alignment.max(1).into())
    };
    match options.strategy {
        SplitStrategy::All => [main].into_iter().chain(moved.into_iter().map(|block| cold(vec![block]))).collect(),
        SplitStrategy::Profile2 if size(&whole) <= size(&main) + u64::from(options.threshold) => vec![whole],
        _ => vec![main, cold(moved)],
    }
}

/// Landing pads and the code that reaches them stay together if the options or the personality routine need it.
fn must_stay_in_main(body: &Body, id: NewBlockId, options: &SplitOptions) -> bool {
    let function = body.function;
    let has_pad = |state| function.unwind.landing_pad(state).is_some();
    let is_pad = || body.original(id).is_some_and(|block| function.block(block).is_landing_pad);
    if function.needs_one_lsda {
        return is_pad() || body.states_of(id).any(has_pad);
    }
    let is_call_or_part_of_one = |it: &&Instruction| !matches!(it.op, Op::Copied(..)) || it.origin.inlined_at.is_some();
    !options.exceptions
        && (is_pad() || body.instructions(id).iter().filter(is_call_or_part_of_one).any(|call| has_pad(call.state)))
}
