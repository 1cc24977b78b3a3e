//! Extends `.debug_frame`, where a program that has no unwind tables keeps its CFI for debuggers.
//!
//! A copy's stack is its original's, so each run of new code gets the rows of the old code that it
//! stands for. An inlined callee uses no stack, and gets the row of its call.

use crate::bytes::Put;
use crate::code::{Function, Kind, Span};
use crate::error::{Damage, Result};
use crate::file::{self, File, Reader};
use crate::new_section::NewSection;
use gimli::{BaseAddresses, CfaRule, CieOrFde, DebugFrame, Register, RegisterRule, UnwindSection, constants as dw};
use rayon::prelude::*;

pub const SECTION: &str = ".debug_frame";
type Fde<'a> = gimli::FrameDescriptionEntry<Reader<'a>>;

/// An unwind row, as the CFI instructions that set the CFA, and those that set each saved register.
#[derive(Clone, Default, PartialEq)]
struct Row {
    cfa: Vec<u8>,
    registers: Vec<(Register, Vec<u8>)>,
}

struct Frames<'a> {
    section: DebugFrame<Reader<'a>>,
    /// By address.
    fdes: Vec<Fde<'a>>,
}

pub fn extend<'a>(file: &File<'a>, functions: &[Function]) -> Result<Option<NewSection<'a>>> {
    let Some(stored) = file.section(SECTION).filter(|section| !section.is_loaded()) else { return Ok(None) };
    let old = stored.contents()?;
    let frames = Frames::read(&old)?;
    let cie = u32::try_from(old.len()).or(Err(Damage::TooLarge))?;
    let wanting = functions.par_iter().filter(|function| !function.has_unwind_table);
    let fdes: Vec<Vec<u8>> = wanting.map(|function| frames.describe(function, cie)).collect::<Result<_>>()?;
    let Some(first) = frames.fdes.first().filter(|_| fdes.iter().any(|fdes| !fdes.is_empty())) else { return Ok(None) };

    // The new FDEs share one CIE: version 1, no augmentation, and alignment factors of one,
    // so that every offset can be expressed.
    let mut new = Vec::new();
    entry(&mut new, u32::MAX, |out| out.extend([1, 0, 1, 1, first.cie().return_address_register().0 as u8]));
    new.extend(fdes.concat());
    let is_compressed = stored.is_compressed();
    let parts = if is_compressed { file::compress(&[&old[..], &new].concat())? } else { vec![old.clone(), new.into()] };
    Ok(Some(NewSection { name: SECTION, parts, is_compressed }))
}

/// Writes an FDE, or a CIE if `cie` is all ones.
fn entry(out: &mut Vec<u8>, cie: u32, contents: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.fixed(u64::from(cie) << 32, 8);
    contents(out);
    out.resize(start + (out.len() - start).next_multiple_of(8), dw::DW_CFA_nop.0);
    out.set_length(start);
}

impl<'a> Frames<'a> {
    fn read(bytes: &'a [u8]) -> Result<Self> {
        let (mut section, bases) = (DebugFrame::from(file::reader(bytes)), BaseAddresses::default());
        section.set_address_size(8);
        let (mut entries, mut fdes) = (section.entries(&bases), Vec::new());
        while let Some(entry) = entries.next()? {
            if let CieOrFde::Fde(partial) = entry {
                // Linkers put the entries of discarded code at zero.
                fdes.extend(Some(partial.parse(DebugFrame::cie_from_offset)?).filter(|fde| fde.initial_address() != 0));
            }
        }
        fdes.sort_by_key(Fde::initial_address);
        Ok(Self { section, fdes })
    }

    /// The rows of some old code, by address.
    fn rows(&self, parts: &[Span]) -> Result<Vec<(Span, Row)>> {
        let (mut found, mut context, bases) = (Vec::new(), gimli::UnwindContext::new(), BaseAddresses::default());
        for part in parts {
            let before = &self.fdes[..self.fdes.partition_point(|fde| fde.initial_address() < part.end)];
            for fde in before.iter().rev().take_while(|fde| fde.end_address() > part.start) {
                let mut rows = fde.rows(&self.section, &bases, &mut context)?;
                while let Some(row) = rows.next_row()? {
                    found.push((row.start_address()..row.end_address(), self.encode(row)?));
                }
            }
        }
        found.retain(|row| !row.0.is_empty());
        found.sort_by_key(|row| row.0.start);
        Ok(found)
    }

    fn encode(&self, row: &gimli::UnwindTableRow<usize>) -> Result<Row> {
        let expression = |out: &mut Vec<u8>, expression: &gimli::UnwindExpression<usize>| -> Result<()> {
            let bytes = expression.get(&self.section)?.0;
            out.unsigned(bytes.len() as u64);
            out.extend_from_slice(&bytes);
            Ok(())
        };
        let about = |opcode: gimli::DwCfa, register: Register| {
            let mut out = vec![opcode.0];
            out.unsigned(register.0.into());
            out
        };
        let mut new = Row::default();
        match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                new.cfa = about(dw::DW_CFA_def_cfa_sf, *register);
                new.cfa.signed(*offset);
            }
            CfaRule::Expression(rule) => {
                new.cfa.push(dw::DW_CFA_def_cfa_expression.0);
                expression(&mut new.cfa, rule)?;
            }
        }
        for (register, rule) in row.registers() {
            let opcode = match rule {
                RegisterRule::SameValue => dw::DW_CFA_same_value,
                RegisterRule::Offset(_) => dw::DW_CFA_offset_extended_sf,
                RegisterRule::ValOffset(_) => dw::DW_CFA_val_offset_sf,
                RegisterRule::Register(_) => dw::DW_CFA_register,
                RegisterRule::Expression(_) => dw::DW_CFA_expression,
                RegisterRule::ValExpression(_) => dw::DW_CFA_val_expression,
                _ => dw::DW_CFA_undefined,
            };
            let mut out = about(opcode, *register);
            match rule {
                RegisterRule::Offset(offset) | RegisterRule::ValOffset(offset) => out.signed(*offset),
                RegisterRule::Register(other) => out.unsigned(other.0.into()),
                RegisterRule::Expression(rule) | RegisterRule::ValExpression(rule) => expression(&mut out, rule)?,
                _ => {}
            }
            new.registers.push((*register, out));
        }
        Ok(new)
    }

    /// An FDE for each fragment.
    fn describe(&self, function: &Function, cie: u32) -> Result<Vec<u8>> {
        let (rows, mut out) = (self.rows(&function.old)?, Vec::new());
        for fragment in function.fragments.iter().filter(|_| !rows.is_empty()) {
            entry(&mut out, cie, |out| {
                out.fixed(fragment.start, 8);
                out.fixed(fragment.end - fragment.start, 8);
                let (mut position, mut current) = (fragment.start, &Row::default());
                for run in function.runs.iter().filter(|run| fragment.contains(&run.new.start)) {
                    let start = run.inlined_at.as_ref().unwrap_or(&run.old).start;
                    let is_copied = run.kind == Kind::Copied && run.inlined_at.is_none();
                    let end = if is_copied { run.old.end } else { start + 1 };
                    let rows = &rows[rows.partition_point(|row| row.0.end <= start)..];
                    for (old, row) in rows.iter().take_while(|row| row.0.start < end) {
                        let at = run.new.start + old.start.saturating_sub(start);
                        if row != current && at >= position {
                            change(out, at - position, current, row);
                            (position, current) = (at, row);
                        }
                    }
                }
            });
        }
        Ok(out)
    }
}

/// Writes the CFI that advances by `distance` and turns one row into the other.
fn change(out: &mut Vec<u8>, distance: u64, old: &Row, new: &Row) {
    match distance {
        0 => {}
        1..0x40 => out.push(dw::DW_CFA_advance_loc.0 | distance as u8),
        _ => {
            out.push(dw::DW_CFA_advance_loc4.0);
            out.fixed(distance, 4);
        }
    }
    if old.cfa != new.cfa {
        out.extend(&new.cfa);
    }
    for (register, _) in old.registers.iter().filter(|old| new.registers.iter().all(|new| new.0 != old.0)) {
        out.push(dw::DW_CFA_same_value.0);
        out.unsigned(register.0.into());
    }
    new.registers.iter().filter(|rule| !old.registers.contains(rule)).for_each(|rule| out.extend(&rule.1));
}
