//! A lifted function: blocks as ranges of the input's bytes, with the few places that need care.

use crate::analysis::RegionId;
use crate::unwind::Unwind;
use hotcold_ids::{InputAddr, Table, id, within};
use hotcold_isa::{Change, Condition, Field, Operand, RegisterSet, TableForm, TableLoad};
use std::ops::Range;

id! {
    /// A block of one function of the input.
    BlockId
}
id! {
    /// A jump table of one function.
    TableId
}

/// How many blocks that only jump are followed, as they may form a circle.
const HOP_LIMIT: usize = 8;

pub struct Function<'a> {
    pub id: RegionId,
    pub entry: BlockId,
    /// The function's own region and the parts split off it, by address.
    pub parts: Vec<Range<InputAddr>>,
    /// By address. Padding and unreachable code are left out.
    pub blocks: Table<BlockId, Block>,
    /// By address.
    pub sites: Vec<Site>,
    pub tables: Table<TableId, JumpTable>,
    pub unwind: Unwind<'a>,
    /// Its personality routine may tell functions apart by their exception tables, as GDC's does.
    pub needs_one_lsda: bool,
    /// It takes or returns something in the flags, and so may pass them to any callee.
    pub passes_flags: bool,
    /// Where old code can be made to jump into the copy.
    pub forwards: Vec<Forward>,
    /// Where the unresolved jumps may land.
    pub labels: Vec<InputAddr>,
}

/// A forwarding jump: where it is written over the old code, and the block whose copy it leads to.
#[derive(Clone, Copy)]
pub struct Forward {
    pub at: InputAddr,
    pub to: BlockId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Destination {
    Block(BlockId),
    /// Code of another function.
    Outside(InputAddr),
}

impl Destination {
    pub fn block(self) -> Option<BlockId> {
        match self {
            Self::Block(block) => Some(block),
            Self::Outside(_) => None,
        }
    }
}

pub struct Block {
    /// The instructions before the exit, without trailing padding.
    pub body: Range<InputAddr>,
    /// The instruction that ends the block; empty where it runs on into the next.
    pub last: Range<InputAddr>,
    pub exit: Exit,
    pub instructions: u32,
    /// Other code, or an indirect jump that is not resolved, may arrive here.
    pub is_entrance: bool,
    pub is_landing_pad: bool,
    /// It ends in a call that does not return.
    pub stops: bool,
    pub uses_stack: bool,
    pub flags_live_in: bool,
    pub registers_live_in: RegisterSet,
    /// A jump table's base or bound is known here from earlier code, so it cannot become an entrance.
    pub inherits_proof: bool,
}

#[derive(Clone, Copy)]
pub enum Exit {
    Next(Destination),
    Branch {
        condition: Condition,
        taken: Destination,
        next: Destination,
    },
    /// A branch that has neither an inverse nor a long form.
    ShortBranch {
        taken: Destination,
        next: Destination,
    },
    Return,
    /// A jump through a copied table. It is the last instruction of the body, as are those below.
    Table(TableId),
    /// An indirect jump, a trap, or an unusual return.
    Elsewhere,
}

impl Exit {
    pub fn destinations(self) -> impl Iterator<Item = Destination> + Clone {
        let (first, second) = match self {
            Self::Next(next) => (Some(next), None),
            Self::Branch { taken, next, .. } | Self::ShortBranch { taken, next } => (Some(next), Some(taken)),
            Self::Return | Self::Table(_) | Self::Elsewhere => (None, None),
        };
        first.into_iter().chain(second)
    }
}

/// An instruction that cannot simply be copied, or that a transformation may replace.
#[derive(Clone, Copy)]
pub struct Site {
    pub at: InputAddr,
    pub length: u8,
    pub relative: Option<RelativeAddress>,
    pub role: Role,
}

impl Site {
    pub fn end(&self) -> InputAddr {
        self.at + u32::from(self.length)
    }
}

/// An address that an instruction holds as a distance from itself.
#[derive(Clone, Copy)]
pub struct RelativeAddress {
    /// Its offset counts from the start of the instruction.
    pub field: Field,
    pub target: InputAddr,
    /// The instruction only computes the address, and neither goes there nor accesses it.
    pub is_taken: bool,
}

#[derive(Clone, Copy)]
pub enum Role {
    Plain,
    Call(InputAddr),
    Indirect(Indirect),
    TableLoad(TableRead),
    TraceProbe,
    /// The system call `mprotect`.
    Protect,
}

/// An indirect call, or an indirect jump that is not resolved.
#[derive(Clone, Copy)]
pub struct Indirect {
    pub operand: Operand,
    pub is_jump: bool,
    /// It may land where there is no landing marker.
    pub no_track: bool,
    pub flags_live: bool,
}

/// The instruction that reads a jump table.
#[derive(Clone, Copy)]
pub struct TableRead {
    pub table: TableId,
    pub load: TableLoad,
    /// The index is not proven to lie in the table, so it is compared when the jump runs.
    pub checked: bool,
    /// From here to the jump nothing else happens, and the flags are free, so a branch can stand for all of it.
    pub can_bypass: bool,
}

pub struct JumpTable {
    pub form: TableForm,
    /// Those that are live at some target, and have to be undone there.
    pub changes: Vec<Change>,
    pub targets: Vec<Destination>,
    /// The blocks among the targets, each once.
    pub blocks: Vec<BlockId>,
}

impl Function<'_> {
    pub fn block(&self, id: BlockId) -> &Block {
        &self.blocks[id]
    }

    pub fn block_ids(&self) -> impl DoubleEndedIterator<Item = BlockId> + Clone + use<> {
        (0..self.blocks.len()).map(BlockId::from)
    }

    pub fn address(&self) -> InputAddr {
        self.block(self.entry).body.start
    }

    pub fn address_of(&self, destination: Destination) -> InputAddr {
        match destination {
            Destination::Block(block) => self.block(block).body.start,
            Destination::Outside(address) => address,
        }
    }

    pub fn block_starting_at(&self, address: InputAddr) -> Option<BlockId> {
        self.blocks.binary_search_by_key(&address, |block| block.body.start).ok()
    }

    pub fn block_containing(&self, address: InputAddr) -> Option<BlockId> {
        let index = self.blocks.raw.partition_point(|block| block.body.start <= address).checked_sub(1)?;
        (address < self.blocks.raw[index].last.end).then_some(index.into())
    }

    /// A destination, and where it leads through blocks that only jump.
    pub fn past_jumps(&self, to: Destination) -> impl Iterator<Item = Destination> {
        let onward = |to: &Destination| match self.block(to.block()?) {
            Block { body, exit: Exit::Next(next), .. } if body.is_empty() => Some(*next),
            _ => None,
        };
        std::iter::successors(Some(to), onward).take(HOP_LIMIT)
    }

    pub fn sites_in(&self, range: Range<InputAddr>) -> &[Site] {
        within(&self.sites, range, |site| site.at)
    }
}
