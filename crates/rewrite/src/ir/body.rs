//! The new code of one function: blocks of instructions, and the edges between them.

use super::instruction::{Call, Callee, Edge, Instruction, NewBlockId, Op, Target};
use crate::emit::Symbol;
use hotcold_binary::cfg::{BlockId, Function, Role, TableId};
use hotcold_binary::elf::Elf;
use hotcold_binary::unwind::FrameState;
use hotcold_ids::{InputAddr, Table};
use hotcold_isa::{Code, Condition, Fixup, Operation};
use hotcold_profile::origins::Origin;
use std::ops::Range;

#[derive(Clone, Copy)]
pub enum End {
    /// The last instruction is a return or an indirect jump.
    Stop,
    Jump(Edge),
    Branch {
        condition: Condition,
        taken: Edge,
        next: Edge,
    },
}

impl End {
    /// The next block's comes first.
    pub fn edges(self) -> impl Iterator<Item = Edge> {
        match self {
            Self::Stop => [None, None],
            Self::Jump(edge) => [Some(edge), None],
            Self::Branch { taken, next, .. } => [Some(next), Some(taken)],
        }
        .into_iter()
        .flatten()
    }

    pub fn edges_mut(&mut self) -> impl Iterator<Item = &mut Edge> {
        match self {
            Self::Stop => [None, None],
            Self::Jump(edge) => [Some(edge), None],
            Self::Branch { taken, next, .. } => [Some(next), Some(taken)],
        }
        .into_iter()
        .flatten()
    }

    pub fn leads_to(self, block: NewBlockId) -> bool {
        self.edges().any(|edge| edge.to == Target::Block(block))
    }
}

/// What holds for the jumps at a block's end.
#[derive(Clone, Copy)]
pub struct Ending {
    pub origin: Origin,
    pub state: FrameState,
    /// The block of the original whose exit they are.
    pub exit_of: Option<BlockId>,
}

#[derive(Clone)]
pub struct NewBlock {
    pub(super) instructions: Range<u32>,
    /// Their bytes, without the jumps.
    pub size: u32,
    /// The unwind state in which control arrives.
    pub state: FrameState,
    pub end: End,
    pub ending: Ending,
    pub count: u64,
    /// The boundary at which it should start.
    pub alignment: u8,
}

/// The copy of a jump table.
pub struct NewTable {
    /// What the entries count from, unless they are addresses.
    pub anchor: Option<InputAddr>,
    pub targets: Vec<Target>,
}

pub struct Body<'f> {
    pub elf: &'f Elf<'f>,
    pub function: &'f Function<'f>,
    pub blocks: Table<NewBlockId, NewBlock>,
    /// Those of all blocks. When a block is changed, its new instructions go to the end.
    pub(super) instructions: Vec<Instruction<'f>>,
    /// The blocks in an order that follows the input's, from the entry on.
    pub sequence: Vec<NewBlockId>,
    pub tables: Table<TableId, NewTable>,
    /// For each block of the original, where control goes that does not come from a branch of the function.
    pub arrivals: Table<BlockId, NewBlockId>,
    /// The blocks of the original whose copies other functions' new code may go to.
    pub entrances: Vec<BlockId>,
}

impl<'f> Body<'f> {
    pub fn instructions(&self, block: NewBlockId) -> &[Instruction<'f>] {
        let range = &self.blocks[block].instructions;
        &self.instructions[range.start as usize..range.end as usize]
    }

    /// For changes that keep each instruction's size.
    pub fn instructions_mut(&mut self, block: NewBlockId) -> &mut [Instruction<'f>] {
        let range = &self.blocks[block].instructions;
        &mut self.instructions[range.start as usize..range.end as usize]
    }

    /// The block of the original that a block begins.
    pub fn original(&self, block: NewBlockId) -> Option<BlockId> {
        (usize::from(block) < self.function.blocks.len()).then_some(BlockId::new(block.number()))
    }

    /// Every edge out of a block.
    pub fn edges(&self, block: NewBlockId) -> impl Iterator<Item = Edge> {
        let short = |last: &Instruction| if let Op::ShortBranch(_, taken) = last.op { Some(taken) } else { None };
        self.blocks[block].end.edges().chain(self.instructions(block).last().and_then(short))
    }

    /// The unwind state at the start of an instruction and at each change within a run of the function's own, with
    /// their offsets. Inlined code has no frame, and so has the state of the call that it replaces.
    pub fn states_in(&self, instruction: &Instruction) -> impl Iterator<Item = (u32, FrameState)> + use<'f> {
        let own = match &instruction.op {
            Op::Copied(range, _) if instruction.origin.inlined_at.is_none() => Some(range.clone()),
            Op::Call(Call { site, is_original: true, .. }) => Some(site.clone()),
            _ => None,
        };
        let unwind = &self.function.unwind;
        let changes =
            own.map(|run| unwind.states_in(run.clone()).skip(1).map(move |(at, state)| (at - run.start, state)));
        [(0, instruction.state)].into_iter().chain(changes.into_iter().flatten())
    }

    /// All unwind states that hold somewhere in a block.
    pub fn states_of(&self, id: NewBlockId) -> impl Iterator<Item = FrameState> {
        let within = self.instructions(id).iter().flat_map(|instruction| self.states_in(instruction));
        [self.blocks[id].state].into_iter().chain(within.map(|change| change.1)).chain([self.blocks[id].ending.state])
    }

    /// Appends an instruction's bytes. `pushed` is as in [`hotcold_isa::Arch::encode`].
    #[inline]
    pub fn encode(&self, op: &Op, code: &mut Code<Target>, pushed: impl FnMut(u32, i32)) {
        let arch = self.elf.arch;
        let operation = match *op {
            Op::Copied(ref range, source) => return self.copy(range.clone(), source, code),
            Op::Site(site) => return self.copy(site.at..site.end(), self.function, code),
            Op::Call(Call { ref site, is_original: true, .. }) => return self.copy(site.clone(), self.function, code),
            Op::ShortBranch(ref range, taken) => {
                return arch.encode_short_branch(self.elf.bytes(range.clone()), taken.to, code);
            }
            Op::Hint(..) => return,
            Op::Call(Call { callee: Callee::Direct(callee), .. }) => &Operation::Call(Symbol::Code(callee).into()),
            Op::Call(Call { callee: Callee::Indirect(call, _), .. }) => {
                &Operation::Indirect { operand: call.operand, is_jump: call.is_jump }
            }
            Op::New(ref operation) => operation,
        };
        arch.encode(operation, code, pushed);
    }

    /// Only the addresses that instructions hold as distances have to change.
    fn copy(&self, range: Range<InputAddr>, source: &Function, code: &mut Code<Target>) {
        let start = code.position();
        code.bytes.extend(self.elf.bytes(range.clone()));
        for site in source.sites_in(range.clone()) {
            let Some(held) = site.relative else { continue };
            let symbol = if matches!(site.role, Role::Call(_)) { Symbol::Code } else { Symbol::Fixed };
            let field = held.field.moved(start + (site.at - range.start));
            code.fixups.push(Fixup { field, target: symbol(held.target).into() });
        }
    }
}
