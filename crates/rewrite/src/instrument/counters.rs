//! The pass that adds the counters.
//!
//! Both sides of every branch are counted, and all else follows by adding. A spanning tree would
//! need fewer counters but subtracts, which turns the increments that racing threads lose into
//! large counts for code that never ran.

use super::routine::call_routine;
use super::watch::Watch;
use crate::emit::{Symbol, Word};
use crate::ir::{Body, Builder, Call, Callee, Edge, End, Instruction, NewBlockId, Op, Target};
use hotcold_binary::cfg::{BlockId, Destination, Exit, Indirect};
use hotcold_binary::unwind::FrameState;
use hotcold_ids::Table;
use hotcold_isa::{Condition, Operation, Routine};
use hotcold_profile::Probe;
use hotcold_profile::origins::OriginKind;

/// What one function counts, in the order of its words.
#[derive(Default)]
pub struct Probes {
    pub list: Vec<Probe>,
    pub words: u32,
}

impl Probes {
    fn add(&mut self, probe: Probe) -> Word {
        self.list.push(probe);
        self.words += probe.words();
        Word::Own(self.words - probe.words())
    }
}

/// A block that counts and goes on.
struct Stub {
    block: NewBlockId,
    word: Word,
    to: Destination,
    state: FrameState,
    /// An indirect branch may land on it.
    is_landing: bool,
}

#[derive(Default)]
struct Counter {
    probes: Probes,
    unwritten: Vec<Stub>,
    aside: Vec<NewBlockId>,
}

/// Returns the probes, and the new blocks that nothing should fall into. The entry's probe comes first.
pub fn add_counters(body: &mut Body, watch: &mut Watch, may_handle_signals: bool) -> (Probes, Vec<NewBlockId>) {
    let (function, mut counter) = (body.function, Counter::default());
    let indirect = |instruction: &Instruction, _| match instruction.op {
        Op::Call(Call { callee: Callee::Indirect(indirect, _), .. }) => Some(indirect),
        _ => None,
    };
    body.rebuild(|out, block| {
        if block == function.entry.into() {
            counter.count_entry(out, watch, may_handle_signals);
            counter.count_arrivals(out);
        }
        out.replace_in(block, indirect, |out, call, indirect| counter.record_target(out, call, indirect));
        counter.count_edges(out, block);
    });
    (counter.probes, counter.aside)
}

impl Counter {
    fn plan_stub(&mut self, out: &mut Builder, probe: Probe, to: Destination, state: FrameState) -> NewBlockId {
        let (block, word) = (out.reserve(), self.probes.add(probe));
        self.unwritten.push(Stub { block, word, to, state, is_landing: matches!(probe, Probe::Arrival { .. }) });
        block
    }

    /// The first run of a function also calls a routine, which maps the profile if no other function has.
    fn count_entry(&mut self, out: &mut Builder, watch: &mut Watch, may_handle_signals: bool) {
        let function = out.body.function;
        let (entry, at) = (function.entry, function.address());
        let (word, state) = (self.probes.add(Probe::Entry { at }), function.unwind.state_at(at));
        if function.forwards.iter().all(|forward| forward.to != entry) {
            self.probes.add(Probe::Unforwarded { at });
        }
        let mut block = out.reserve();
        out.body.arrivals[entry] = block;
        let notes_first_run = !function.block(entry).flags_live_in && function.unwind.allows_call(state.row);
        if notes_first_run {
            out.begin_landing(block, 0, state, at);
            if may_handle_signals {
                call_routine(out, Routine::Rescue, word);
            }
            out.add(Operation::CompareWithZero(Symbol::Word(word).into()));
            let (first_time, again) = out.fork(Condition::EQUAL, 0, 0);
            out.begin(first_time, 0, state);
            call_routine(out, Routine::FirstRun, word);
            out.jump(again, 0);
            self.aside.push(first_time);
            block = watch.at_entry(out, again, state);
        }
        write_stub(out, Stub { block, word, to: Destination::Block(entry), state, is_landing: !notes_first_run });
    }

    /// Counts what reaches a block from another function, by an exception or through a table.
    fn count_arrivals(&mut self, out: &mut Builder) {
        let function = out.body.function;
        let mut in_table = Table::<BlockId, _>::from(vec![false; function.blocks.len()]);
        function.tables.iter().flat_map(|table| &table.blocks).for_each(|&block| in_table[block] = true);
        for (id, block) in function.blocks.iter_enumerated() {
            if id != function.entry && (block.is_entrance || block.is_landing_pad || in_table[id]) {
                let (probe, state) =
                    (Probe::Arrival { at: block.body.start }, function.unwind.state_at(block.body.start));
                out.body.arrivals[id] = self.plan_stub(out, probe, Destination::Block(id), state);
                self.aside.push(out.body.arrivals[id]);
            }
        }
    }

    fn record_target<'f>(&mut self, out: &mut Builder<'_, 'f>, call: Instruction<'f>, indirect: Indirect) {
        // Before a jump, the stack pointer steps over the red zone, which changes what an operand on it means.
        let minds_stack =
            indirect.operand.uses(out.body.elf.abi().stack_pointer) || out.may_throw_from(indirect.operand);
        if !(indirect.flags_live || indirect.is_jump && minds_stack) && out.allows_call() {
            let word = Symbol::WordNumber(self.probes.add(Probe::Indirect { at: call.origin.old })).into();
            let (routine, argument) = (Symbol::Routine(Routine::Record).into(), Some(indirect.operand));
            out.add(Operation::CallRoutine { routine, word, argument, keeps_red_zone: indirect.is_jump });
        }
        out.push(call);
    }

    /// If `id` ends with a branch of the original, leads both sides through stubs. Then writes all stubs that wait.
    fn count_edges(&mut self, out: &mut Builder, id: NewBlockId) {
        let (function, ending) = (out.body.function, out.body.blocks[id].ending);
        let Some(block) = ending.exit_of.map(|original| function.block(original)) else { return };
        if let Exit::Branch { taken, next, .. } | Exit::ShortBranch { taken, next } = block.exit {
            let [next, taken] = [next, taken].map(|to| {
                let probe = Probe::Edge { from: block.last.start, to: function.address_of(to) };
                Target::Block(self.plan_stub(out, probe, to, ending.state))
            });
            self.aside.extend(taken.block());
            out.body.blocks[id].end.edges_mut().zip([next, taken]).for_each(|(edge, stub)| edge.to = stub);
            if let Some(Instruction { op: Op::ShortBranch(_, edge), .. }) = out.body.instructions_mut(id).last_mut() {
                edge.to = taken;
            }
        }
        out.origin = ending.origin;
        self.unwritten.drain(..).for_each(|stub| write_stub(out, stub));
    }
}

fn write_stub(out: &mut Builder, stub: Stub) {
    let function = out.body.function;
    if stub.is_landing {
        out.begin_landing(stub.block, 0, stub.state, function.address_of(stub.to));
    } else {
        out.begin(stub.block, 0, stub.state);
        if stub.to.block().is_some() {
            out.set_origin(OriginKind::Added, function.address_of(stub.to));
        }
    }
    // Code of other functions may expect the flags, as a part that was split off one does.
    if stub.to.block().is_some_and(|block| !function.block(block).flags_live_in) {
        out.add(Operation::Increment(Symbol::Word(stub.word).into()));
    } else if out.allows_call() {
        call_routine(out, Routine::Count, stub.word);
    }
    out.end(End::Jump(Edge { to: stub.to.into(), count: 0 }));
}

/// The input's order, with each block that is `aside` before its target where that place is free, else at the end.
pub fn order(body: &Body, aside: &[NewBlockId]) -> Vec<NewBlockId> {
    let mut is_aside = Table::<NewBlockId, _>::from(vec![false; body.blocks.len()]);
    let mut leading = Table::<NewBlockId, _>::from(vec![None; body.blocks.len()]);
    for &stub in aside.iter().rev() {
        is_aside[stub] = true;
        if let Some(target) = body.blocks[stub].end.edges().next().and_then(|edge| edge.to.block()) {
            leading[target] = Some(stub);
        }
    }
    let (mut order, mut waiting) = (Vec::with_capacity(body.blocks.len()), is_aside.clone());
    for &block in body.sequence.iter().filter(|&&block| !is_aside[block]) {
        let is_free = order.last().is_some_and(|&last: &NewBlockId| !body.blocks[last].end.leads_to(block));
        if let Some(stub) = leading[block].filter(|_| is_free) {
            waiting[stub] = false;
            order.push(stub);
        }
        order.push(block);
    }
    order.extend(aside.iter().filter(|&&stub| waiting[stub]));
    order
}
