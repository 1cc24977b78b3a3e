//! What the output claims about itself. `docs/safety.md` has the format.

use crate::file::{File, LE};
use crate::sections::{PAGE_BYTES, extent};
use object::read::elf::SectionHeader;
use rustc_hash::FxHashMap;
use std::ops::Range;

const VERSION: u64 = 2;
pub const FORWARD_BYTES: u64 = 5;

#[derive(Default)]
pub struct Function {
    pub address: u64,
    /// Old code and its copy.
    pub entrances: Vec<(u64, u64)>,
    /// The jumps that were put into the old code, sorted.
    pub forwards: Vec<u64>,
    /// Where in the old code its unresolved jumps may land.
    pub labels: Vec<u64>,
    /// Where the loader calls new code in place of old.
    pub hook: Option<(u64, u64)>,
}

/// What the output says of a load from a copied table.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Claim {
    pub base_value: u64,
    pub anchor: u64,
    pub entries: u64,
}

#[derive(Clone, Copy)]
pub struct Routine {
    pub address: u64,
    pub arguments: u64,
    pub keeps_flags: bool,
    /// How many words it may change, from the one whose number it is given.
    pub words: u64,
}

#[derive(Default)]
pub struct Manifest {
    pub functions: Vec<Function>,
    /// From a copy to its original, for all entrances.
    pub originals: FxHashMap<u64, u64>,
    /// Of all functions, sorted.
    pub forwards: Vec<u64>,
    pub dispatches: FxHashMap<u64, Claim>,
    /// Each changed call or jump of the old code, and the start of its block.
    pub branches: Vec<(u64, u64)>,
    pub routines: Vec<Routine>,
    pub routines_end: u64,
    /// The routines and their constants, each with its checksum.
    pub checksums: Vec<(Range<u64>, u64)>,
    pub counters: Range<u64>,
}

impl Manifest {
    pub fn read(original: &File, output: &File) -> Option<Self> {
        let bytes = output.section(".hotcold.manifest")?.data(LE, output.data).ok()?;
        let mut records = bytes
            .as_chunks::<4>()
            .0
            .as_chunks::<5>()
            .0
            .iter()
            .map(|record| record.map(|word| u64::from(u32::from_le_bytes(word))));
        records.next().filter(|first| first[..2] == [0, VERSION])?;
        let mut manifest = Self::default();
        for record in records {
            match record {
                [1, address, ..] => manifest.functions.push(Function { address, ..Function::default() }),
                [2, old, new, ..] => manifest.functions.last_mut()?.entrances.push((old, new)),
                [3, at, ..] => manifest.functions.last_mut()?.forwards.push(at),
                [4, at, base_value, anchor, entries] => {
                    manifest.dispatches.extend([(at, Claim { base_value, anchor, entries })])
                }
                [5, address, arguments, keeps_flags, words] => {
                    manifest.routines.push(Routine { address, arguments, keeps_flags: keeps_flags == 1, words })
                }
                [6, at, block, ..] => manifest.branches.push((at, block)),
                [7, at, ..] => manifest.functions.last_mut()?.labels.push(at),
                [8, start, size, low, high] => manifest.checksums.push((start..start + size, high << 32 | low)),
                [9, end, ..] => manifest.routines_end = end,
                _ => return None,
            }
        }
        for function in &mut manifest.functions {
            function.forwards.sort_unstable();
            manifest.forwards.extend(&function.forwards);
            manifest.originals.extend(function.entrances.iter().rev().map(|&(old, new)| (new, old)));
        }
        manifest.forwards.sort_unstable();
        if let Some(counters) = output.section(".hotcold.counters") {
            // The last page is the routines' own.
            manifest.counters = extent(counters).start..extent(counters).end.saturating_sub(PAGE_BYTES);
        }
        manifest.add_init_hook(original, output);
        Some(manifest)
    }

    /// A changed `DT_INIT` is one more claim.
    fn add_init_hook(&mut self, original: &File, output: &File) {
        if let Some((old, new)) =
            original.dynamic_value(object::elf::DT_INIT).zip(output.dynamic_value(object::elf::DT_INIT))
            && old != new
        {
            self.functions.push(Function { address: old, hook: Some((old, new)), ..Function::default() });
        }
    }
}

/// Whether `address` lies in one of the sorted forwarding jumps, past its first byte.
pub fn is_inside(forwards: &[u64], address: u64) -> bool {
    forwards[..forwards.partition_point(|&at| at < address)].last().is_some_and(|at| address < at + FORWARD_BYTES)
}
