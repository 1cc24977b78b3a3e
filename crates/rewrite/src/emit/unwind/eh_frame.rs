//! Writes the `.eh_frame` entries of new fragments, and the index in `.eh_frame_hdr`.
//!
//! Call frame information (CFI) is a table with a row for each address, which says how to find the caller's frame and
//! registers. It is stored as a program that changes one row into the next. A frame description entry (FDE) holds the
//! program for one range of code, and points back at a common information entry (CIE) with what many FDEs share:
//!
//! ```text
//! CIE: length | 0 | version | letters | code and data alignment | return column | data of the letters | first row
//! FDE: length | distance to the CIE | start of the code | its size | data of the letters | program
//! ```
//!
//! The letter `z` says that the data begins with its length. `P` adds a personality routine, `L` gives each FDE a
//! pointer to its LSDA, and `R` tells how FDEs encode addresses.

use crate::emit::chunk::{Area, Chunk, ChunkId, Symbol};
use crate::emit::fields::{distance_from, patch};
use gimli::constants::*;
use gimli::leb128::write as leb128;
use hotcold_binary::Result;
use hotcold_binary::unwind::{Cfa, FrameState, Pointer, Row, Rule, Unwind};
use hotcold_ids::OutputAddr;
use hotcold_isa::{Code, FixupKind, Unwinding};

const RELATIVE: u8 = DW_EH_PE_pcrel.0 | DW_EH_PE_sdata4.0;
/// Where an FDE holds its distance back to its CIE.
pub const CIE_POINTER_OFFSET: u32 = 4;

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

/// Writes a CIE or an FDE, after its length and a word of zero.
fn entry(out: &mut Code<Symbol>, contents: impl FnOnce(&mut Code<Symbol>)) {
    let start = out.bytes.len();
    out.bytes.extend([0; 8]);
    contents(out);
    out.bytes.resize(out.bytes.len().next_multiple_of(4), DW_CFA_nop.0);
    let length = (out.bytes.len() - start - 4) as u32;
    out.bytes[start..start + 4].copy_from_slice(&length.to_le_bytes());
}

/// The CIE that all new FDEs with one personality routine share. Its row is [`Row::at_entry`].
pub fn encode_cie(abi: &Unwinding, personality: Option<Pointer>) -> Chunk {
    let mut chunk = Chunk::new(Area::Fdes, 1);
    entry(&mut chunk.contents, |out| {
        out.bytes.extend(if personality.is_some() { &b"\x01zPLR\0"[..] } else { b"\x01zR\0" });
        unsigned(&mut out.bytes, abi.code_alignment);
        signed(&mut out.bytes, abi.data_alignment);
        out.bytes.extend([abi.return_address, if personality.is_some() { 7 } else { 1 }]);
        if let Some(personality) = personality {
            out.bytes.push(pointer_encoding(personality));
            out.field(FixupKind::Relative32, Symbol::Fixed(personality.address), 0);
            out.bytes.push(RELATIVE);
        }
        out.bytes.extend([RELATIVE, DW_CFA_def_cfa.0, abi.stack_pointer]);
        unsigned(&mut out.bytes, abi.cfa_at_entry as u64);
        return_address_at_entry(&mut out.bytes, abi);
    });
    chunk
}

fn return_address_at_entry(out: &mut Vec<u8>, abi: &Unwinding) {
    out.push(DW_CFA_offset.0 | abi.return_address);
    unsigned(out, abi.return_address_slot as u64);
}

/// The linker fills in the distance to the CIE.
fn fde(out: &mut Code<Symbol>, fragment: ChunkId, size: u32, rest: impl FnOnce(&mut Code<Symbol>)) {
    entry(out, |out| {
        out.field(FixupKind::Relative32, Symbol::Chunk(fragment), 0);
        out.bytes.extend(size.to_le_bytes());
        rest(out);
    });
}

/// The FDE for the first `size` bytes of a fragment that leaves the stack pointer alone.
pub fn encode_leaf_fde(fragment: ChunkId, size: u32) -> Chunk {
    let mut chunk = Chunk::new(Area::Fdes, 1);
    fde(&mut chunk.contents, fragment, size, |out| out.bytes.push(0));
    chunk
}

/// Returns an FDE for each fragment, and their offsets. `lsdas` gives the chunk of the LSDAs and their offsets.
pub fn encode_fdes(
    unwind: &Unwind,
    fragments: &[FragmentStates],
    lsdas: Option<(ChunkId, &[u32])>,
) -> (Chunk, Vec<u32>) {
    let mut chunk = Chunk::new(Area::Fdes, 1);
    let mut offsets = Vec::with_capacity(fragments.len());
    for (number, fragment) in fragments.iter().enumerate() {
        offsets.push(chunk.contents.position());
        fde(&mut chunk.contents, number.into(), fragment.size, |out| {
            out.bytes.push(if unwind.personality.is_some() { 4 } else { 0 });
            match lsdas {
                Some((lsdas, starts)) => out.field(FixupKind::Relative32, Symbol::Chunk(lsdas), starts[number] as i32),
                None => out.bytes.extend(unwind.personality.iter().flat_map(|_| [0; 4])),
            }
            let (mut position, mut row) = (0, unwind.at_entry());
            for &(at, state) in &fragment.states {
                if state.row != row {
                    advance(&mut out.bytes, (at - position) / unwind.abi.code_alignment as u32);
                    change_row(&mut out.bytes, unwind, row, state.row);
                    (position, row) = (at, state.row);
                }
            }
        });
    }
    (chunk, offsets)
}

/// `distance` is in units of the code alignment.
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

fn change_row(out: &mut Vec<u8>, unwind: &Unwind, old: Row, new: Row) {
    let (abi, rows) = (unwind.abi, &unwind.rows);
    let expression = |out: &mut Vec<u8>, index: u16| {
        let bytes = rows.expressions[usize::from(index)];
        unsigned(out, bytes.len() as u64);
        out.extend(bytes);
    };
    match new.cfa {
        _ if new.cfa == old.cfa => {}
        Cfa::Offset { register, offset: offset @ ..0 } => {
            out.extend([DW_CFA_def_cfa_sf.0, register]);
            signed(out, i64::from(offset) / abi.data_alignment);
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
            // GCC's unwinder takes a restored register for unsaved, whatever the CIE says.
            Rule::Initial if column == abi.return_address => return_address_at_entry(out, abi),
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

pub fn eh_frame_hdr_bytes(fdes: usize) -> usize {
    12 + 8 * fdes
}

/// Writes `.eh_frame_hdr` for `address`, from sorted pairs of code and its FDE. Unwinders search it by halves.
///
/// ```text
/// version | three encodings | distance to .eh_frame | number of pairs | pairs, counted from the section's start
/// ```
pub fn write_eh_frame_hdr(
    out: &mut [u8],
    address: OutputAddr,
    eh_frame: OutputAddr,
    pairs: &[(OutputAddr, OutputAddr)],
) -> Result<()> {
    out[..4].copy_from_slice(&[1, RELATIVE, DW_EH_PE_udata4.0, DW_EH_PE_datarel.0 | DW_EH_PE_sdata4.0]);
    patch(distance_from(address + 4, 4), out, address, eh_frame.get())?;
    out[8..12].copy_from_slice(&(pairs.len() as u32).to_le_bytes());
    for (offset, (code, fde)) in (12..).step_by(8).zip(pairs) {
        patch(distance_from(address, offset), out, address, code.get())?;
        patch(distance_from(address, offset + 4), out, address, fde.get())?;
    }
    Ok(())
}
