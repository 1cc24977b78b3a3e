//! All that is to be added to the input, or changed in it.

use super::chunk::{Assembled, Chunk, ChunkId, Place};
use hotcold_ids::{InputAddr, Table, id};
use hotcold_profile::Fingerprint;
use rayon::prelude::*;
use std::ops::Range;

#[derive(Default)]
pub struct Program {
    /// In the order in which they are placed.
    pub functions: Vec<Assembled>,
    pub counting: Option<Counting>,
    /// Given if the output is to hold its origins.
    pub input: Option<Fingerprint>,
    pub branches: Vec<Branch>,
}

/// A call or a long jump in old code, which is made to lead straight to a copy.
pub struct Branch {
    /// The start of the block that it is in.
    pub block: InputAddr,
    pub instruction: Range<InputAddr>,
    pub to: InputAddr,
}

/// What only an instrumented program has.
pub struct Counting {
    /// They are placed before all functions.
    pub routines: Assembled,
    /// The size of the segment that holds the counters.
    pub bytes: u32,
    /// Whether `DT_INIT` is made to lead to the routines.
    pub hooks_init: bool,
}

id! {
    /// One of the [`Units`].
    UnitId
}

/// The counting routines, if there are any, and then the functions. Each is to the linker what an object file is
/// to an ordinary one.
pub type Units<'p> = Table<UnitId, &'p Assembled>;

impl Program {
    pub(super) fn units(&self) -> Units<'_> {
        self.counting.iter().map(|counting| &counting.routines).chain(&self.functions).collect()
    }
}

pub fn in_parallel<'u>(units: &'u Units) -> impl ParallelIterator<Item = (UnitId, &'u Assembled)> {
    units.raw.par_iter().enumerate().map(|(index, &assembled)| (index.into(), assembled))
}

/// The chunks that hold a unit's code.
pub fn fragments(assembled: &Assembled) -> impl Iterator<Item = (ChunkId, &Chunk)> {
    assembled.chunks.iter_enumerated().take(assembled.fragments)
}

/// Each fragment that has an FDE, and where that is.
pub fn fdes(assembled: &Assembled) -> impl Iterator<Item = (ChunkId, Place)> {
    assembled.chunks.keys().zip(assembled.fdes.iter().copied())
}
