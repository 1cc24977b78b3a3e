//! Groups the lines that can be reached into blocks, once all is known of them.

use super::disassembly::Disassembly;
use super::function::{Block, BlockId, Destination, Exit, Forward, Function, JumpTable, Role, TableId};
use super::liveness::Liveness;
use super::tables::Jumps;
use crate::analysis::RegionId;
use crate::unwind::Unwind;
use hotcold_ids::{InputAddr, Table};
use hotcold_isa::{Change, Flow, Instruction};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// The copies of tables that the jumps need: one of a found table for each set of changes to undo.
#[derive(Default)]
pub struct TableCopies {
    pub copies: Vec<(usize, Vec<Change>)>,
    /// By the line of the jump.
    pub used_by: FxHashMap<usize, usize>,
}

/// The lines of each block that can be reached, by address.
fn reachable_blocks(code: &Disassembly, jumps: &Jumps, ends_at_stops: bool) -> Vec<Range<usize>> {
    let lines = &code.lines;
    let mut ends = vec![0; lines.len()];
    let mut table_seen = vec![false; jumps.tables.len()];
    let mut pending: Vec<usize> =
        (0..lines.len()).filter(|&line| lines[line].entrance || lines[line].landing_pad).chain([code.entry]).collect();
    while let Some(first) = pending.pop() {
        if ends[first] != 0 {
            continue;
        }
        let continues = |line: usize| matches!(lines[line].flow, Flow::Next | Flow::Call | Flow::IndirectCall);
        let last = (first..lines.len())
            .find(|&line| !continues(line) || !lines[line].joined || lines[line + 1].leader)
            .unwrap_or(first);
        ends[first] = last + 1;
        pending.extend(lines[last].target.map(|target| target as usize));
        let goes_on = continues(last) && !(ends_at_stops && lines[last].stops) || lines[last].flow == Flow::Branch;
        pending.extend(code.next(last).filter(|_| goes_on));
        if let Some(resolution) = jumps.at(last).and_then(|jump| jump.resolution)
            && !std::mem::replace(&mut table_seen[resolution.table], true)
        {
            pending.extend(&jumps.tables[resolution.table].lines);
        }
    }
    ends.into_iter().enumerate().filter(|&(_, end)| end != 0).map(|(first, end)| first..end).collect()
}

pub fn build<'a>(
    id: RegionId,
    code: Disassembly,
    jumps: &Jumps,
    copies: &TableCopies,
    live: &Liveness,
    unwind: Unwind<'a>,
    forwards: &[(InputAddr, usize)],
) -> Function<'a> {
    let ends_at_stops = !copies.copies.is_empty();
    let spans = reachable_blocks(&code, jumps, ends_at_stops);
    let mut block_of = vec![BlockId::default(); code.lines.len()];
    spans.iter().enumerate().for_each(|(block, span)| block_of[span.start] = block.into());
    let destination = |line: Option<usize>, address: InputAddr| {
        line.map_or(Destination::Outside(address), |line| Destination::Block(block_of[line]))
    };

    let mut tables = Table::new();
    let mut table_ids = vec![None; copies.copies.len()];
    let mut blocks = Table::with_capacity(spans.len());
    for span in spans {
        let (first, last) = (code.lines[span.start], code.lines[span.end - 1]);
        let instruction = &code.instructions[span.end - 1];
        let next = destination(code.next(span.end - 1).filter(|_| !(ends_at_stops && last.stops)), instruction.end());
        let taken = destination(last.target.map(|line| line as usize), instruction.target());
        let exit = match (last.flow, copies.used_by.get(&(span.end - 1))) {
            (Flow::Jump, _) => Exit::Next(taken),
            (Flow::Branch, _) => match instruction.condition() {
                Some(condition) => Exit::Branch { condition, taken, next },
                None => Exit::ShortBranch { taken, next },
            },
            (Flow::Return, _) if instruction.is_plain_return() => Exit::Return,
            (_, Some(&copy)) => Exit::Table(*table_ids[copy].get_or_insert_with(|| {
                let (found, changes) = (&jumps.tables[copies.copies[copy].0], copies.copies[copy].1.clone());
                let targets = found.targets.iter().map(|&target| destination(code.line_at(target), target)).collect();
                tables.push_and_get_key(JumpTable {
                    form: found.form,
                    changes,
                    targets,
                    blocks: found.lines.iter().map(|&line| block_of[line]).collect(),
                })
            })),
            (Flow::Return | Flow::IndirectJump | Flow::Invalid, _) => Exit::Elsewhere,
            (Flow::Next | Flow::Call | Flow::IndirectCall, _) => Exit::Next(next),
        };
        let has_last = matches!(last.flow, Flow::Jump | Flow::Branch) || matches!(exit, Exit::Return);
        let end = instruction.end();
        let body_end = (span.start..span.end - usize::from(has_last))
            .rfind(|&line| !code.is_filler(line))
            .map_or(span.start, |line| line + 1);
        let body = span.start..body_end;
        blocks.push(Block {
            body: first.address..body.clone().last().map_or(first.address, |line| code.instructions[line].end()),
            last: if has_last { last.address } else { end }..end,
            exit,
            instructions: (body.len() + usize::from(has_last)) as u32,
            is_entrance: first.entrance || span.start == code.entry,
            is_landing_pad: first.landing_pad,
            stops: code.lines[body.clone()].iter().any(|line| line.stops),
            uses_stack: code.instructions[body].iter().any(Instruction::uses_stack),
            flags_live_in: live.before[span.start].any_flag(),
            registers_live_in: live.before[span.start].registers,
            inherits_proof: first.inherits_proof,
        });
    }
    let mut sites = code.sites;
    for site in &mut sites {
        if let Role::TableLoad(read) = &mut site.role {
            // A load whose jump cannot be reached is in no block, so its table is never looked up.
            read.table = table_ids[usize::from(read.table)].unwrap_or(TableId::new(u32::MAX));
        }
    }
    let forwards = forwards.iter().map(|&(at, line)| Forward { at, to: block_of[line] }).collect();
    let labels = jumps.loose.iter().map(|&line| code.lines[line].address).collect();
    Function {
        id,
        labels,
        needs_one_lsda: false,
        passes_flags: false,
        entry: block_of[code.entry],
        parts: code.parts,
        blocks,
        sites,
        tables,
        unwind,
        forwards,
    }
}
