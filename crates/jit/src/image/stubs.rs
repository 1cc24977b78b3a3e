//! The x86-64 code between a call and a body that may not exist yet.
//!
//! ```text
//! stub:   jmp *slot          the function's one address, for all time
//! thunk:  sub $1, counter    where the slot points until the final body is in use
//!         js  slow
//!         jmp *body
//! slow:   push $function
//!         jmp  gate          saves every register and asks the runtime where to go
//! ```

use std::mem::offset_of;

use hotcold_flow::Node;

use crate::protocol::{Counter, SAVED_STATE};

pub const STUB_SIZE: u64 = 8;
pub const THUNK_SIZE: u64 = 32;

const TRAP: u8 = 0xcc;
const JUMP_THROUGH: [u8; 2] = [0xff, 0x25];

/// The bytes that XSAVE needs for [`SAVED_STATE`], if the processor has it.
pub fn xsave_size() -> Option<u64> {
    const LEGACY_AND_HEADER: u32 = 576;
    is_x86_feature_detected!("xsave").then(|| {
        let parts = (2..8).filter(|part| SAVED_STATE >> part & 1 == 1);
        let ends = parts.map(|part| std::arch::x86_64::__cpuid_count(0xd, part));
        ends.fold(LEGACY_AND_HEADER, |size, part| size.max(part.ebx + part.eax)).into()
    })
}

struct Assembler<const SIZE: usize> {
    start: u64,
    length: usize,
    bytes: [u8; SIZE],
}

impl<const SIZE: usize> Assembler<SIZE> {
    fn at(start: u64) -> Self {
        Self { start, length: 0, bytes: [TRAP; SIZE] }
    }

    fn put(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes[self.length..][..bytes.len()].copy_from_slice(bytes);
        self.length += bytes.len();
        self
    }

    /// An instruction with a 32-bit distance to `target` between `before` and `after`.
    fn relative(&mut self, before: &[u8], target: u64, after: &[u8]) -> &mut Self {
        let end = self.start + (self.length + before.len() + 4 + after.len()) as u64;
        self.put(before).put(&(target.wrapping_sub(end) as u32).to_le_bytes()).put(after)
    }
}

/// A jump through a slot or a GOT cell.
pub fn stub(at: u64, cell: u64) -> [u8; STUB_SIZE as usize] {
    Assembler::at(at).relative(&JUMP_THROUGH, cell, &[]).bytes
}

pub fn thunk(at: u64, function: Node, counter: u64, gate: u64) -> [u8; THUNK_SIZE as usize] {
    let mut out = Assembler::at(at);
    out.relative(&[0x83, 0x2d], counter + offset_of!(Counter, calls_left) as u64, &[1]);
    out.put(&[0x78, 6]).relative(&JUMP_THROUGH, counter + offset_of!(Counter, body) as u64, &[]);
    out.put(&[0x68]).put(&function.to_le_bytes()).relative(&[0xe9], gate, &[]).bytes
}
