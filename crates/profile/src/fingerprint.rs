//! The hash by which a profile names the file that it describes.

use xxhash_rust::xxh3::xxh3_128;

/// Identifies the exact bytes of an input file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint(u128);

impl Fingerprint {
    pub fn of(file: &[u8]) -> Self {
        Self(xxh3_128(file))
    }

    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(u128::from_le_bytes(bytes))
    }

    pub fn to_bytes(self) -> [u8; 16] {
        self.0.to_le_bytes()
    }
}
