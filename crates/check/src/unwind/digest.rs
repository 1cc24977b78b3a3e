//! Rows, actions and personality routines are compared across the files by their hashes.

use std::hash::{BuildHasher, Hash};

pub fn digest(value: impl Hash) -> u64 {
    let hash = rustc_hash::FxBuildHasher.hash_one(value);
    // Digests are added up, so their bits must be well mixed.
    (hash ^ hash >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9).rotate_left(23)
}
