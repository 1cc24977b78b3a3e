//! The passes that make the copy of one function, up to the point where it can be assembled.

use crate::emit::Area;
use crate::ir::{Body, NewBlockId, Op, lower, print_block};
use crate::layout::{self, Fragment, Plan};
use crate::passes::{self, Context, Tally};
use hotcold_binary::{Binary, demangle};
use hotcold_counts::{CountedFunction, Counts};
use hotcold_ids::InputAddr;

pub struct Draft<'f> {
    pub body: Body<'f>,
    pub fragments: Vec<Fragment>,
    pub plan: Plan,
    pub tally: Tally,
    /// See [`layout::hints`].
    pub hints: Vec<(NewBlockId, InputAddr, u64)>,
}

impl<'f> Draft<'f> {
    pub fn new(context: &Context<'f>, counted: &'f CountedFunction<'f>) -> Self {
        let (mut body, tally) = transform(context, counted);
        let hints = layout::hints(&body);
        let fragments = lay_out(context, &mut body, &counted.counts);
        Self { plan: Plan::new(&body, &fragments), body, fragments, tally, hints }
    }

    /// The code as it is about to be written.
    pub fn print(&self, binary: &Binary, counts: &Counts) -> String {
        let function = self.body.function;
        let (name, address) = (demangle(&binary.name_of(function.id)), function.address());
        let mut text =
            format!("function {} at {address:#x}, entered {} times\n", name.escape_debug(), counts.entries(function));
        for (number, (fragment, size)) in self.fragments.iter().zip(&self.plan.sizes).enumerate() {
            text += &format!("  fragment {number} ({}, {size} bytes)\n", format!("{:?}", fragment.area).to_lowercase());
            text.extend(fragment.blocks.iter().map(|&block| print_block(&self.body, block)));
        }
        text
    }
}

fn transform<'f>(context: &Context<'f>, counted: &'f CountedFunction<'f>) -> (Body<'f>, Tally) {
    let (CountedFunction { function, counts, inlinable }, levers) = (counted, context.options.levers);
    let (mut body, mut tally) = (lower(&context.binary.elf, function, Some(counts)), Tally::default());
    tally.calls.total = executed_calls(&body);
    // Callers that inline a part of this function call the blocks that follow that part.
    body.entrances.extend(inlinable.iter().flat_map(|part| part.continuations(function)));
    body.entrances.sort_unstable();
    body.entrances.dedup();

    body.run("copy tables", |body| passes::copy_tables(body, Some(counts)));
    if levers.promote_cases && !function.tables.is_empty() {
        body.run("promote cases", |body| passes::promote_cases(body, context, counts));
    }
    body.run("read copied tables", passes::read_copied_tables);
    // Each of these three can give the next more to do. The depth of inlining is bounded.
    loop {
        if levers.bypass_plt {
            body.run("bypass the PLT", |body| passes::bypass_plt(body, context, &mut tally));
        }
        body.run("promote calls", |body| passes::promote_calls(body, context, inlinable.as_ref(), &mut tally));
        if !body.run("inline", |body| passes::inline(body, context, &mut tally)) {
            break;
        }
    }
    if levers.thread_jumps {
        body.run("thread jumps", passes::thread_jumps);
    }
    (body, tally)
}

fn lay_out(context: &Context, body: &mut Body, counts: &Counts) -> Vec<Fragment> {
    let (options, count_per_byte) = (context.options, context.count_per_byte);
    let mut blocks = layout::reachable(body);
    let ran = layout::order_blocks(body, counts, &mut blocks);
    let whole = layout::main_fragment(context.profile.map(|_| counts), blocks);
    let mut fragments = layout::split(body, counts, whole, ran, &options.split);
    let main = &mut fragments[0];
    if options.levers.duplicate_tails && main.area == Area::Hot {
        body.run("duplicate tails", |body| layout::duplicate_tails(body, main, count_per_byte));
    }
    if options.levers.align && main.area == Area::Hot {
        body.run("align", |body| layout::align(body, main, count_per_byte));
    }
    body.run("add trampolines", |body| layout::add_trampolines(body, &mut fragments));
    fragments
}

fn executed_calls(body: &Body) -> u128 {
    let calls = |block| body.instructions(block).iter().filter(|it| matches!(it.op, Op::Call(_))).count() as u128;
    body.blocks.iter_enumerated().map(|(id, block)| calls(id) * u128::from(block.count)).sum()
}
