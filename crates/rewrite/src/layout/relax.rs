//! Branch relaxation: chooses the jumps that an order of blocks needs, each as short as it can be.
//!
//! All start short. One that does not reach becomes long, which moves others apart, so that is repeated.

use super::fragment::Fragment;
use crate::emit::{ChunkId, Place};
use crate::ir::{Body, Edge, End, NewBlockId, Target};
use hotcold_ids::Table;
use hotcold_isa::{Abi, Condition, JumpForm};

/// After so many rounds, all jumps are made long.
const ROUND_LIMIT: usize = 24;

#[derive(Clone, Copy)]
pub struct Jump {
    pub condition: Option<Condition>,
    pub to: Target,
    pub is_long: bool,
}

impl Jump {
    pub fn form(self, abi: &Abi) -> JumpForm {
        (if self.condition.is_some() { &abi.branches } else { &abi.jumps })[usize::from(self.is_long)]
    }
}

fn jumps_for(end: End, following: Option<NewBlockId>) -> [Option<Jump>; 2] {
    let jump = |condition, edge: Edge| Some(Jump { condition, to: edge.to, is_long: false });
    let follows = |edge: Edge| following.is_some() && edge.to.block() == following;
    match end {
        End::Stop => [None, None],
        End::Jump(edge) => [jump(None, edge).filter(|_| !follows(edge)), None],
        End::Branch { condition, taken, next } => {
            let invert = !follows(next) && (follows(taken) || next.count > taken.count);
            let (condition, first, second) =
                if invert { (condition.inverse(), next, taken) } else { (condition, taken, next) };
            [jump(Some(condition), first), jump(None, second).filter(|_| !follows(second))]
        }
    }
}

/// Where each block lies, and the jumps after it. A fragment's chunk has the fragment's number.
pub struct Plan {
    pub places: Table<NewBlockId, Place>,
    pub jumps: Table<NewBlockId, [Option<Jump>; 2]>,
    pub sizes: Vec<u32>,
}

impl Plan {
    /// The blocks that are in none of the fragments count as far away.
    pub fn new(body: &Body, fragments: &[Fragment]) -> Self {
        let (blocks, absent) = (body.blocks.len(), Place { chunk: ChunkId::from(fragments.len()), offset: 0 });
        let mut plan =
            Self { places: vec![absent; blocks].into(), jumps: vec![[None; 2]; blocks].into(), sizes: Vec::new() };
        for (chunk, fragment) in fragments.iter().enumerate() {
            for (index, &block) in fragment.blocks.iter().enumerate() {
                plan.places[block].chunk = chunk.into();
                plan.jumps[block] = jumps_for(body.blocks[block].end, fragment.blocks.get(index + 1).copied());
            }
        }
        for fragment in fragments {
            let mut round = 0;
            let size = loop {
                let size = plan.place(body, fragment);
                round += 1;
                if !plan.grow(body, fragment, round >= ROUND_LIMIT) {
                    break size;
                }
            };
            plan.sizes.push(size);
        }
        plan
    }

    fn place(&mut self, body: &Body, fragment: &Fragment) -> u32 {
        let (abi, mut offset) = (body.elf.abi(), 0u32);
        for &id in &fragment.blocks {
            let block = &body.blocks[id];
            offset += offset.wrapping_neg() & u32::from(block.alignment - 1);
            self.places[id].offset = offset;
            offset += block.size + self.jumps[id].iter().flatten().map(|jump| jump.form(abi).bytes).sum::<u32>();
        }
        offset
    }

    /// Lengthens the jumps that do not reach, or `all`, and tells whether there were any.
    fn grow(&mut self, body: &Body, fragment: &Fragment, all: bool) -> bool {
        let (abi, mut grown) = (body.elf.abi(), false);
        for &id in &fragment.blocks {
            let here = self.places[id];
            let mut start = here.offset + body.blocks[id].size;
            for jump in self.jumps[id].iter_mut().flatten() {
                let form = jump.form(abi);
                let reaches = |there: Place| there.chunk == here.chunk && form.field.reaches(start, there.offset);
                if !jump.is_long && (all || !jump.to.block().is_some_and(|to| reaches(self.places[to]))) {
                    (jump.is_long, grown) = (true, true);
                }
                start += form.bytes;
            }
        }
        grown
    }
}
