//! The rows of a line table, and searches among those that are sorted by address.

use crate::code::Span;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Row {
    pub address: u64,
    pub file: u32,
    /// Zero for code of no line.
    pub line: u32,
    pub column: u32,
    pub discriminator: u32,
    /// A breakpoint on the line belongs here.
    pub is_statement: bool,
    pub ends_prologue: bool,
    pub begins_epilogue: bool,
}

impl Row {
    /// Says that other code belongs to the same line, but is no place to stop.
    pub fn continued_at(self, address: u64) -> Self {
        Self { address, is_statement: false, ends_prologue: false, begins_epilogue: false, ..self }
    }
}

pub fn within<'r>(rows: &'r [Row], span: &Span) -> &'r [Row] {
    let rest = &rows[rows.partition_point(|row| row.address < span.start)..];
    &rest[..rest.partition_point(|row| row.address < span.end)]
}

/// The row that holds at an address.
pub fn row_at(rows: &[Row], address: u64) -> Option<&Row> {
    rows[..rows.partition_point(|row| row.address <= address)].last()
}
