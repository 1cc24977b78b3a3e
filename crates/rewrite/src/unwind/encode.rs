//! Writes the CIEs and FDEs of new fragments, and their index.

use super::rows::{Cfa, RETURN_ADDRESS, Row, Rows, Rule, SLOT_BYTES, STACK_POINTER};
use super::{FrameState, Pointer, Unwind};
use crate::Address;
use crate::chunk::{Area, Chunk, Fixup, Target};
use gimli::constants::*;
use gimli::leb128::write as leb128;

const RELATIVE: u8 = DW_EH_PE_pcrel.0 | DW_EH_PE_sdata4.0;
/// Where a description holds its distance back to its common entry.
pub const COMMON_POINTER_OFFSET: u32 = 4;

/// A fragment's size, and its state from each offset on.
pub struct FragmentStates {
    pub size: u32,
    pub states: Vec<(u32, FrameState)>,
}

pub fn unsigned(out: &mut Vec<u8>, value: u64) {
    out.extend(leb128::Leb128::unsigned(value).bytes());
}

pub fn signed(out: &mut Vec<u8>, value: i64) {
    out.extend(leb128::Leb128::signed(value).bytes());
}

pub fn pointer_encoding(pointer: Pointer) -> u8 {
    RELATIVE | if pointer.indirect { DW_EH_PE_indirect.0 } else { 0 }
}

/// Writes an entry of `.eh_frame` with its length before it.
fn entry(chunk: &mut Chunk, contents: impl FnOnce(&mut Chunk)) {
    let start = chunk.bytes.len();
    chunk.bytes.extend([0; 8]);
    contents(chunk);
    chunk.bytes.resize(chunk.bytes.len().next_multiple_of(4), DW_CFA_nop.0);
    let length = (chunk.bytes.len() - start - 4) as u32;
    chunk.bytes[start..start + 4].copy_from_slice(&length.to_le_bytes());
}

/// The entry that all new descriptions with one personality share. Its row is [`Row::AT_CALL`].
pub fn common_entry(personality: Option<Pointer>) -> Chunk {
    let mut chunk = Chunk::new(Area::Frames, 1);
    entry(&mut chunk, |chunk| {
        chunk.bytes.extend(if personality.is_some() { &b"\x01zPLR\0\x01"[..] } else { b"\x01zR\0\x01" });
        signed(&mut chunk.bytes, SLOT_BYTES);
        chunk.bytes.extend([RETURN_ADDRESS, if personality.is_some() { 7 } else { 1 }]);
        if let Some(personality) = personality {
            chunk.bytes.push(pointer_encoding(personality));
            chunk.field(|at| Fixup::from_field(at, Target::Fixed(personality.address)));
            chunk.bytes.push(RELATIVE);
        }
        chunk.bytes.extend([RELATIVE, DW_CFA_def_cfa.0, STACK_POINTER, 8, DW_CFA_offset.0 | RETURN_ADDRESS, 1]);
    });
    chunk
}

fn describe(chunk: &mut Chunk, fragment: u32, size: u32, rest: impl FnOnce(&mut Chunk)) {
    entry(chunk, |chunk| {
        chunk.field(|at| Fixup::from_field(at, Target::Chunk(fragment)));
        chunk.bytes.extend(size.to_le_bytes());
        rest(chunk);
    });
}

/// Describes a function's first chunk as code that leaves the stack pointer alone.
pub fn describe_leaf(size: u32) -> Chunk {
    let mut chunk = Chunk::new(Area::Frames, 1);
    describe(&mut chunk, 0, size, |chunk| chunk.bytes.push(0));
    chunk
}

/// Returns the descriptions and their offsets. `tables` gives the exception tables' chunk and offsets.
pub fn descriptions(unwind: &Unwind, fragments: &[FragmentStates], tables: Option<(u32, &[u32])>) -> (Chunk, Vec<u32>) {
    let mut chunk = Chunk::new(Area::Frames, 1);
    let mut offsets = Vec::with_capacity(fragments.len());
    for (number, fragment) in fragments.iter().enumerate() {
        offsets.push(chunk.position());
        describe(&mut chunk, number as u32, fragment.size, |chunk| {
            chunk.bytes.push(if unwind.personality.is_some() { 4 } else { 0 });
            match tables {
                Some((tables, starts)) => chunk.field(|at| Fixup {
                    addend: starts[number] as i32,
                    ..Fixup::from_field(at, Target::Chunk(tables))
                }),
                None => chunk.bytes.extend(unwind.personality.iter().flat_map(|_| [0; 4])),
            }
            let (mut position, mut row) = (0, Row::AT_CALL);
            for &(at, state) in &fragment.states {
                if state.row != row {
                    advance(&mut chunk.bytes, at - position);
                    change_row(&mut chunk.bytes, &unwind.rows, row, state.row);
                    (position, row) = (at, state.row);
                }
            }
        });
    }
    (chunk, offsets)
}

fn advance(out: &mut Vec<u8>, distance: u32) {
    let (opcode, bytes) = match distance {
        0 => return,
        1..0x40 => (DW_CFA_advance_loc.0 | distance as u8, 0),
        0x40..0x100 => (DW_CFA_advance_loc1.0, 1),
        0x100..0x1_0000 => (DW_CFA_advance_loc2.0, 2),
        _ => (DW_CFA_advance_loc4.0, 4),
    };
    out.push(opcode);
    out.extend(&distance.to_le_bytes()[..bytes]);
}

fn change_row(out: &mut Vec<u8>, rows: &Rows, old: Row, new: Row) {
    let expression = |out: &mut Vec<u8>, index: u16| {
        let bytes = rows.expressions[usize::from(index)];
        unsigned(out, bytes.len() as u64);
        out.extend(bytes);
    };
    match new.cfa {
        _ if new.cfa == old.cfa => {}
        Cfa::Offset { register, offset: offset @ ..0 } => {
            out.extend([DW_CFA_def_cfa_sf.0, register]);
            signed(out, i64::from(offset) / SLOT_BYTES);
        }
        Cfa::Offset { register, offset } => {
            match old.cfa {
                Cfa::Offset { register: before, .. } if before == register => out.push(DW_CFA_def_cfa_offset.0),
                _ => out.extend([DW_CFA_def_cfa.0, register]),
            }
            unsigned(out, offset as u64);
        }
        Cfa::Expression(index) => {
            out.push(DW_CFA_def_cfa_expression.0);
            expression(out, index);
        }
    }
    if new.args_size != old.args_size {
        out.push(DW_CFA_GNU_args_size.0);
        unsigned(out, new.args_size.into());
    }
    if new.rules == old.rules {
        return;
    }
    let pairs = rows.rules[old.rules as usize].iter().zip(&rows.rules[new.rules as usize]);
    for (column, (_, &rule)) in (0u8..).zip(pairs).filter(|(_, (before, after))| before != after) {
        match rule {
            // GCC's unwinder takes a restored register for unsaved, whatever the common entry says.
            Rule::Initial if column == RETURN_ADDRESS => out.extend([DW_CFA_offset.0 | column, 1]),
            Rule::Initial => out.push(DW_CFA_restore.0 | column),
            Rule::Undefined => out.extend([DW_CFA_undefined.0, column]),
            Rule::Same => out.extend([DW_CFA_same_value.0, column]),
            Rule::Register(other) => out.extend([DW_CFA_register.0, column, other]),
            Rule::Slot(slot @ 0..) => {
                out.push(DW_CFA_offset.0 | column);
                unsigned(out, slot as u64);
            }
            Rule::Slot(slot) | Rule::SlotAddress(slot) => {
                out.extend([
                    if rule == Rule::Slot(slot) { DW_CFA_offset_extended_sf.0 } else { DW_CFA_val_offset_sf.0 },
                    column,
                ]);
                signed(out, slot.into());
            }
            Rule::Expression(index) | Rule::ValueExpression(index) => {
                out.extend([
                    if rule == Rule::Expression(index) { DW_CFA_expression.0 } else { DW_CFA_val_expression.0 },
                    column,
                ]);
                expression(out, index);
            }
        }
    }
}

pub fn index_bytes(entries: usize) -> usize {
    12 + 8 * entries
}

/// Writes `.eh_frame_hdr`, loaded at `address`, from sorted pairs of code and its description.
pub fn write_index(out: &mut [u8], address: Address, frames: Address, entries: &[(Address, Address)]) {
    let format = u32::from_le_bytes([1, RELATIVE, DW_EH_PE_udata4.0, DW_EH_PE_datarel.0 | DW_EH_PE_sdata4.0]);
    let header = [format, frames.wrapping_sub(address + 4), entries.len() as u32];
    let table =
        entries.iter().flat_map(|&(code, description)| [code.wrapping_sub(address), description.wrapping_sub(address)]);
    for (field, value) in out.as_chunks_mut().0.iter_mut().zip(header.into_iter().chain(table)) {
        *field = value.to_le_bytes();
    }
}
