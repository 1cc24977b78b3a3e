//! Encodes rows as a line program.
//!
//! A special opcode is one byte that advances both the address and the line, and adds a row.

use super::row::Row;
use crate::bytes::Put;
use gimli::{LineEncoding, constants as dw};

/// What a table's header says of its opcodes.
#[derive(Clone, Copy)]
pub struct Opcodes {
    pub encoding: LineEncoding,
    pub first_special: u8,
}

impl Opcodes {
    fn special(self, lines: i64, bytes: u64) -> Option<u8> {
        let (base, range) = (i64::from(self.encoding.line_base), u64::from(self.encoding.line_range));
        let lines = u64::try_from(lines - base).ok().filter(|&lines| lines < range)?;
        u8::try_from(bytes.saturating_mul(range).saturating_add(lines + u64::from(self.first_special))).ok()
    }

    /// Writes rows that are in the order of their addresses, up to `end`.
    pub fn sequence(self, out: &mut Vec<u8>, rows: &[Row], end: u64) {
        let Some(address) = rows.first().map(|row| row.address) else { return };
        out.extend([0, 9, dw::DW_LNE_set_address.0]);
        out.fixed(address, 8);
        let mut last = Row { address, file: 1, line: 1, is_statement: self.encoding.default_is_stmt, ..Row::default() };
        let constant = u64::from((255 - self.first_special) / self.encoding.line_range);
        let with = |out: &mut Vec<u8>, opcode: gimli::DwLns, operand: u64| {
            out.push(opcode.0);
            out.unsigned(operand);
        };
        for row in rows {
            if row.file != last.file {
                with(out, dw::DW_LNS_set_file, row.file.into());
            }
            if row.column != last.column {
                with(out, dw::DW_LNS_set_column, row.column.into());
            }
            if row.discriminator != 0 {
                let length = gimli::leb128::write::uleb128_size(row.discriminator.into()) as u8;
                out.extend([0, 1 + length, dw::DW_LNE_set_discriminator.0]);
                out.unsigned(row.discriminator.into());
            }
            let flags = [
                (row.is_statement != last.is_statement, dw::DW_LNS_negate_stmt.0),
                (row.ends_prologue, dw::DW_LNS_set_prologue_end.0),
                (row.begins_epilogue, dw::DW_LNS_set_epilogue_begin.0),
            ];
            out.extend(flags.iter().filter(|flag| flag.0 && flag.1 < self.first_special).map(|flag| flag.1));
            let (mut lines, bytes) = (i64::from(row.line) - i64::from(last.line), row.address - last.address);
            if lines != 0 && self.special(lines, 0).is_none() {
                out.push(dw::DW_LNS_advance_line.0);
                out.signed(std::mem::take(&mut lines));
            }
            if let Some(opcode) = self.special(lines, bytes) {
                out.push(opcode);
            } else if let Some(opcode) = bytes.checked_sub(constant).and_then(|rest| self.special(lines, rest)) {
                out.extend([dw::DW_LNS_const_add_pc.0, opcode]);
            } else {
                with(out, dw::DW_LNS_advance_pc, bytes);
                out.push(self.special(lines, 0).unwrap_or(dw::DW_LNS_copy.0));
            }
            last = *row;
        }
        with(out, dw::DW_LNS_advance_pc, end - last.address);
        out.extend([0, 1, dw::DW_LNE_end_sequence.0]);
    }
}
