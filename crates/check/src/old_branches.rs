//! What the direct branches of all old code, copied or not, expect of the functions that were copied.
//!
//! Decoding all of it would cost more than the rest of the check. So its bytes are searched for what
//! could be such a branch, and only a suspect is confirmed, by decoding from the start of its FDE.

use crate::file::File;
use crate::frames::Frames;
use crate::liveness::{Locations, STATUS_FLAGS, replaced_flags};
use crate::manifest::FORWARD_BYTES;
use crate::{Code, Pair};
use iced_x86::{FlowControl, Mnemonic, OpKind};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

const CALL: u8 = 0xe8;
const JUMP: u8 = 0xe9;
/// The first byte of a long conditional branch.
const ESCAPE: u8 = 0x0f;
/// How many instructions after a call are searched for one that reads the flags.
const LOOKAHEAD: usize = 4;
const BYTES_PER_TASK: usize = 1 << 20;

#[derive(Default)]
pub struct OldBranches {
    /// For a forwarding jump, a branch that leads into its middle.
    pub intruders: FxHashMap<u64, u64>,
    /// For a function, the flags that a caller reads after it has returned.
    pub returned_flags: FxHashMap<u64, Locations>,
}

enum Suspect {
    Enters { forward: u64 },
    Reads(Locations),
}

impl OldBranches {
    pub fn find(pair: &Pair, frames: &Frames) -> Self {
        let (old, manifest) = (&pair.old, pair.manifest);
        let entries: FxHashSet<u64> = manifest.functions.iter().map(|function| function.address).collect();
        let file: &File = old;
        let covers = manifest.forwards.par_iter().map_init(|| Code::new(file), covered_starts).flatten_iter();
        let covered: FxHashMap<u64, u64> = covers.collect();
        let near = covered.par_iter().flat_map_iter(|(&target, &forward)| {
            short_branches(file, target).into_iter().map(move |at| (at, target, Suspect::Enters { forward }))
        });
        // Each suspect has the address of its opcode, and its target.
        let mut suspects: Vec<_> = near.collect();
        for (start, bytes) in file.code() {
            suspects.par_extend(bytes.par_chunks(BYTES_PER_TASK).enumerate().flat_map_iter(|(task, part)| {
                let (old, covered, entries) = (Code::new(file), &covered, &entries);
                memchr::memchr3_iter(CALL, JUMP, ESCAPE, part).filter_map(move |index| {
                    let index = task * BYTES_PER_TASK + index;
                    let at = start.wrapping_add(index as u64);
                    let target = long_branch_target(at, &bytes[index..])?;
                    if let Some(&forward) = covered.get(&target) {
                        return Some((at, target, Suspect::Enters { forward }));
                    }
                    let is_call = bytes[index] == CALL && entries.contains(&target);
                    let flags = is_call.then(|| flags_read_from(&old, at.wrapping_add(5)))?;
                    (flags != 0).then_some((at, target, Suspect::Reads(flags)))
                })
            }));
        }
        suspects.sort_unstable_by_key(|suspect| suspect.0);
        let (mut found, mut reached) = (Self::default(), 0);
        for (at, target, suspect) in suspects {
            let Some(start) = frames.start_of(at) else { continue };
            let mut branch = old.decode(start.max(reached));
            while branch.next_ip() <= at && !branch.is_invalid() {
                branch = old.decode(branch.next_ip());
            }
            reached = branch.ip();
            if branch.op0_kind() == OpKind::NearBranch64 && branch.near_branch_target() == target {
                match suspect {
                    Suspect::Enters { forward } => found.intruders.extend([(forward, branch.ip())]),
                    Suspect::Reads(flags) => *found.returned_flags.entry(target).or_default() |= flags,
                }
            }
        }
        found
    }
}

/// The starts of the old instructions that a forwarding jump covers, but for the first, each with that jump.
fn covered_starts(old: &mut Code, &forward: &u64) -> Vec<(u64, u64)> {
    let next = |&at: &u64| {
        let instruction = Some(old.decode(at)).filter(|it| !it.is_invalid())?;
        Some(instruction.next_ip()).filter(|&next| next < forward + FORWARD_BYTES)
    };
    std::iter::successors(next(&forward), next).map(|start| (start, forward)).collect()
}

fn long_branch_target(at: u64, bytes: &[u8]) -> Option<u64> {
    let (length, distance) = match *bytes {
        [CALL | JUMP, a, b, c, d, ..] => (5, [a, b, c, d]),
        [ESCAPE, 0x80..=0x8f, a, b, c, d, ..] => (6, [a, b, c, d]),
        _ => return None,
    };
    Some(at.wrapping_add_signed(length + i64::from(i32::from_le_bytes(distance))))
}

/// The places whose two bytes read as a short branch to `target`.
fn short_branches(file: &File, target: u64) -> Vec<u64> {
    let segment = file.code().find(|(start, bytes)| target.wrapping_sub(*start) < bytes.len() as u64);
    let (start, bytes) = segment.unwrap_or((target, &[]));
    let first = (target - start).saturating_sub(129);
    let near = &bytes[first as usize..bytes.len().min((target - start) as usize + 128)];
    let distance_from_first = (target - start - first).wrapping_sub(2) as u8;
    // Without branches, this compiles to vector instructions.
    let mut hits = [0; 256];
    for (index, (hit, (&opcode, &distance))) in
        hits.iter_mut().zip(near.iter().zip(near.get(1..).unwrap_or_default())).enumerate()
    {
        let is_branch = (opcode & 0xf0 == 0x70) | (opcode & 0xfc == 0xe0) | (opcode == 0xeb);
        *hit = u8::from(is_branch & (distance.wrapping_add(index as u8) == distance_from_first));
    }
    memchr::memchr_iter(1, &hits).map(|index| start + first + index as u64).collect()
}

fn flags_read_from(file: &Code, mut at: u64) -> Locations {
    let (mut kept, mut read) = (STATUS_FLAGS, 0);
    for _ in 0..LOOKAHEAD {
        let instruction = file.decode(at);
        // `pushf` after a call saves or tests the system flags.
        read |= if instruction.mnemonic() == Mnemonic::Pushfq { 0 } else { instruction.rflags_read() & kept };
        kept &= !replaced_flags(&instruction);
        if kept == 0 || instruction.flow_control() != FlowControl::Next {
            break;
        }
        at = instruction.next_ip();
    }
    read
}
