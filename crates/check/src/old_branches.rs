//! What the direct branches of all old code, copied or not, expect of the functions that were copied.
//!
//! Two things matter: a branch that leads into the middle of a forwarding jump, and a caller that
//! reads the flags after its callee has returned. Decoding all old code would cost more than the rest
//! of the check. So its bytes are searched for what could be such a branch, and only a suspect is
//! confirmed, by decoding from the start of its FDE.

use crate::address::Old;
use crate::code::Code;
use crate::file::File;
use crate::isa::{Flow, Isa, Locations, Operation};
use crate::pair::{Pair, forward_over};
use crate::unwind::FdeIndex;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

/// How many instructions after a call are searched for one that reads the flags.
const LOOKAHEAD: usize = 4;
const BLOCK_BYTES: u64 = 8;
const BYTES_PER_TASK: usize = 1 << 20;

#[derive(Default)]
pub struct OldBranches {
    /// For a forwarding jump, a branch that leads into its middle.
    pub intruders: FxHashMap<Old, Old>,
    /// For a function, the flags that a caller reads after it has returned.
    pub returned_flags: FxHashMap<Old, Locations>,
}

struct Suspect {
    at: Old,
    deed: Deed,
}

enum Deed {
    Enters { forward: Old },
    Reads { callee: Old, function: Old, flags: Locations },
}

impl OldBranches {
    pub fn find<A: Isa>(pair: &Pair<A>, fdes: &FdeIndex<Old>) -> Self {
        let mut suspects = suspects(pair);
        suspects.sort_unstable_by_key(|suspect| suspect.at);
        // Decoding goes on from the last suspect if that lies in the same FDE.
        let (mut found, mut reached) = (Self::default(), Old(0));
        for Suspect { at, deed } in suspects {
            let Some(start) = fdes.start_of(at) else { continue };
            let mut branch = pair.old.decode(start.max(reached));
            loop {
                // Data, or an instruction that the decoder does not know, must not hide the code after it.
                let next = if branch.is_valid() { branch.end() } else { branch.at() + A::ALIGNMENT };
                if next > at {
                    break;
                }
                branch = pair.old.decode(next);
            }
            reached = branch.at();
            match deed {
                Deed::Enters { forward } if pair.is_inside(&[forward], branch.target()) => {
                    found.intruders.insert(forward, branch.at());
                }
                Deed::Reads { callee, function, flags } if branch.target() == callee => {
                    *found.returned_flags.entry(function).or_default() |= flags;
                }
                _ => {}
            }
        }
        found
    }
}

fn suspects<A: Isa>(pair: &Pair<A>) -> Vec<Suspect> {
    let (file, manifest): (&File, _) = (&pair.old, pair.manifest);
    // From each place where a copied function may be called, to that function.
    let mut entries = FxHashMap::with_capacity_and_hasher(manifest.originals.len(), Default::default());
    for function in &manifest.functions {
        entries.insert(function.address, function.address);
        for &(entrance, _) in &function.entrances {
            entries.entry(entrance).or_insert(function.address);
        }
    }
    let inside = |forward: Old| forward.0 + 1..forward.0 + A::ABI.forward_bytes;
    // Most targets are far from any forwarding jump, which this set tells faster than a search of them would.
    let near_forwards: FxHashSet<u64> = manifest
        .forwards
        .iter()
        .flat_map(|&at| [inside(at).start, inside(at).end - 1].map(|at| at / BLOCK_BYTES))
        .collect();
    let near = manifest.forwards.par_iter().flat_map_iter(|&forward| {
        let segment = file.code().find(|(start, bytes)| forward.0.wrapping_sub(*start) < bytes.len() as u64);
        let branches = segment.map(|segment| A::short_branches(segment, inside(forward))).unwrap_or_default();
        branches.into_iter().map(move |at| Suspect { at: Old(at), deed: Deed::Enters { forward } })
    });
    let mut suspects: Vec<_> = near.collect();
    for segment @ (_, bytes) in file.code() {
        suspects.par_extend(bytes.par_chunks(BYTES_PER_TASK).enumerate().flat_map_iter(|(task, part)| {
            let (old, near_forwards, entries, start) =
                (Code::<A, _>::new(file), &near_forwards, &entries, task * BYTES_PER_TASK);
            A::long_branches(segment, start..start + part.len()).filter_map(move |branch| {
                let (at, target) = (Old(branch.at), Old(branch.target));
                if near_forwards.contains(&(target.0 / BLOCK_BYTES))
                    && let Some(forward) = forward_over::<A>(&manifest.forwards, target)
                {
                    return Some(Suspect { at, deed: Deed::Enters { forward } });
                }
                let (return_address, &function) = (Old(branch.return_address?), entries.get(&target)?);
                let flags = flags_read_from(&old, return_address);
                (flags != 0).then_some(Suspect { at, deed: Deed::Reads { callee: target, function, flags } })
            })
        }));
    }
    suspects
}

fn flags_read_from<A: Isa>(old: &Code<A, Old>, mut at: Old) -> Locations {
    let (mut kept, mut read) = (A::FLAGS, 0);
    for _ in 0..LOOKAHEAD {
        let instruction = old.decode(at);
        read |= if instruction.saves_flags() { 0 } else { instruction.flags_read() & kept };
        kept &= !instruction.flags_replaced();
        at = match instruction.flow() {
            _ if kept == 0 => break,
            Flow::Next => instruction.end(),
            Flow::Jump => instruction.target(),
            _ => break,
        };
    }
    read
}
