//! Reading and changing IR.

pub mod calls;
pub mod constant;
pub mod extract;
pub mod resume;
pub mod source;

use hotcold_flow::{Graph, Node};
use rustc_hash::FxHashMap;

use crate::llvm::{Block, Value};

/// A function's control-flow graph, with blocks numbered in their order.
pub struct Cfg {
    pub blocks: Vec<Block>,
    pub numbers: FxHashMap<Block, Node>,
    pub graph: Graph,
}

impl Cfg {
    pub fn new(function: Value) -> Self {
        let blocks: Vec<Block> = function.blocks().collect();
        let numbers: FxHashMap<Block, Node> = blocks.iter().copied().zip(0..).collect();
        let edges: Vec<(Node, Node)> = ((0..).zip(&blocks))
            .flat_map(|(from, block)| block.successors().map(move |to| (from, to)))
            .map(|(from, to)| (from, numbers[&to]))
            .collect();
        Self { graph: Graph::new(blocks.len(), &edges), blocks, numbers }
    }
}

/// Whether assembly may take in files, so that the IR alone does not say what it yields.
pub fn reads_files(assembly: &[u8]) -> bool {
    let text = assembly.to_ascii_lowercase();
    [".incbin", ".include"].iter().any(|directive| memchr::memmem::find(&text, directive.as_bytes()).is_some())
}

/// Moves all blocks of one function to the end of another.
fn move_blocks(from: Value, to: Value) {
    while let Some(block) = from.first_block() {
        block.detach();
        to.append_block(block);
    }
}
