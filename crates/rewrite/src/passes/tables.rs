//! Makes jump tables lead to new code. The original tables stay as they are, so each gets a copy.
//!
//! A jump through the copy leaves a new address in a register where the original leaves an old one, or uses up the
//! index. Where such a register is live, the table's entry leads to a repair:
//!
//! ```text
//! set the register to the old label, or to the index
//! go to the new label
//! ```

use super::context::Context;
use crate::ir::{Body, Builder, Edge, End, Instruction, NewBlockId, NewTable, Op, Target};
use hotcold_binary::cfg::{BlockId, Destination, Exit, JumpTable, Role, Site, TableRead};
use hotcold_counts::Counts;
use hotcold_ids::InputAddr;
use hotcold_isa::{Change, Condition, Operation, RegisterSet};
use hotcold_profile::origins::OriginKind;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// A case is promoted if it has one in so many jumps.
const JUMPS_PER_HIT: u64 = 2;

struct Repair {
    block: NewBlockId,
    changes: Vec<Change>,
    index: i32,
    anchor: InputAddr,
    /// An address within a jump that reads the table.
    jump: InputAddr,
}

/// The repairs that are still to be written, by where they lead.
type Repairs = BTreeMap<Destination, Vec<Repair>>;

/// Adds the tables and their repairs. `body.arrivals` must be final.
pub fn copy_tables(body: &mut Body, counts: Option<&Counts>) {
    let (function, mut repairs) = (body.function, Repairs::new());
    let mut jumps = FxHashMap::default();
    for block in function.blocks.iter().filter(|_| !function.tables.is_empty()) {
        if let Exit::Table(table) = block.exit {
            jumps.insert(table, block.body.end - 1);
        }
    }
    for (id, table) in function.tables.iter_enumerated() {
        let targets = copy_entries(&mut body.builder(), table, jumps[&id], &mut repairs);
        body.tables.push(NewTable { anchor: table.form.anchor(), targets });
    }
    if repairs.is_empty() {
        return;
    }
    let write = |out: &mut Builder, to: Destination, repairs: Vec<Repair>| {
        let arrivals = counts.zip(to.block()).map_or(0, |(counts, block)| counts.arrivals[block]);
        let count = arrivals.div_ceil(repairs.len() as u64);
        repairs.into_iter().for_each(|repair| write_repair(out, repair, to, count));
    };
    // Where nothing falls into a block, its repairs go right before it, so that the last needs no jump.
    let mut falls_in = true;
    body.rebuild(|out, id| {
        if let Some(original) = out.body.original(id) {
            let (to, block) = (Destination::Block(original), function.block(original));
            if let Some(own) = (!falls_in).then(|| repairs.remove(&to)).flatten() {
                write(out, to, own);
            }
            falls_in = matches!(block.exit, Exit::Branch { .. })
                || block.last.is_empty() && matches!(block.exit, Exit::Next(_));
        }
        out.keep(id);
    });
    repairs.into_iter().for_each(|(to, own)| write(&mut body.builder(), to, own));
}

fn arrival(body: &Body, to: Destination) -> Target {
    to.block().map_or(to.into(), |block| Target::Block(body.arrivals[block]))
}

fn copy_entries(out: &mut Builder, table: &JumpTable, jump: InputAddr, repairs: &mut Repairs) -> Vec<Target> {
    let (anchor, mut shared) = (table.form.anchor().unwrap_or_default(), FxHashMap::default());
    let entry = |(index, &to): (i32, &Destination)| {
        let live = to.block().map_or(RegisterSet::ALL, |block| out.body.function.block(block).registers_live_in);
        let changes: Vec<_> = table.changes.iter().copied().filter(|change| live.contains(change.register())).collect();
        let needs_index = changes.iter().any(|change| matches!(change, Change::Index(_)));
        match to {
            _ if changes.is_empty() => arrival(out.body, to),
            // The old entry leaves the old values.
            Destination::Outside(old) if !needs_index => old.into(),
            _ => Target::Block(*shared.entry((to, needs_index.then_some(index))).or_insert_with(|| {
                let block = out.reserve();
                repairs.entry(to).or_default().push(Repair { block, changes, index, anchor, jump });
                block
            })),
        }
    };
    (0..).zip(&table.targets).map(entry).collect()
}

fn write_repair(out: &mut Builder, repair: Repair, to: Destination, count: u64) {
    let function = out.body.function;
    let address = function.address_of(to);
    let state = function.unwind.state_at(if to.block().is_some() { address } else { repair.jump });
    out.begin_landing(repair.block, count, state, address);
    for change in repair.changes {
        out.add(match change {
            Change::Target(register) => Operation::LoadAddress(register, address),
            Change::Index(register) => Operation::LoadNumber(register, repair.index),
            Change::Distance(register) => {
                Operation::LoadNumber(register, address.signed_distance_from(repair.anchor) as i32)
            }
        });
    }
    out.end(End::Jump(Edge { to: arrival(out.body, to), count }));
}

fn table_read<'f>(instruction: &Instruction<'f>) -> Option<(&'f Site, TableRead)> {
    match instruction.op {
        Op::Site(site @ &Site { role: Role::TableLoad(read), .. }) => Some((site, read)),
        _ => None,
    }
}

/// Tests for a table's usual index first, and branches to its case directly. It needs the copies of the tables.
pub fn promote_cases(body: &mut Body, context: &Context, counts: &Counts) {
    let function = body.function;
    let select = |instruction: &Instruction, _| {
        let (site, read) = table_read(instruction).filter(|found| found.1.can_bypass)?;
        let runs = counts.blocks[function.block_containing(site.at)?];
        Some((read, usual_case(context, &function.tables[read.table], counts, runs)?))
    };
    body.replace(select, |out, load, (read, (index, hits))| {
        let taken = Edge { to: out.body.tables[read.table].targets[index as usize], count: hits };
        let (rest, count) = (out.reserve(), out.count().saturating_sub(hits));
        out.add(Operation::CompareWithNumber(read.load.index, index));
        out.end(End::Branch { condition: Condition::EQUAL, taken, next: Edge::to_block(rest, count) });
        out.begin(rest, count, out.state);
        out.push(load);
    });
}

/// The index that is worth a comparison at a jump that `runs` so often, and its count.
fn usual_case(context: &Context, table: &JumpTable, counts: &Counts, runs: u64) -> Option<(u32, u64)> {
    let arrivals = |block: &BlockId| counts.arrivals[*block];
    let to = *table.blocks.iter().filter(|_| runs > 0).max_by_key(|block| arrivals(block))?;
    // The profile does not tell a table's jumps apart, so this one must account for all arrivals.
    let is_alone = table.blocks.iter().map(arrivals).fold(0, u64::saturating_add) <= runs;
    let mut indices = (0..).zip(&table.targets).filter(|(_, target)| target.block() == Some(to));
    let (index, hits) = (indices.next()?.0, arrivals(&to));
    (is_alone && indices.next().is_none() && context.is_usual(hits, runs / JUMPS_PER_HIT)).then_some((index, hits))
}

/// Makes each load from a table read its copy. No other pass on tables can come after this one.
pub fn read_copied_tables(body: &mut Body) {
    let function = body.function;
    if function.tables.is_empty() {
        return;
    }
    let select = |instruction: &Instruction<'_>, _| {
        let (site, read) = table_read(instruction)?;
        Some((site.at..function.block(function.block_containing(site.at)?).body.end, read))
    };
    body.replace(select, |out, _, (rest_of_block, read)| {
        let (table, count, state) = (&function.tables[read.table], out.count(), out.state);
        if read.checked {
            // Past the entries that were copied, the original table leads into the original code.
            out.add(Operation::CompareWithNumber(read.load.index, table.targets.len() as u32));
            let (beyond, within) = out.fork(Condition::NOT_BELOW, 0, count);
            out.begin(beyond, 0, state);
            out.copy(rest_of_block.clone(), function);
            out.end(End::Stop);
            out.begin(within, count, state);
            out.set_origin(OriginKind::Replaced, rest_of_block.start);
        }
        out.add(Operation::LoadFromTable { load: read.load, form: table.form, table: Target::Table(read.table) });
    });
}
