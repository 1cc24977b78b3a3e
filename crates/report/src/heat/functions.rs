//! The input's functions that a report is about, with their counts.

use hotcold_binary::analysis::{ReferenceKind, RegionId};
use hotcold_binary::cfg::lift;
use hotcold_binary::{Binary, SkipReason};
use hotcold_counts::{CountedFunction, Counts, Inlinable, index_of};
use hotcold_ids::InputAddr;
use hotcold_profile::Profile;
use rayon::iter::Either;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::hash::Hash;

/// The functions that ran or have a copy, with their counts.
pub struct Functions<'f, 'a> {
    pub binary: &'f Binary<'a>,
    pub profile: &'f Profile,
    /// By id.
    pub lifted: Vec<CountedFunction<'a>>,
}

impl<'a> Functions<'_, 'a> {
    pub fn by_id(&self, id: RegionId) -> Option<&CountedFunction<'a>> {
        index_of(&self.lifted, id).map(|index| &self.lifted[index])
    }

    pub fn at(&self, address: InputAddr) -> Option<&CountedFunction<'a>> {
        self.by_id(self.binary.function_at(address)?)
    }
}

/// Whether a pointer may lead to an address.
pub fn is_value(binary: &Binary, at: InputAddr) -> bool {
    let mut references = binary.references_into(at.byte()).iter();
    references.any(|reference| {
        !matches!(reference.kind, ReferenceKind::Jump | ReferenceKind::ConditionalJump | ReferenceKind::Call)
    })
}

/// The functions that ran or were copied, and those of which the profile cannot tell. Only lifting shows why.
pub fn lift_all<'a>(
    binary: &Binary<'a>,
    profile: &Profile,
    instrumented: Option<&[InputAddr]>,
    has_copy: impl Fn(RegionId) -> bool + Sync,
) -> (Vec<CountedFunction<'a>>, Vec<(RegionId, SkipReason)>) {
    let lift_one = |id: RegionId| match lift(binary, id) {
        Ok(function) => {
            let counts = Counts::new(&function, Some(profile));
            if counts.ran() || has_copy(id) {
                return Some(Either::Left(CountedFunction {
                    inlinable: Inlinable::find(binary.elf.abi(), &function, &counts),
                    function,
                    counts,
                }));
            }
            if instrumented.is_some_and(|entries| entries.binary_search(&function.address()).is_err()) {
                return Some(Either::Right((id, SkipReason::NotCounted)));
            }
            let is_out_of_sight = function.forwards.is_empty() && is_value(binary, function.address());
            is_out_of_sight.then_some(Either::Right((id, SkipReason::NoRoom)))
        }
        Err(reason) => Some(Either::Right((id, reason))),
    };
    binary.functions().collect::<Vec<_>>().into_par_iter().filter_map(lift_one).partition_map(|either| either)
}

pub fn add<K: Eq + Hash>(counts: &mut FxHashMap<K, u64>, (key, count): (K, u64)) {
    let sum = counts.entry(key).or_default();
    *sum = sum.saturating_add(count);
}

pub fn ratio(part: u64, whole: u64) -> f64 {
    (part as f64 / whole.max(1) as f64).min(1.0)
}
