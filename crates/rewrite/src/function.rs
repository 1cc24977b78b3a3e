//! A lifted function: blocks as ranges of the input's bytes, with the few places that need care.

use crate::Address;
use crate::survey::regions::RegionId;
use crate::survey::within;
use crate::unwind::Unwind;
use crate::x86_64::{Condition, Operand, Register, Registers};
use std::ops::Range;

pub type BlockId = u32;

/// How many blocks that only jump are followed, as they may form a circle.
const HOP_LIMIT: usize = 8;

pub struct Function<'a> {
    pub id: RegionId,
    pub entry: BlockId,
    /// The function's own region and the parts split off it, by address.
    pub parts: Vec<Range<Address>>,
    /// By address. Padding and unreachable code are left out.
    pub blocks: Vec<Block>,
    /// By address.
    pub sites: Vec<Site>,
    pub tables: Vec<Table>,
    pub unwind: Unwind<'a>,
    /// Its personality routine may tell functions apart by their exception tables, as GDC's does.
    pub needs_one_exception_table: bool,
    /// It takes or returns something in the flags, and so may pass them to any callee.
    pub passes_flags: bool,
    /// Where old code can be made to jump into the copy.
    pub forwards: Vec<Forward>,
    /// Where the unresolved jumps may land.
    pub labels: Vec<Address>,
}

#[derive(Clone, Copy)]
pub struct Forward {
    pub at: Address,
    pub to: BlockId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Destination {
    Block(BlockId),
    /// Code of another function.
    Outside(Address),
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
    pub body: Range<Address>,
    /// The instruction that ends the block; empty where it runs on into the next.
    pub last: Range<Address>,
    pub exit: Exit,
    pub instructions: u32,
    /// Other code, or an indirect jump that is not resolved, may arrive here.
    pub is_entrance: bool,
    pub is_landing_pad: bool,
    /// It ends in a call that does not return.
    pub stops: bool,
    pub uses_stack: bool,
    pub flags_live_in: bool,
    pub registers_live_in: Registers,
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
    /// `loop` and `jrcxz`, which have neither an inverse nor a long form.
    ShortBranch {
        taken: Destination,
        next: Destination,
    },
    Return,
    /// A jump through a copied table. It is the last instruction of the body, as are those below.
    Table(u32),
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
    pub at: Address,
    pub length: u8,
    /// The address that the instruction holds as a distance from its end.
    pub relative: Option<HeldAddress>,
    pub role: Role,
}

impl Site {
    pub fn end(&self) -> Address {
        self.at + Address::from(self.length)
    }
}

#[derive(Clone, Copy)]
pub struct HeldAddress {
    /// Where in the instruction its four bytes are.
    pub offset: u8,
    pub target: Address,
    pub usage: Usage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Usage {
    Called,
    Accessed,
    Taken,
}

#[derive(Clone, Copy)]
pub enum Role {
    Plain,
    Call(Address),
    Indirect(Indirect),
    Dispatch(Dispatch),
    TraceProbe,
    /// The system call `mprotect`.
    Protect,
}

/// An indirect call, or an indirect jump that is not resolved.
#[derive(Clone, Copy)]
pub struct Indirect {
    pub operand: Operand,
    pub is_jump: bool,
    pub no_track: bool,
    pub flags_live: bool,
}

/// The instruction that reads a jump table.
#[derive(Clone, Copy)]
pub struct Dispatch {
    pub table: u32,
    pub base: Option<Register>,
    /// What `base` holds.
    pub base_value: Address,
    pub index: Register,
    /// Where the entry is loaded to; none where the jump reads it itself.
    pub into: Option<Register>,
    pub no_track: bool,
    /// The index is not proven to lie in the table, so it is compared when the jump runs.
    pub checked: bool,
    /// From here to the jump nothing else happens, and the flags are free, so a branch can stand for all of it.
    pub can_bypass: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum TableForm {
    /// Four-byte distances from an anchor.
    Distances {
        anchor: Address,
    },
    Addresses,
    /// Addresses that the loader relocates. The copy holds distances, which need no relocation.
    Relocated {
        anchor: Address,
    },
}

impl TableForm {
    /// What the entries of the copy count from, unless they are addresses.
    pub fn anchor(self) -> Option<Address> {
        match self {
            Self::Distances { anchor } | Self::Relocated { anchor } => Some(anchor),
            Self::Addresses => None,
        }
    }
}

/// A register that holds something else after a jump through a copied table, and what the original has in it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Change {
    Target(Register),
    Index(Register),
    /// The table's entry.
    Distance(Register),
}

impl Change {
    pub fn register(self) -> Register {
        let (Self::Target(register) | Self::Index(register) | Self::Distance(register)) = self;
        register
    }
}

pub struct Table {
    pub form: TableForm,
    /// Those that are live at some target, and have to be undone there.
    pub changes: Vec<Change>,
    pub targets: Vec<Destination>,
    /// The blocks among the targets, each once.
    pub blocks: Vec<BlockId>,
}

impl Function<'_> {
    pub fn block(&self, id: BlockId) -> &Block {
        &self.blocks[id as usize]
    }

    pub fn block_ids(&self) -> Range<BlockId> {
        0..self.blocks.len() as BlockId
    }

    pub fn address(&self) -> Address {
        self.block(self.entry).body.start
    }

    pub fn address_of(&self, destination: Destination) -> Address {
        match destination {
            Destination::Block(block) => self.block(block).body.start,
            Destination::Outside(address) => address,
        }
    }

    pub fn block_starting_at(&self, address: Address) -> Option<BlockId> {
        self.blocks.binary_search_by_key(&address, |block| block.body.start).ok().map(|index| index as BlockId)
    }

    pub fn block_containing(&self, address: Address) -> Option<BlockId> {
        let index = self.blocks.partition_point(|block| block.body.start <= address).checked_sub(1)?;
        (address < self.blocks[index].last.end).then_some(index as BlockId)
    }

    /// A destination, and where it leads through blocks that only jump.
    pub fn past_jumps(&self, to: Destination) -> impl Iterator<Item = Destination> {
        let onward = |to: &Destination| match self.block(to.block()?) {
            Block { body, exit: Exit::Next(next), .. } if body.is_empty() => Some(*next),
            _ => None,
        };
        std::iter::successors(Some(to), onward).take(HOP_LIMIT)
    }

    pub fn sites_in(&self, range: Range<Address>) -> &[Site] {
        within(&self.sites, range, |site| site.at)
    }
}
