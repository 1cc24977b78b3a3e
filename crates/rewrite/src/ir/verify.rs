//! What must hold of a body between any two passes. Whether the code is right is for the checker to prove; this
//! only finds the pass that broke the structure.

use super::body::Body;
use super::instruction::{NewBlockId, Target};
use super::print::print_block;
use hotcold_ids::Table;
use hotcold_isa::Code;

impl Body<'_> {
    /// Runs a pass. Tests and debug builds verify the body after it.
    #[inline]
    pub fn run<T>(&mut self, name: &str, pass: impl FnOnce(&mut Self) -> T) -> T {
        let result = pass(self);
        if cfg!(any(test, debug_assertions))
            && let Err(fault) = self.verify()
        {
            let blocks: String = self.sequence.iter().map(|&block| print_block(self, block)).collect();
            panic!("after the pass `{name}`, {fault}:\n{blocks}");
        }
        result
    }

    fn verify(&self) -> Result<(), String> {
        let mut places = Table::<NewBlockId, _>::from(vec![0; self.blocks.len()]);
        self.sequence.iter().for_each(|&block| places[block] += 1);
        if let Some(block) = places.position(|&places| places != 1) {
            return Err(format!("block {block} stands in the sequence {} times", places[block]));
        }
        let exists = |target: Target| match target {
            Target::Block(block) => self.blocks.get(block).is_some(),
            Target::Table(table) => self.tables.get(table).is_some(),
            Target::Symbol(_) => true,
        };
        if !self.tables.iter().flat_map(|table| &table.targets).all(|&target| exists(target)) {
            return Err("a table leads nowhere".into());
        }
        let mut exits = vec![0; self.function.blocks.len()];
        for (id, block) in self.blocks.iter_enumerated() {
            let mut code = Code::default();
            self.instructions(id).iter().for_each(|instruction| self.encode(&instruction.op, &mut code, |_, _| {}));
            if code.position() != block.size {
                return Err(format!("block {id} has {} bytes and not {}", code.position(), block.size));
            }
            if !code.fixups.iter().map(|fixup| fixup.target).chain(block.end.edges().map(|edge| edge.to)).all(exists) {
                return Err(format!("block {id} leads nowhere"));
            }
            block.ending.exit_of.into_iter().for_each(|original| exits[usize::from(original)] += 1);
        }
        match exits.iter().position(|&copies| copies != 1) {
            Some(block) => Err(format!("the exit of the original's block {block} is there {} times", exits[block])),
            None => Ok(()),
        }
    }
}
