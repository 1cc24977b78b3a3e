//! Finished bytes that wait for their addresses.

use crate::Address;
use crate::body::{Note, PieceId};
use crate::unwind::Pointer;
use crate::x86_64::runtime::Routine;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// Of the same function. Assembly turns these two into chunks.
    Piece(PieceId),
    Table(u32),
    Chunk(u32),
    /// The copy of the code at an address if there is one, else that code.
    Code(Address),
    /// An address that is the same in input and output.
    Fixed(Address),
    /// The address, and the number in the profile, of one of the function's counting words.
    Word(u32),
    WordNumber(u32),
    /// The four bytes at an address of the old code, with the forwarding jumps written.
    OldBytes(Address),
    /// The address and the number of the word that tells that the program changed its code.
    CodeChanged,
    CodeChangedNumber,
    Routine(Routine),
}

/// A four-byte field that receives a target's address plus `addend`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Fixup {
    pub at: u32,
    pub target: Target,
    pub addend: i32,
    /// The field's own address is subtracted.
    pub relative: bool,
}

impl Fixup {
    /// A distance from the end of an instruction that has `trailing` bytes after the field.
    pub fn from_end(at: u32, target: Target, trailing: u32) -> Self {
        Self { at, target, addend: -4 - trailing as i32, relative: true }
    }

    /// A distance from the field itself.
    pub fn from_field(at: u32, target: Target) -> Self {
        Self { at, target, addend: 0, relative: true }
    }

    pub fn from_anchor(at: u32, target: Target, anchor: Address) -> Self {
        Self { at, target, addend: (anchor as i32).wrapping_neg(), relative: false }
    }
}

/// The groups of chunks, in the order of their addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Area {
    Exceptions,
    Frames,
    Tables,
    Hot,
    /// Code that ran, but seldom.
    Warm,
    Cold,
}

impl Area {
    pub fn is_code(self) -> bool {
        self >= Self::Hot
    }
}

#[derive(PartialEq, Eq, Hash)]
pub struct Chunk {
    pub area: Area,
    pub alignment: u32,
    pub bytes: Vec<u8>,
    pub fixups: Vec<Fixup>,
}

impl Chunk {
    pub fn new(area: Area, alignment: u32) -> Self {
        Self { area, alignment, bytes: Vec::new(), fixups: Vec::new() }
    }

    pub fn position(&self) -> u32 {
        self.bytes.len() as u32
    }

    /// Appends a four-byte field.
    pub fn field(&mut self, fixup: impl FnOnce(u32) -> Fixup) {
        self.fixups.push(fixup(self.position()));
        self.bytes.extend([0; 4]);
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Place {
    pub chunk: u32,
    pub offset: u32,
}

/// All that the output holds for one function.
#[derive(Default)]
pub struct Assembled {
    /// The original's entry; zero for the counting routines.
    pub address: Address,
    /// The fragments come first, the main one at their head.
    pub chunks: Vec<Chunk>,
    pub fragments: usize,
    pub personality: Option<Pointer>,
    /// Where each fragment's frame description is, if the function has them.
    pub descriptions: Vec<Place>,
    /// Original addresses, and where their copies are.
    pub entrances: Vec<(Address, Place)>,
    /// Where old code is overwritten with a jump, and to where.
    pub forwards: Vec<(Address, Place)>,
    /// Where in the old code its unresolved jumps may land.
    pub labels: Vec<Address>,
    pub notes: Vec<(Place, Note)>,
    /// For each fragment, its encoded runs.
    pub origins: Vec<Vec<u8>>,
    /// The profile's number of its first counting word.
    pub first_word: u32,
}
