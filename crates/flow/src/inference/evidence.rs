//! What sampling saw of a block or an edge.

/// No estimate starts higher, so that no sum overflows.
const LARGEST_COUNT: f64 = (1u64 << 46) as f64;

/// What was seen of one block or edge.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Evidence {
    pub seen: f64,
    /// How many sightings one execution gives, on average. So it tells how much it means that
    /// there were none. It must be above zero if `seen` is.
    pub exposure: f64,
}

impl Evidence {
    pub const NONE: Self = Self { seen: 0.0, exposure: 0.0 };

    pub(super) fn likeliest(self) -> u64 {
        if self.seen > 0.0 { (self.seen / self.exposure).min(LARGEST_COUNT).round() as u64 } else { 0 }
    }
}
