//! One thread's view of both files, and of what the output claims.

use crate::address::{New, Old};
use crate::code::Code;
use crate::file::File;
use crate::isa::Isa;
use crate::manifest::Manifest;

/// Among sorted forwarding jumps, the one that holds `address` past its first byte.
pub fn forward_over<A: Isa>(forwards: &[Old], address: Old) -> Option<Old> {
    let before = &forwards[..forwards.partition_point(|&at| at < address)];
    before.last().copied().filter(|&at| address < at + A::ABI.forward_bytes)
}

pub struct Pair<'p, 'a, A: Isa> {
    pub old: Code<'p, 'a, A, Old>,
    pub new: Code<'p, 'a, A, New>,
    pub manifest: &'p Manifest,
}

impl<'p, 'a, A: Isa> Pair<'p, 'a, A> {
    pub fn new(original: &'p File<'a>, output: &'p File<'a>, manifest: &'p Manifest) -> Self {
        Self { old: Code::new(original), new: Code::new(output), manifest }
    }

    pub fn is_new_code(&self, address: New) -> bool {
        self.old.bytes_from(address.in_original()).is_empty() && !self.new.bytes_from(address).is_empty()
    }

    pub fn is_inside(&self, forwards: &[Old], address: Old) -> bool {
        forward_over::<A>(forwards, address).is_some()
    }

    /// Whether going to `new` is like going to `old`: it is that old code, or is claimed as the entrance of its copy.
    pub fn same_place(&self, old: Old, new: New) -> bool {
        let kept = new.in_original();
        let claimed = match self.manifest.originals.get(&new) {
            Some(&claimed) => claimed,
            None if (kept == old || !self.is_new_code(new)) && !self.is_inside(&self.manifest.forwards, kept) => kept,
            None => return false,
        };
        claimed == old || self.old.skip_idle(claimed).at() == self.old.skip_idle(old).at()
    }
}
