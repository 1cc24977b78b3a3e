//! Searches bytes for what could be direct branches, without decoding them.
//!
//! ```text
//! e8 rel32      call        70..7f rel8   jcc
//! e9 rel32      jmp         e0..e3 rel8   loop, jrcxz
//! 0f 8x rel32   jcc         eb rel8       jmp
//! ```
//!
//! The distance is signed, and counts from the instruction's end.

use crate::isa::PossibleBranch;
use std::ops::Range;

const CALL: u8 = 0xe8;
const JUMP: u8 = 0xe9;
const ESCAPE: u8 = 0x0f;

pub fn long_branches((start, bytes): (u64, &[u8]), part: Range<usize>) -> impl Iterator<Item = PossibleBranch> {
    memchr::memchr3_iter(CALL, JUMP, ESCAPE, &bytes[part.clone()]).filter_map(move |index| {
        let index = part.start + index;
        let (size, distance) = match bytes[index..] {
            [CALL | JUMP, a, b, c, d, ..] => (5, [a, b, c, d]),
            [ESCAPE, 0x80..=0x8f, a, b, c, d, ..] => (6, [a, b, c, d]),
            _ => return None,
        };
        let at = start.wrapping_add(index as u64);
        let end = at.wrapping_add(size);
        let target = end.wrapping_add_signed(i32::from_le_bytes(distance).into());
        Some(PossibleBranch { at, target, return_address: (bytes[index] == CALL).then_some(end) })
    })
}

/// `targets` begins within the segment, or at its end, and has at most 16 bytes.
pub fn short_branches((start, bytes): (u64, &[u8]), targets: Range<u64>) -> Vec<u64> {
    let (offset, count) = (targets.start - start, (targets.end - targets.start) as u8);
    // A branch of two bytes reaches from 126 bytes before its start to 129 after it.
    let first = offset.saturating_sub(129);
    let near = &bytes[first as usize..bytes.len().min((targets.end - start) as usize + 127)];
    let distance_from_first = (offset - first).wrapping_sub(2) as u8;
    // Without branches, this compiles to vector instructions.
    let mut hits = [0; 256 + 16];
    for (index, (hit, (&opcode, &distance))) in
        hits.iter_mut().zip(near.iter().zip(near.get(1..).unwrap_or_default())).enumerate()
    {
        let is_branch = (opcode & 0xf0 == 0x70) | (opcode & 0xfc == 0xe0) | (opcode == 0xeb);
        *hit = u8::from(is_branch & (distance.wrapping_add(index as u8).wrapping_sub(distance_from_first) < count));
    }
    memchr::memchr_iter(1, &hits).map(|index| start + first + index as u64).collect()
}
