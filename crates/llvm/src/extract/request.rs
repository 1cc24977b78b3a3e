//! What a pass asks to have extracted.

use hotcold_ir::Block;
use rustc_hash::FxHashMap;

pub struct Request {
    /// Blocks that [`crate::movable::can_move`] accepts, the entry block of the function excepted.
    pub blocks: Vec<Block>,
    pub name: Vec<u8>,
    /// Whether the parent's arguments should stay in their registers, even if some are not needed.
    pub keeps_positions: bool,
}

/// For each block of a region, the position of its request.
pub fn sides(requests: &[Request]) -> FxHashMap<Block, usize> {
    let numbered = requests.iter().enumerate();
    numbered.flat_map(|(side, request)| request.blocks.iter().map(move |&block| (block, side))).collect()
}
