//! Narrows the work to some functions.

use crate::analysis::{Binary, RegionId};
use crate::error::Result;
use hotcold_ids::InputAddr;

/// Functions are given by symbol, by demangled name, or by an address in them such as `0x4011a0`.
#[derive(Clone, Default)]
pub struct Selection {
    /// If not empty, only these are copied.
    pub only: Vec<String>,
    pub skip: Vec<String>,
    /// Of the rest, only so many are copied, by address.
    pub max_functions: Option<usize>,
    /// The entries of functions whose copies failed the checker. They are neither copied nor inlined.
    pub unproven: Vec<InputAddr>,
}

impl Selection {
    /// Splits candidates into those to copy and those to leave.
    pub fn apply(&self, binary: &Binary, candidates: Vec<RegionId>) -> Result<(Vec<RegionId>, Vec<RegionId>)> {
        let (only, skip) = (binary.find(&self.only)?, binary.find(&self.skip)?);
        let (mut chosen, mut excluded): (Vec<_>, Vec<_>) =
            candidates.into_iter().partition(|id| (only.is_empty() || only.contains(id)) && !skip.contains(id));
        excluded.extend(chosen.drain(self.max_functions.unwrap_or(usize::MAX).min(chosen.len())..));
        Ok((chosen, excluded))
    }
}
