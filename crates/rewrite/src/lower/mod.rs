//! Copies a lifted function into a [`Body`], while a transformation adds to it or replaces parts.

mod repairs;
mod trampolines;

pub use trampolines::add_trampolines;

use crate::Address;
use crate::body::{Body, Edge, End, Note, Piece, PieceId};
use crate::chunk::{Fixup, Target};
use crate::elf::Elf;
use crate::function::{BlockId, Destination, Dispatch, Exit, Function, Role, Site, Usage};
use crate::origins::Kind;
use crate::unwind::FrameState;
use crate::x86_64::{Condition, END_BRANCH, Operand, encode};
use repairs::Repairs;
use std::ops::Range;

pub trait Transformation {
    fn count(&self, _block: BlockId) -> u64 {
        0
    }

    /// How often a block is reached otherwise than by a direct branch.
    fn arrivals(&self, _block: BlockId) -> u64 {
        0
    }

    /// From where on `site` itself will copy the instructions `before` a call.
    fn holds_back(&mut self, _out: &Lowering, before: Range<Address>, _site: &Site) -> Address {
        before.end
    }

    /// May write something before a call or an indirect jump, or instead of it. It ends with a piece
    /// open. Returns whether the instruction is replaced.
    fn site(&mut self, out: &mut Lowering, site: &Site) -> bool;

    /// The index of a table that is worth a comparison and a direct branch, and its count.
    fn likely_case(&self, _from: BlockId, _table: u32) -> Option<(u32, u64)> {
        None
    }

    /// Where an edge of a block's exit leads. `side` 0 is the next block and 1 the taken branch.
    fn edge(&mut self, out: &mut Lowering, from: BlockId, side: usize, to: Destination) -> Edge;

    /// Runs with no piece open, and may write the pieces that the others reserved.
    fn after_block(&mut self, out: &mut Lowering);
}

pub struct Lowering<'l, 'a> {
    pub elf: &'l Elf<'a>,
    pub function: &'l Function<'a>,
    pub body: Body,
}

impl Destination {
    pub fn target(self) -> Target {
        match self {
            Self::Block(block) => Target::Piece(block),
            Self::Outside(address) => Target::Code(address),
        }
    }
}

impl<'l, 'a> Lowering<'l, 'a> {
    pub fn new(elf: &'l Elf<'a>, function: &'l Function<'a>) -> Self {
        let size: usize = function.parts.iter().map(|part| part.len()).sum();
        let body = Body {
            pieces: vec![Piece::default(); function.blocks.len()],
            bytes: Vec::with_capacity(size * 2),
            arrivals: function.block_ids().collect(),
            entrances: function.block_ids().filter(|&block| function.block(block).is_entrance).collect(),
            ..Body::default()
        };
        Self { elf, function, body }
    }

    /// Lowers all blocks, from the entry on.
    pub fn run(mut self, transformation: &mut impl Transformation) -> Body {
        let function = self.function;
        let mut repairs = Repairs::plan(function, &mut self.body);
        let mut falls_in = true;
        for block in (function.entry..function.blocks.len() as BlockId).chain(0..function.entry) {
            if !falls_in {
                repairs.write_before(&mut self, block, transformation.arrivals(block));
            }
            self.block(block, transformation);
            transformation.after_block(&mut self);
            let here = function.block(block);
            falls_in =
                matches!(here.exit, Exit::Branch { .. }) || here.last.is_empty() && matches!(here.exit, Exit::Next(_));
        }
        repairs.write_rest(&mut self, |block| transformation.arrivals(block));
        self.body
    }

    pub fn state_at(&self, address: Address) -> FrameState {
        self.function.unwind.state_at(address)
    }

    /// Whether the old code has the marker at which an indirect branch must land under branch tracking.
    fn is_marked(&self, address: Address) -> bool {
        self.elf.bytes_at(address).starts_with(END_BRANCH)
    }

    /// Whether reading `operand` here may fault, and a signal handler then throw to a landing pad of this
    /// function. That would find the stack pointer where added code has moved it.
    pub fn may_throw_from(&self, operand: Operand) -> bool {
        matches!(operand, Operand::Memory { .. }) && self.function.unwind.landing_pad(self.body.state()).is_some()
    }

    /// Opens a piece that an indirect branch reaches in place of the old code at `address`.
    pub fn begin_landing(&mut self, piece: PieceId, count: u64, state: FrameState, address: Address) {
        self.body.begin(piece, count, state);
        self.body.set_origin(Kind::Added, address);
        if self.is_marked(address) {
            self.body.bytes.extend(END_BRANCH);
        }
    }

    fn block(&mut self, id: BlockId, transformation: &mut impl Transformation) {
        let (function, block) = (self.function, self.function.block(id));
        self.body.begin(id, transformation.count(id), self.state_at(block.body.start));
        self.body.set_origin(Kind::Added, block.body.start);
        self.body.open_piece().handles_exceptions = block.is_landing_pad;
        let mut copied = block.body.start;
        for site in function.sites_in(block.body.clone()).iter().filter(|site| !matches!(site.role, Role::Plain)) {
            let is_marked = self.is_marked(site.end()) && !matches!(site.role, Role::Indirect(jump) if jump.is_jump);
            let held_from = if is_marked { site.at } else { transformation.holds_back(self, copied..site.at, site) };
            self.copy(copied..held_from);
            let state = self.state_at(site.at);
            self.body.set_state(state);
            self.body.set_origin(Kind::Replaced, site.at);
            let first_piece = self.body.sequence.len() - 1;
            let replaced = match site.role {
                Role::Dispatch(dispatch) => {
                    let likely = transformation.likely_case(id, dispatch.table).filter(|_| dispatch.can_bypass);
                    self.dispatch(site, &dispatch, likely, block.body.end)
                }
                Role::TraceProbe => {
                    self.body.note(Note::TraceProbe(site.at));
                    false
                }
                // `longjmp` returns by an indirect jump, so the marker has to stay right behind the call.
                _ if is_marked => {
                    self.copy(site.at..site.end());
                    if site.end() == block.body.end {
                        self.body.bytes.extend(END_BRANCH);
                    }
                    true
                }
                _ => transformation.site(self, site),
            };
            if function.unwind.landing_pad(state).is_some() {
                self.body.sequence[first_piece..]
                    .iter()
                    .for_each(|&piece| self.body.pieces[piece as usize].handles_exceptions = true);
            }
            copied = if replaced { site.end() } else { site.at };
        }
        self.copy(copied..block.body.end);

        // A jump that the input lacks runs in the state of its target.
        self.body.set_state(self.state_at(block.last.start));
        self.set_exit_origin(function, id);
        let end = match block.exit {
            Exit::Next(next) => End::Jump(transformation.edge(self, id, 0, next)),
            Exit::Branch { condition, taken, next } => {
                let next = transformation.edge(self, id, 0, next);
                End::Branch { condition, taken: transformation.edge(self, id, 1, taken), next }
            }
            Exit::ShortBranch { taken, next } => {
                let (next, taken) = (transformation.edge(self, id, 0, next), transformation.edge(self, id, 1, taken));
                encode::short_branch(&mut self.body, self.elf.bytes(block.last.start..block.last.end - 1), taken.to);
                End::Jump(next)
            }
            Exit::Return | Exit::Table(_) | Exit::Elsewhere => {
                self.copy(block.last.clone());
                End::Stop
            }
        };
        self.body.end(end);
    }

    /// Says that what follows is the exit of a block of any function.
    pub fn set_exit_origin(&mut self, function: &Function, id: BlockId) {
        let block = function.block(id);
        match block.exit {
            Exit::Next(Destination::Block(next)) if block.last.is_empty() => {
                self.body.set_origin(Kind::Added, function.block(next).body.start)
            }
            _ => {
                self.body.set_origin(if block.last.is_empty() { Kind::Added } else { Kind::Replaced }, block.last.start)
            }
        }
    }

    /// Ends the open piece with a branch, and returns the pieces for its two sides.
    pub fn fork(&mut self, condition: Condition, taken_count: u64, next_count: u64) -> (PieceId, PieceId) {
        let (taken, next) = (self.body.reserve(), self.body.reserve());
        self.body.end(End::Branch {
            condition,
            taken: Edge::to_piece(taken, taken_count),
            next: Edge::to_piece(next, next_count),
        });
        (taken, next)
    }

    fn dispatch(&mut self, site: &Site, dispatch: &Dispatch, likely: Option<(u32, u64)>, block_end: Address) -> bool {
        let table = &self.function.tables[dispatch.table as usize];
        let entries = table.targets.len() as u32;
        if let Some((index, count)) = likely {
            let taken = Edge { to: self.body.tables[dispatch.table as usize].targets[index as usize], count };
            let (rest, count, state) =
                (self.body.reserve(), self.body.open_piece().count.saturating_sub(taken.count), self.body.state());
            encode::compare_index(&mut self.body, dispatch.index, index);
            self.body.end(End::Branch { condition: Condition::EQUAL, taken, next: Edge::to_piece(rest, count) });
            self.body.begin(rest, count, state);
        }
        if dispatch.checked {
            // Past the entries that were copied, the original table leads into the original code.
            let (count, state) = (self.body.open_piece().count, self.body.state());
            encode::compare_index(&mut self.body, dispatch.index, entries);
            let (beyond, within) = self.fork(Condition::NOT_BELOW, 0, count);
            self.body.begin(beyond, 0, state);
            self.copy(site.at..block_end);
            self.body.end(End::Stop);
            self.body.begin(within, count, state);
            self.body.set_origin(Kind::Replaced, site.at);
        }
        let anchor = table.form.anchor().unwrap_or(0);
        self.body.note(Note::Dispatch { base_value: dispatch.base_value, anchor, entries });
        encode::dispatch(&mut self.body, dispatch, table.form);
        true
    }

    /// Copies whole instructions of this function, with their unwind states.
    pub fn copy(&mut self, range: Range<Address>) {
        if range.is_empty() {
            return;
        }
        let start = self.body.position();
        for (at, state) in self.function.unwind.states_in(range.clone()) {
            if state != self.body.state() {
                self.body.states.push((start + (at - range.start), state));
            }
        }
        self.copy_bytes(self.function, range);
    }

    /// Copies whole instructions of any function, in the current state.
    pub fn copy_bytes(&mut self, source: &Function, range: Range<Address>) {
        let start = self.body.position();
        self.body.set_origin(Kind::Copied, range.start);
        self.body.bytes.extend(self.elf.bytes(range.clone()));
        self.body.set_origin(Kind::Added, range.end);
        for site in source.sites_in(range.clone()) {
            let Some(held) = site.relative else { continue };
            let field = start + (site.at - range.start) + u32::from(held.offset);
            let target =
                if held.usage == Usage::Called { Target::Code(held.target) } else { Target::Fixed(held.target) };
            self.body.fixups.push(Fixup::from_end(field, target, u32::from(site.length - held.offset - 4)));
        }
    }
}
