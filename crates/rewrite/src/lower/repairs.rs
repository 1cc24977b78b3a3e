//! Copies jump tables, and undoes what a copy does to registers.
//!
//! A jump through the copy of a table leaves a new address in a register where the original leaves
//! an old one, or uses up the index. Where such a register is live, the entry leads to a repair:
//!
//! ```text
//! lea old_label(%rip), %rax    # or: mov $index, %rax
//! jmp new_label
//! ```

use super::Lowering;
use crate::Address;
use crate::body::{Body, Edge, End, NewTable, PieceId};
use crate::chunk::Target;
use crate::function::{BlockId, Change, Destination, Exit, Function};
use crate::x86_64::{Registers, encode};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

struct Repair {
    piece: PieceId,
    changes: Vec<Change>,
    index: i32,
    anchor: Address,
    /// A jump that reads the table.
    jump: Address,
}

/// Those that are still to be written, by where they lead.
pub struct Repairs(BTreeMap<Destination, Vec<Repair>>);

fn arrival(body: &Body, to: Destination) -> Target {
    to.block().map_or(to.target(), |block| Target::Piece(body.arrivals[block as usize]))
}

impl Repairs {
    /// Adds the tables to `body`.
    pub fn plan(function: &Function, body: &mut Body) -> Self {
        let mut jumps = vec![0; function.tables.len()];
        for block in &function.blocks {
            if let Exit::Table(table) = block.exit {
                jumps[table as usize] = block.body.end - 1;
            }
        }
        let mut repairs = BTreeMap::<_, Vec<_>>::new();
        for (table, jump) in function.tables.iter().zip(jumps) {
            let anchor = table.form.anchor().unwrap_or(0);
            let mut shared = FxHashMap::default();
            let targets = (0..).zip(&table.targets).map(|(index, &to)| {
                let live = to.block().map_or(Registers::ALL, |block| function.block(block).registers_live_in);
                let changes: Vec<_> =
                    table.changes.iter().copied().filter(|change| live.contains(change.register())).collect();
                if changes.is_empty() {
                    return arrival(body, to);
                }
                let needs_index = changes.iter().any(|change| matches!(change, Change::Index(_)));
                if let (Destination::Outside(old), false) = (to, needs_index) {
                    // The old entry leaves the old values.
                    return Target::Fixed(old);
                }
                Target::Piece(*shared.entry((to, needs_index.then_some(index))).or_insert_with(|| {
                    let piece = body.reserve();
                    repairs.entry(to).or_default().push(Repair { piece, changes, index, anchor, jump });
                    piece
                }))
            });
            let targets = targets.collect();
            body.tables.push(NewTable {
                entry_bytes: if table.form.anchor().is_some() { 4 } else { 8 },
                anchor,
                targets,
            });
        }
        Self(repairs)
    }

    /// Writes those of a block that is written next, so that the last runs on into it.
    pub fn write_before(&mut self, out: &mut Lowering, block: BlockId, count: u64) {
        let to = Destination::Block(block);
        write(out, to, self.0.remove(&to).unwrap_or_default(), count);
    }

    pub fn write_rest(self, out: &mut Lowering, count: impl Fn(BlockId) -> u64) {
        self.0.into_iter().for_each(|(to, repairs)| write(out, to, repairs, to.block().map_or(0, &count)));
    }
}

fn write(out: &mut Lowering, to: Destination, repairs: Vec<Repair>, arrivals: u64) {
    let (address, count) = (out.function.address_of(to), arrivals.div_ceil(repairs.len().max(1) as u64));
    for Repair { piece, changes, index, anchor, jump } in repairs {
        out.begin_landing(piece, count, out.state_at(if to.block().is_some() { address } else { jump }), address);
        for change in changes {
            match change {
                Change::Target(register) => encode::load_address(&mut out.body, register, address),
                Change::Index(register) => encode::load_number(&mut out.body, register, index),
                Change::Distance(register) => {
                    encode::load_number(&mut out.body, register, address.wrapping_sub(anchor) as i32)
                }
            }
        }
        out.body.end(End::Jump(Edge { to: arrival(&out.body, to), count }));
    }
}
