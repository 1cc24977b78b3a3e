//! What can be wrong with a `perf.data` file.

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the perf.data file is damaged: {0}")]
pub struct Damaged(pub(super) &'static str);

pub const SHORT: Damaged = Damaged("it is cut short");
pub const BAD_RECORD: Damaged = Damaged("a record has the wrong size");
