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

pub fn short_branches((start, bytes): (u64, &[u8]), target: u64) -> Vec<u64> {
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
