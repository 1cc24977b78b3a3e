//! The line table of a new unit: each run of new code gets the rows of the old code that it stands for.

use super::files::Files;
use crate::bytes::Put;
use crate::code::{Function, Kind, Run, Span};
use crate::lines::{Opcodes, Row, row_at, within};
use crate::plan::Plan;
use gimli::LineEncoding;
use rustc_hash::FxHashSet;

/// How many rows are searched backward for one with a line.
const LEAD_IN_ROWS: usize = 8;
/// For each standard opcode, as the header must list them.
const OPERAND_COUNTS: [u8; 12] = [0, 1, 1, 1, 1, 0, 0, 0, 1, 0, 0, 1];
const OPCODES: Opcodes = Opcodes {
    encoding: LineEncoding {
        minimum_instruction_length: 1,
        maximum_operations_per_instruction: 1,
        default_is_stmt: true,
        line_base: -5,
        line_range: 14,
    },
    first_special: OPERAND_COUNTS.len() as u8 + 1,
};

/// A function's old rows, and the unit that numbers their files.
type OldRows<'r> = (&'r [Row], usize);

struct Sequence<'s, 'a> {
    files: &'s mut Files<'a>,
    rows: Vec<Row>,
    /// The old address for which the last row holds as it did in the old table.
    reached: Option<u64>,
}

impl Sequence<'_, '_> {
    fn push(&mut self, row: Row, unit: usize) {
        let place = self.files.number(unit, row.file.into());
        let row = match place {
            Some(file) => Row { file, ..row },
            None => Row { address: row.address, file: self.rows.last().map_or(1, |last| last.file), ..Row::default() },
        };
        self.rows.push(row);
        self.keep_statement();
    }

    /// gdb drops a row that repeats the line before it if that line has a discriminator. In the new
    /// order, it may be the line's only statement.
    fn keep_statement(&mut self) {
        let Some((last, earlier)) = self.rows.split_last_mut().filter(|(last, _)| last.is_statement && last.line != 0)
        else {
            return;
        };
        let place = (last.file, last.line);
        let is_same = |row: &Row| row.line == 0 || (row.file, row.line) == place;
        let start = earlier.iter().rposition(|row| !is_same(row) || row.is_statement && row.line != 0);
        if start.is_none_or(|start| !is_same(&earlier[start])) {
            let repeated = &mut earlier[start.map_or(0, |start| start + 1)..];
            if repeated.iter().any(|row| row.line != 0) {
                repeated.iter_mut().chain([last]).for_each(|row| row.discriminator = 0);
            }
        }
    }

    /// Puts the rows of the old code at `new`.
    fn copy(&mut self, (rows, unit): OldRows, old: Span, new: u64) {
        let own = within(rows, &old);
        match own.first().filter(|first| first.address == old.start) {
            _ if self.reached == Some(old.start) => {}
            Some(first) if first.line == 0 => self.lead_in((rows, unit), old.start, new),
            Some(_) => {}
            None => self.go_on((rows, unit), old.start, new),
        }
        self.reached = Some(old.end);
        own.iter().for_each(|row| self.push(Row { address: new + (row.address - old.start), ..*row }, unit));
    }

    /// Gives `new` the line that holds at `old`, without making it a place to stop.
    fn go_on(&mut self, (rows, unit): OldRows, old: u64, new: u64) {
        self.reached = None;
        let row = row_at(rows, old).copied().unwrap_or_default();
        if row.line == 0 {
            self.lead_in((rows, unit), old, new);
        }
        self.push(row.continued_at(new), unit);
    }

    /// gdb takes code of no line for part of the line before it, so it must follow the same one as before.
    fn lead_in(&mut self, (rows, unit): OldRows, old: u64, new: u64) {
        let before = &rows[..rows.partition_point(|row| row.address < old)];
        if let Some(row) = before.iter().rev().take(LEAD_IN_ROWS).find(|row| row.line != 0) {
            self.push(Row { discriminator: 0, ..row.continued_at(new) }, unit);
        }
    }
}

/// Adds a sequence for each fragment of a function, as the unit `home` describes it.
pub fn sequences<'a>(out: &mut Vec<u8>, plan: &Plan<'a>, files: &mut Files<'a>, home: usize, index: usize) {
    let function: &Function = &plan.code.functions[index];
    let own = (plan.rows(home, index), home);
    // An instruction may become several runs, of which only the first is a place to stop.
    let mut begun = FxHashSet::default();
    for fragment in &function.fragments {
        let mut sequence = Sequence { files, rows: Vec::new(), reached: None };
        let runs = &function.runs[function.runs.partition_point(|run| run.new.start < fragment.start)..];
        let mut previous: Option<&Run> = None;
        for run in runs.iter().take_while(|run| run.new.start < fragment.end) {
            let mut begins = |old: u64, call: Option<u64>| {
                let follows = previous.is_some_and(|previous| previous.kind == Kind::Copied && previous.old.end == old);
                begun.insert((old, call)) || follows
            };
            let mut rows = own;
            if let Some((call, callee)) = plan.code.inlining(run) {
                if run.old.start == plan.code.functions[callee].entry()
                    && run.kind != Kind::Added
                    && begins(call.start, None)
                {
                    sequence.copy(own, call.start..call.start + 1, run.new.start);
                    sequence.reached = None;
                }
                rows = plan.home_of(callee).map_or((&[], home), |unit| (plan.rows(unit, callee), unit));
            }
            let own_rows = sequence.rows.len();
            match run.kind {
                Kind::Copied => sequence.copy(rows, run.old.clone(), run.new.start),
                Kind::Replaced if begins(run.old.start, run.inlined_at.as_ref().map(|call| call.start)) => {
                    sequence.copy(rows, run.old.start..run.old.start + 1, run.new.start);
                    sequence.reached = Some(run.old.end);
                }
                _ => sequence.go_on(rows, run.old.start, run.new.start),
            }
            if run.inlined_at.is_some() {
                // The caller's prologue and epilogue are the only ones.
                sequence.rows[own_rows..]
                    .iter_mut()
                    .for_each(|row| (row.ends_prologue, row.begins_epilogue) = (false, false));
            }
            previous = Some(run);
        }
        if !own.0.is_empty() || sequence.rows.iter().any(|row| row.line != 0) {
            OPCODES.sequence(out, &sequence.rows, fragment.end);
        }
    }
}

/// A unit's line table.
pub struct Table {
    pub bytes: Vec<u8>,
    /// Its share of `.debug_line_str`, and the fields that hold offsets in that.
    pub paths: Vec<u8>,
    pub path_fields: Vec<usize>,
}

pub fn table(version: u16, files: &Files, sequences: &[u8]) -> Table {
    let mut out = vec![0; 4];
    out.fixed(version.into(), 2);
    if version >= 5 {
        out.extend([8, 0]);
    }
    let header = out.len();
    let LineEncoding { line_base, line_range, .. } = OPCODES.encoding;
    out.extend([0, 0, 0, 0, 1, 1, 1, line_base as u8, line_range, OPCODES.first_special]);
    out.extend(OPERAND_COUNTS);
    // Version 5 allows paths in the table too, but compilers put none there, and `debugedit` reads none.
    let (mut paths, mut path_fields) = (Vec::new(), Vec::new());
    files.write(&mut out, version, |out, path| {
        if version < 5 {
            return out.string(path);
        }
        path_fields.push(out.len());
        out.fixed(paths.len() as u64, 4);
        paths.string(path);
    });
    out.set_length(header);
    out.extend(sequences);
    out.set_length(0);
    Table { bytes: out, paths, path_fields }
}
