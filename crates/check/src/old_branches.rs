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
use crate::pair::Pair;
use crate::unwind::FdeIndex;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

/// How many instructions after a call are searched for one that reads the flags.
const LOOKAHEAD: usize = 4;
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
    target: Old,
    deed: Deed,
}

enum Deed {
    Enters { forward: Old },
    Reads(Locations),
}

impl OldBranches {
    pub fn find<A: Isa>(pair: &Pair<A>, fdes: &FdeIndex<Old>) -> Self {
        let mut suspects = suspects(pair);
        suspects.sort_unstable_by_key(|suspect| suspect.at);
        // Decoding goes on from the last suspect if that lies in the same FDE.
        let (mut found, mut reached) = (Self::default(), Old(0));
        for Suspect { at, target, deed } in suspects {
            let Some(start) = fdes.start_of(at) else { continue };
            let mut branch = pair.old.decode(start.max(reached));
            while branch.end() <= at && branch.is_valid() {
                branch = pair.old.decode(branch.end());
            }
            reached = branch.at();
            if branch.has_target() && branch.target() == target {
                match deed {
                    Deed::Enters { forward } => found.intruders.extend([(forward, branch.at())]),
                    Deed::Reads(flags) => *found.returned_flags.entry(target).or_default() |= flags,
                }
            }
        }
        found
    }
}

fn suspects<A: Isa>(pair: &Pair<A>) -> Vec<Suspect> {
    let (file, manifest): (&File, _) = (&pair.old, pair.manifest);
    let entries: FxHashSet<Old> = manifest.functions.iter().map(|function| function.address).collect();
    let covers = manifest.forwards.par_iter().map_init(|| Code::new(file), covered_starts::<A>).flatten_iter();
    let covered: FxHashMap<Old, Old> = covers.collect();
    let near = covered.par_iter().flat_map_iter(|(&target, &forward)| {
        let segment = file.code().find(|(start, bytes)| target.0.wrapping_sub(*start) < bytes.len() as u64);
        let branches = segment.map(|segment| A::short_branches(segment, target.0)).unwrap_or_default();
        branches.into_iter().map(move |at| Suspect { at: Old(at), target, deed: Deed::Enters { forward } })
    });
    let mut suspects: Vec<_> = near.collect();
    for segment @ (_, bytes) in file.code() {
        suspects.par_extend(bytes.par_chunks(BYTES_PER_TASK).enumerate().flat_map_iter(|(task, part)| {
            let (old, covered, entries, start) = (Code::<A, _>::new(file), &covered, &entries, task * BYTES_PER_TASK);
            A::long_branches(segment, start..start + part.len()).filter_map(move |branch| {
                let (at, target) = (Old(branch.at), Old(branch.target));
                if let Some(&forward) = covered.get(&target) {
                    return Some(Suspect { at, target, deed: Deed::Enters { forward } });
                }
                let flags = flags_read_from(&old, Old(branch.return_address.filter(|_| entries.contains(&target))?));
                (flags != 0).then_some(Suspect { at, target, deed: Deed::Reads(flags) })
            })
        }));
    }
    suspects
}

/// The starts of the old instructions that a forwarding jump covers, but for the first, each with that jump.
fn covered_starts<A: Isa>(old: &mut Code<A, Old>, &forward: &Old) -> Vec<(Old, Old)> {
    let next = |&at: &Old| {
        let instruction = Some(old.decode(at)).filter(|it| it.is_valid())?;
        Some(instruction.end()).filter(|&next| next < forward + A::ABI.forward_bytes)
    };
    std::iter::successors(next(&forward), next).map(|start| (start, forward)).collect()
}

fn flags_read_from<A: Isa>(old: &Code<A, Old>, mut at: Old) -> Locations {
    let (mut kept, mut read) = (A::FLAGS, 0);
    for _ in 0..LOOKAHEAD {
        let instruction = old.decode(at);
        read |= if instruction.saves_flags() { 0 } else { instruction.flags_read() & kept };
        kept &= !instruction.flags_replaced();
        if kept == 0 || instruction.flow() != Flow::Next {
            break;
        }
        at = instruction.end();
    }
    read
}
