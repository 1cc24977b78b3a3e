//! The copy of one function, transformed and in its order, before it is assembled.

use super::calls::CallOptimizer;
use super::{Context, Hot, branches, placement, split};
use crate::Address;
use crate::assemble::{Fragment, Plan};
use crate::body::{Body, PieceId};
use crate::chunk::Area;
use crate::lower::{Lowering, add_trampolines};
use crate::summary::Calls;

pub struct Draft {
    pub body: Body,
    pub fragments: Vec<Fragment>,
    pub plan: Plan,
    pub calls: Calls,
    /// The calls that stay indirect, with their targets and counts.
    pub indirect: Vec<(PieceId, (Address, u64))>,
    /// The callees that were inlined, with the counts of their calls.
    pub inlined: Vec<(Address, u64)>,
    /// The bounces that leave its own inlinable part, and so are its callers' where that is inlined.
    pub bouncing_in_part: u128,
}

impl Draft {
    pub(super) fn new<'a>(context: &Context<'_, 'a>, hot: &Hot<'a>) -> Self {
        let (function, levers) = (&hot.function, context.options.levers);
        let mut optimizer = CallOptimizer::new(context, hot);
        let mut lowering = Lowering::new(&context.survey.elf, function);
        lowering.body.keeps_origins = true;
        let mut body = lowering.run(&mut optimizer);
        body.entrances.extend(hot.inlinable.iter().flat_map(|part| part.continuations(function)));
        body.entrances.sort_unstable();
        body.entrances.dedup();
        if levers.thread_jumps {
            branches::thread_jumps(&mut body);
        }
        let mut pieces = branches::reachable(function, &body);
        let main = placement::main_fragment(context, hot);
        let ran = split::order(hot, &body, &mut pieces);
        let mut fragments = split::split(hot, &body, pieces, ran, main, &context.options.split);
        if levers.duplicate_tails && main.0 == Area::Hot {
            branches::duplicate_tails(&mut body, &mut fragments[0], context.count_per_byte);
        }
        if levers.align && main.0 == Area::Hot {
            branches::align(&mut body, &mut fragments[0], context.count_per_byte);
        }
        let body = add_trampolines(&context.survey.elf, function, body, &mut fragments);
        let plan = Plan::new(&body, &fragments);
        let CallOptimizer { calls, indirect, inlined, bouncing_in_part, .. } = optimizer;
        Self { body, fragments, plan, calls, indirect, inlined, bouncing_in_part }
    }
}
