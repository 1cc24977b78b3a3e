//! What a block of new code holds.

use crate::emit::Symbol;
use hotcold_binary::cfg::{BlockId, Destination, Function, Indirect, Site, TableId};
use hotcold_binary::unwind::FrameState;
use hotcold_ids::{InputAddr, id};
use hotcold_isa::Operation;
use hotcold_profile::origins::Origin;
use std::ops::Range;

id! {
    /// A block of a copy. The first ones begin the blocks of the original, and have their numbers.
    NewBlockId
}

impl From<BlockId> for NewBlockId {
    fn from(block: BlockId) -> Self {
        Self::new(block.number())
    }
}

/// What new code can refer to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Block(NewBlockId),
    /// The copy of one of the function's jump tables.
    Table(TableId),
    Symbol(Symbol),
}

impl Target {
    pub fn block(self) -> Option<NewBlockId> {
        if let Self::Block(block) = self { Some(block) } else { None }
    }
}

impl From<Symbol> for Target {
    fn from(symbol: Symbol) -> Self {
        Self::Symbol(symbol)
    }
}

impl From<InputAddr> for Target {
    fn from(address: InputAddr) -> Self {
        Symbol::Fixed(address).into()
    }
}

impl From<Destination> for Target {
    fn from(destination: Destination) -> Self {
        match destination {
            Destination::Block(block) => Self::Block(block.into()),
            Destination::Outside(address) => Symbol::Code(address).into(),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Edge {
    pub to: Target,
    pub count: u64,
}

impl Edge {
    pub fn to_block(block: NewBlockId, count: u64) -> Self {
        Self { to: Target::Block(block), count }
    }
}

#[derive(Clone)]
pub struct Instruction<'f> {
    pub op: Op<'f>,
    /// The old code that it stands for.
    pub origin: Origin,
    /// What an unwinder has to know at its start.
    pub state: FrameState,
    pub size: u32,
}

#[derive(Clone)]
pub enum Op<'f> {
    /// Whole instructions of the input that no pass has an interest in, and the function that they are from.
    Copied(Range<InputAddr>, &'f Function<'f>),
    /// A call, or an indirect jump that reads no table.
    Call(Call),
    /// Any other instruction of the input that has a role.
    Site(&'f Site),
    /// A branch of the input that has no long form, and so cannot end a block of new code.
    ShortBranch(Range<InputAddr>, Edge),
    New(Operation<Target>),
    /// Takes no room. It says how often the indirect call that follows reaches a function.
    Hint(InputAddr, u64),
}

#[derive(Clone)]
pub struct Call {
    pub callee: Callee,
    /// The old instruction that it is, or is a part of the replacement for.
    pub site: Range<InputAddr>,
    /// It is still that instruction.
    pub is_original: bool,
    /// How many inlined callees it lies within.
    pub depth: u8,
}

#[derive(Clone, Copy)]
pub enum Callee {
    Direct(InputAddr),
    Indirect(Indirect, Targets),
}

/// Where the likely targets of an indirect call or jump are to be found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Targets {
    /// In the profile, under the call's site.
    Recorded,
    /// In the profile, under the jump with which an inlined callee ends. That ran so many times for all its callers.
    Shared { jump: InputAddr, runs: u64 },
    /// It goes through a slot of the PLT, which mostly holds the file's own definition.
    OwnDefinition(InputAddr),
    /// They have been dealt with.
    Settled,
}
