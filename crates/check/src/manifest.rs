//! What the output claims about itself. `docs/safety.md` has the format.

use crate::address::{New, Old};
use crate::file::{File, LE, extent};
use object::read::elf::SectionHeader;
use rustc_hash::FxHashMap;
use std::ops::Range;

const VERSION: u64 = 2;

#[derive(Default)]
pub struct Function {
    pub address: Old,
    /// The places where control may enter it from outside, each with its copy.
    pub entrances: Vec<(Old, New)>,
    /// The forwarding jumps, which were written over the old code and lead to the copy. Sorted.
    pub forwards: Vec<Old>,
    /// Where in the old code its unresolved jumps may land.
    pub labels: Vec<Old>,
    /// Set for the hook: new code that the loader calls as `DT_INIT`, and that goes on to the old function.
    pub hook: Option<(Old, New)>,
}

/// What the output says of a load from a copied table.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Claim {
    /// What its base register holds.
    pub base_value: u64,
    /// The address from which the entries count, if they are distances.
    pub anchor: u64,
    pub entries: u64,
}

/// A counting routine of an instrumented file.
#[derive(Clone, Copy)]
pub struct Routine {
    pub address: New,
    pub arguments: u64,
    pub keeps_flags: bool,
    /// How many counters it may change, starting at the one whose number is its argument.
    pub words: u64,
}

#[derive(Default)]
pub struct Manifest {
    pub functions: Vec<Function>,
    /// From a copy to its original, for all entrances.
    pub originals: FxHashMap<New, Old>,
    /// The forwarding jumps of all functions, sorted.
    pub forwards: Vec<Old>,
    /// By the address of the load.
    pub dispatches: FxHashMap<New, Claim>,
    /// Each changed call or jump of the old code, and the start of its block.
    pub branches: Vec<(Old, Old)>,
    pub routines: Vec<Routine>,
    pub routines_end: New,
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
                [1, address, ..] => manifest.functions.push(Function { address: Old(address), ..Function::default() }),
                [2, old, new, ..] => manifest.functions.last_mut()?.entrances.push((Old(old), New(new))),
                [3, at, ..] => manifest.functions.last_mut()?.forwards.push(Old(at)),
                [4, at, base_value, anchor, entries] => {
                    manifest.dispatches.extend([(New(at), Claim { base_value, anchor, entries })])
                }
                [5, address, arguments, keeps_flags, words] => manifest.routines.push(Routine {
                    address: New(address),
                    arguments,
                    keeps_flags: keeps_flags == 1,
                    words,
                }),
                [6, at, block, ..] => manifest.branches.push((Old(at), Old(block))),
                [7, at, ..] => manifest.functions.last_mut()?.labels.push(Old(at)),
                [8, start, size, low, high] => manifest.checksums.push((start..start + size, high << 32 | low)),
                [9, end, ..] => manifest.routines_end = New(end),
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
            manifest.counters = extent(counters).start..extent(counters).end.saturating_sub(output.abi.page_bytes);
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
            self.functions.push(Function {
                address: Old(old),
                hook: Some((Old(old), New(new))),
                ..Function::default()
            });
        }
    }
}
