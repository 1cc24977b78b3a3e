//! A contiguous stretch of a copy.

use crate::emit::Area;
use crate::ir::NewBlockId;
use hotcold_ids::InputAddr;
use std::collections::BTreeMap;

#[derive(Clone)]
pub struct Fragment {
    pub area: Area,
    pub alignment: u32,
    pub blocks: Vec<NewBlockId>,
    /// For each old landing pad that its code can reach, the block of its own that stands for it.
    pub landing_pads: BTreeMap<InputAddr, NewBlockId>,
}

impl Fragment {
    pub fn new(area: Area, alignment: u32, blocks: Vec<NewBlockId>) -> Self {
        Self { area, alignment, blocks, landing_pads: BTreeMap::new() }
    }
}
