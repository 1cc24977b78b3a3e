//! Numbers and strings as DWARF stores them.

use gimli::leb128::write::Leb128;

pub trait Put {
    fn unsigned(&mut self, value: u64);
    fn signed(&mut self, value: i64);
    /// The low `bytes` of a number.
    fn fixed(&mut self, value: u64, bytes: usize);
    fn string(&mut self, text: &[u8]);
    /// Stores in the four bytes at `at` how many follow them.
    fn set_length(&mut self, at: usize);
}

impl Put for Vec<u8> {
    #[inline]
    fn unsigned(&mut self, value: u64) {
        match value {
            ..0x80 => self.push(value as u8),
            _ => self.extend_from_slice(Leb128::unsigned(value).bytes()),
        }
    }

    fn signed(&mut self, value: i64) {
        self.extend_from_slice(Leb128::signed(value).bytes());
    }

    #[inline]
    fn fixed(&mut self, value: u64, bytes: usize) {
        self.extend_from_slice(&value.to_le_bytes()[..bytes]);
    }

    fn string(&mut self, text: &[u8]) {
        self.extend_from_slice(text);
        self.push(0);
    }

    fn set_length(&mut self, at: usize) {
        let length = (self.len() - at - 4) as u32;
        self[at..at + 4].copy_from_slice(&length.to_le_bytes());
    }
}

/// An unsigned LEB128 number in just so many bytes, if it fits.
pub fn padded(value: u64, bytes: usize) -> Option<Vec<u8>> {
    let digit = |index: usize| (value >> (7 * index)) as u8 & 0x7f | u8::from(index + 1 < bytes) << 7;
    (bytes < 10 && value >> (7 * bytes) == 0).then(|| (0..bytes).map(digit).collect())
}

/// Adds to the four-byte number at `at`.
pub fn add_at(bytes: &mut [u8], at: usize, addend: usize) {
    if let Some(field) = bytes[at..].first_chunk_mut() {
        *field = u32::from_le_bytes(*field).wrapping_add(addend as u32).to_le_bytes();
    }
}
