//! Lookups in lists that are sorted by an address or an id.

use std::ops::Range;

/// The run of a sorted list whose keys lie in `range`.
pub fn within<T, K: Ord>(sorted: &[T], range: Range<K>, key: impl Fn(&T) -> K) -> &[T] {
    let rest = &sorted[sorted.partition_point(|item| key(item) < range.start)..];
    // Most runs are short, so their end is sought from their start.
    let mut reach = 1;
    while reach < rest.len() && key(&rest[reach - 1]) < range.end {
        reach *= 2;
    }
    &rest[..rest[..reach.min(rest.len())].partition_point(|item| key(item) < range.end)]
}
