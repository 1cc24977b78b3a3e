//! Reads a unit's line table, and writes it anew without a place to stop in any forwarding jump.
//!
//! A breakpoint inside a jump would change where it leads, and one at its start would stop the
//! program a second time in the copy.

use super::opcodes::Opcodes;
use super::row::{Row, row_at, within};
use crate::bytes::Put;
use crate::code::{Code, Place, Span};
use crate::error::{Damage, Result};
use crate::read::Source;
use gimli::{ColumnType, Section};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Table {
    /// For each copied function, its rows by address. A row of no line ends each stretch.
    pub rows: FxHashMap<usize, Vec<Row>>,
    /// The table that replaces the old one, if it must be replaced.
    pub replacement: Option<Vec<u8>>,
}

pub fn read(source: &Source, code: &Code) -> Result<Table> {
    let Some(program) = source.unit.line_program.clone() else { return Ok(Table::default()) };
    let header = program.header();
    let (encoding, first_special, files) = (header.line_encoding(), header.opcode_base(), header.file_names().len());
    if (encoding.minimum_instruction_length, encoding.maximum_operations_per_instruction) != (1, 1)
        || first_special < 10
    {
        return Err(Damage::Other("its line table has an unusual encoding"));
    }
    let (opcodes, format) = (Opcodes { encoding, first_special }, header.format());
    let section = *source.dwarf.debug_line.reader();
    let mut out = section.slice()[header.offset().0..header.raw_program_buf().offset_from(section)].to_vec();

    let (mut table, mut changed) = (Table::default(), false);
    let (mut machine, mut rows) = (program.rows(), Vec::<Row>::new());
    while let Some((_, row)) = machine.next_row()? {
        if rows.last().is_some_and(|last| row.address() < last.address) {
            return Err(Damage::Other("its line table runs backwards"));
        }
        if !row.end_sequence() {
            rows.push(Row {
                address: row.address(),
                file: row.file_index() as u32,
                line: row.line().map_or(0, |line| line.get() as u32),
                column: if let ColumnType::Column(column) = row.column() { column.get() as u32 } else { 0 },
                discriminator: row.discriminator() as u32,
                is_statement: row.is_stmt(),
                ends_prologue: row.prologue_end(),
                begins_epilogue: row.epilogue_begin(),
            });
            continue;
        }
        let span = rows.first().map_or(0, |first| first.address)..row.address();
        for (part, function) in code.parts_in(&span) {
            keep(table.rows.entry(*function).or_default(), &rows, part.start..part.end.min(span.end));
        }
        let forwards = code.forwards_in(&span);
        if !forwards.is_empty() {
            (rows, changed) = (hide(&rows, forwards, code.arch.jump_bytes, span.end), true);
        }
        opcodes.sequence(&mut out, &rows, span.end);
        rows.clear();
    }
    if machine.header().file_names().len() != files {
        return Err(Damage::Other("its line table names files outside its header"));
    }
    out.set_length(0);
    if format == gimli::Format::Dwarf64 {
        let length = out.len() as u64 - 12;
        out[..12].copy_from_slice(&[&[0xff; 4][..], &length.to_le_bytes()].concat());
    }
    Ok(Table { replacement: changed.then_some(out), ..table })
}

/// Adds a sequence's rows for `span`, unless another sequence has described that code.
fn keep(kept: &mut Vec<Row>, rows: &[Row], span: Span) {
    let within = within(rows, &span);
    let before = row_at(rows, span.start).filter(|row| row.address < span.start);
    let start = before.or(within.first()).map_or(span.end, |first| first.address.max(span.start));
    let at = kept.partition_point(|row| row.address <= start && (row.address < start || row.line == 0));
    let is_free =
        kept[..at].last().is_none_or(|row| row.line == 0) && kept.get(at).is_none_or(|row| span.end <= row.address);
    if is_free && start < span.end {
        let end = Row { address: span.end, ..Row::default() };
        kept.splice(
            at..at,
            before.map(|row| row.continued_at(start)).into_iter().chain(within.iter().copied()).chain([end]),
        );
    }
}

/// The rows of a sequence that ends at `end`, without a statement in any of the forwarding jumps.
fn hide(rows: &[Row], forwards: &[(Span, Place)], jump_bytes: u64, end: u64) -> Vec<Row> {
    let (mut out, mut done) = (Vec::with_capacity(rows.len() + 4 * forwards.len()), 0);
    for (index, (forward, place)) in forwards.iter().enumerate() {
        let jump = forward.end - jump_bytes;
        out.extend(within(rows, &(done..forward.start)));
        out.extend(within(rows, &(forward.start..jump + 1)).iter().map(|row| row.continued_at(row.address)));
        if let Some(first) = row_at(rows, forward.start).filter(|_| place.is_entry && jump < end) {
            // Stepping into a function, gdb runs to the end of its prologue, which it would never
            // reach. Two rows at the entry tell it that there is none, and one at the jump that
            // it need not finish a line.
            let after = out.partition_point(|row: &Row| row.address <= forward.start);
            out.insert(after, first.continued_at(forward.start));
            out.extend(row_at(rows, jump).map(|row| row.continued_at(jump)));
        }
        let is_followed = forwards.get(index + 1).is_some_and(|next| next.0.start == forward.end);
        if let Some(row) = row_at(rows, forward.end - 1).filter(|_| forward.end < end && !place.is_last && !is_followed)
        {
            // This moves a breakpoint on the function out of the way of calls that pass through.
            out.push(Row { ends_prologue: place.is_entry, ..row.continued_at(forward.end) });
        }
        done = forward.end;
    }
    out.extend(within(rows, &(done..u64::MAX)));
    out
}
