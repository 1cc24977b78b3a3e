//! Finished bytes that wait for their addresses.

use hotcold_binary::unwind::Pointer;
use hotcold_ids::{InputAddr, Table, id};
use hotcold_isa::{Code, Routine};

id! {
    /// A chunk among those of one [`Assembled`].
    ChunkId
}

/// What a field in a chunk leads to. The linker finds its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symbol {
    /// The start of a chunk of the same function.
    Chunk(ChunkId),
    /// The copy of the code at an address if there is one, and else that code.
    Code(InputAddr),
    /// What the input has at an address, which the output has there too.
    Fixed(InputAddr),
    /// The four bytes at an address of the old code, once the forwarding jumps are written.
    OldBytes(InputAddr),
    /// The address of a word of the profile, and its number.
    Word(Word),
    WordNumber(Word),
    Routine(Routine),
    /// Just this number.
    Number(u32),
}

/// A word of the profile that an instrumented program counts in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    /// Counted from the first word of the same function.
    Own(u32),
    /// Counted from the first word of the profile.
    Shared(u32),
}

/// The groups of chunks, in the order of their addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Area {
    Lsdas,
    Fdes,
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

pub struct Chunk {
    pub area: Area,
    pub alignment: u32,
    pub contents: Code<Symbol>,
}

impl Chunk {
    pub fn new(area: Area, alignment: u32) -> Self {
        Self { area, alignment, contents: Code::default() }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Place {
    pub chunk: ChunkId,
    pub offset: u32,
}

/// Something about an instruction that the linker has to write down elsewhere.
#[derive(Clone, Copy)]
pub enum Note {
    /// It is the copy of the trace probe at this address.
    TraceProbe(InputAddr),
    /// It loads from a copied table. This is what its base register holds, and what the entries count from.
    TableLoad { base: Option<InputAddr>, anchor: Option<InputAddr>, entries: u32 },
}

/// What some new code stands for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Source {
    /// The function with this entry.
    Function(InputAddr),
    #[default]
    CountingRoutines,
}

/// All that the output holds for one function, or for the counting routines.
#[derive(Default)]
pub struct Assembled {
    pub source: Source,
    /// The fragments come first, with the main one at their head.
    pub chunks: Table<ChunkId, Chunk>,
    pub fragments: usize,
    pub personality: Option<Pointer>,
    /// Where each fragment's FDE is, if the function has any.
    pub fdes: Vec<Place>,
    /// The old addresses at which other code may enter, and where their copies are.
    pub entrances: Vec<(InputAddr, Place)>,
    /// Where old code is overwritten with a jump, and where that leads.
    pub forwards: Vec<(InputAddr, Place)>,
    /// Where in the old code its unresolved jumps may land.
    pub labels: Vec<InputAddr>,
    pub notes: Vec<(Place, Note)>,
    /// For each fragment its encoded origins, or nothing if they are not kept.
    pub origins: Vec<Vec<u8>>,
    /// The profile's number of its first counting word.
    pub first_word: u32,
}
