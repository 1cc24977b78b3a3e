//! How passes change a body: they write blocks anew, in whose middle more blocks may begin.

use super::body::{Body, End, Ending, NewBlock};
use super::instruction::{Call, Edge, Instruction, NewBlockId, Op, Target};
use hotcold_binary::cfg::Function;
use hotcold_binary::unwind::FrameState;
use hotcold_ids::{AddressRange, InputAddr};
use hotcold_isa::{Code, Condition, Operand, Operation};
use hotcold_profile::origins::{Origin, OriginKind};
use std::ops::Range;

/// Writes one block at a time, and adds each to the end of the body's sequence.
pub struct Builder<'b, 'f> {
    pub body: &'b mut Body<'f>,
    /// What is written next gets these.
    pub state: FrameState,
    pub origin: Origin,
    /// The call in whose place a callee is being written.
    pub inlined_at: Option<InputAddr>,
    open: NewBlockId,
    scratch: Code<Target>,
}

impl<'f> Body<'f> {
    pub fn builder(&mut self) -> Builder<'_, 'f> {
        let state = FrameState { row: self.function.unwind.at_entry(), handler: None };
        let (origin, open, scratch) = Default::default();
        Builder { body: self, state, origin, inlined_at: None, open, scratch }
    }

    /// Makes the sequence anew. `visit` gets each block in turn, and has to keep it or to write it again.
    pub fn rebuild(&mut self, mut visit: impl FnMut(&mut Builder<'_, 'f>, NewBlockId)) {
        let room = Vec::with_capacity(2 * self.sequence.len());
        let (sequence, mut out) = (std::mem::replace(&mut self.sequence, room), self.builder());
        sequence.into_iter().for_each(|block| visit(&mut out, block));
    }

    /// Does [`Builder::replace_in`] to every block.
    pub fn replace<T>(
        &mut self,
        select: impl Fn(&Instruction<'f>, u64) -> Option<T>,
        mut write: impl FnMut(&mut Builder<'_, 'f>, Instruction<'f>, T),
    ) {
        self.rebuild(|out, block| out.replace_in(block, &select, &mut write));
    }
}

impl<'f> Builder<'_, 'f> {
    /// Makes an id for a block that is written later.
    pub fn reserve(&mut self) -> NewBlockId {
        let (state, ending) = (self.state, Ending { origin: self.origin, state: self.state, exit_of: None });
        let block = NewBlock { instructions: 0..0, size: 0, state, end: End::Stop, ending, count: 0, alignment: 1 };
        self.body.blocks.push_and_get_key(block)
    }

    /// Leaves a block as it is.
    pub fn keep(&mut self, block: NewBlockId) {
        self.open = block;
        self.body.sequence.push(block);
    }

    pub fn begin(&mut self, id: NewBlockId, count: u64, state: FrameState) {
        let (start, block) = (self.body.instructions.len() as u32, &mut self.body.blocks[id]);
        (block.instructions, block.size, block.count, block.state) = (start..start, 0, count, state);
        self.state = state;
        self.keep(id);
    }

    /// Begins a block that an indirect branch reaches in place of the old code at `address`.
    pub fn begin_landing(&mut self, id: NewBlockId, count: u64, state: FrameState, address: InputAddr) {
        self.begin(id, count, state);
        self.set_origin(OriginKind::Added, address);
        if self.is_marked(address) {
            self.add(Operation::LandingMarker);
        }
    }

    pub fn count(&self) -> u64 {
        self.body.blocks[self.open].count
    }

    pub fn set_origin(&mut self, kind: OriginKind, old: InputAddr) {
        self.origin = Origin { old, kind, inlined_at: self.inlined_at };
    }

    /// Whether the old code has the marker at which an indirect branch must land where those are tracked.
    pub fn is_marked(&self, address: InputAddr) -> bool {
        self.body.elf.bytes_at(address).starts_with(self.body.elf.abi().landing_marker)
    }

    /// Whether reading `operand` here may fault, and a signal handler then throw to a landing pad of this
    /// function. That would find the stack pointer where added code has moved it.
    pub fn may_throw_from(&self, operand: Operand) -> bool {
        matches!(operand, Operand::Memory { .. }) && self.body.function.unwind.landing_pad(self.state).is_some()
    }

    /// Whether an unwinder could get through a call that is added here.
    pub fn allows_call(&self) -> bool {
        self.body.function.unwind.allows_call(self.state.row)
    }

    /// Writes an instruction with the origin and the state that it has.
    pub fn push(&mut self, instruction: Instruction<'f>) {
        let block = &mut self.body.blocks[self.open];
        block.instructions.end += 1;
        block.size += instruction.size;
        self.body.instructions.push(instruction);
    }

    pub fn write(&mut self, op: Op<'f>) {
        let copied = match &op {
            Op::Copied(range, _) | Op::Call(Call { site: range, is_original: true, .. }) => Some(range.clone()),
            Op::Site(site) => Some(site.at..site.end()),
            _ => None,
        };
        let Some(range) = copied else {
            self.scratch.clear();
            self.body.encode(&op, &mut self.scratch, |_, _| {});
            return self.push(Instruction {
                op,
                origin: self.origin,
                state: self.state,
                size: self.scratch.position(),
            });
        };
        if !range.is_empty() {
            self.set_origin(OriginKind::Copied, range.start);
            self.push(Instruction { op, origin: self.origin, state: self.state, size: range.size() as u32 });
        }
        // A jump that the order may need is on the way to what follows.
        self.set_origin(OriginKind::Added, range.end);
    }

    pub fn add(&mut self, operation: Operation<Target>) {
        self.write(Op::New(operation));
    }

    /// Copies whole instructions of any function. `state` must be right for their start.
    pub fn copy(&mut self, range: Range<InputAddr>, source: &'f Function<'f>) {
        self.write(Op::Copied(range, source));
    }

    /// The run of the function's own instructions that was written last, if it ends at `end`.
    pub fn last_run(&self, end: InputAddr) -> Option<Range<InputAddr>> {
        match self.body.instructions(self.open).last()? {
            Instruction { op: Op::Copied(run, _), origin, .. } if run.end == end && origin.inlined_at.is_none() => {
                Some(run.clone())
            }
            _ => None,
        }
    }

    /// Takes the part of the [`Self::last_run`] from `start` on away again.
    pub fn take_back(&mut self, start: InputAddr) {
        let Some(Instruction { op: Op::Copied(run, source), origin, state, size }) = self.body.instructions.pop()
        else {
            unreachable!("the caller has seen the run")
        };
        let block = &mut self.body.blocks[self.open];
        block.instructions.end -= 1;
        block.size -= size;
        if run.start < start {
            self.push(Instruction { op: Op::Copied(run.start..start, source), origin, state, size: start - run.start });
        }
    }

    pub fn end(&mut self, end: End) {
        self.end_as(end, Ending { origin: self.origin, state: self.state, exit_of: None });
    }

    pub fn end_as(&mut self, end: End, ending: Ending) {
        let block = &mut self.body.blocks[self.open];
        (block.end, block.ending) = (end, ending);
    }

    pub fn jump(&mut self, to: NewBlockId, count: u64) {
        self.end(End::Jump(Edge::to_block(to, count)));
    }

    /// Ends the block with a branch, and returns the blocks for the side that is taken and for the other.
    pub fn fork(&mut self, condition: Condition, taken_count: u64, next_count: u64) -> (NewBlockId, NewBlockId) {
        let (taken, next) = (self.reserve(), self.reserve());
        let edges = (Edge::to_block(taken, taken_count), Edge::to_block(next, next_count));
        self.end(End::Branch { condition, taken: edges.0, next: edges.1 });
        (taken, next)
    }

    /// Lets `write` put something in the place of each instruction that `select` picks, given the block's count.
    ///
    /// `write` starts in that instruction's state, as a replacement of it. It may end blocks and begin others, and
    /// the rest of the block goes into the one that it leaves open.
    pub fn replace_in<T>(
        &mut self,
        id: NewBlockId,
        select: impl Fn(&Instruction<'f>, u64) -> Option<T>,
        mut write: impl FnMut(&mut Self, Instruction<'f>, T),
    ) {
        let count = self.body.blocks[id].count;
        if self.body.instructions(id).iter().all(|instruction| select(instruction, count).is_none()) {
            return self.keep(id);
        }
        let old = self.write_again(id, |out, instruction| match select(&instruction, count) {
            Some(choice) => {
                out.state = instruction.state;
                out.set_origin(OriginKind::Replaced, instruction.origin.old);
                write(out, instruction, choice);
            }
            None => out.push(instruction),
        });
        self.end_as(old.end, old.ending);
    }

    /// Lets `write` put something before the jumps at a block's end, in their state and with their origin.
    pub fn append_to(&mut self, id: NewBlockId, write: impl FnOnce(&mut Self)) {
        let old = self.write_again(id, Self::push);
        (self.state, self.origin) = (old.ending.state, old.ending.origin);
        write(self);
        self.end_as(old.end, old.ending);
    }

    /// Begins a block anew and hands over each of its instructions. Returns the block as it was.
    fn write_again(&mut self, id: NewBlockId, mut write: impl FnMut(&mut Self, Instruction<'f>)) -> NewBlock {
        let old = self.body.blocks[id].clone();
        self.begin(id, old.count, old.state);
        for index in old.instructions.clone() {
            write(self, self.body.instructions[index as usize].clone());
        }
        old
    }
}
