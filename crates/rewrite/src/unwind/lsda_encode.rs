//! Writes the exception tables (LSDAs) of a function's fragments, in the form that compilers write.
//!
//! The format can name a base for landing pads, but several run times ignore or reject one. So
//! pads count from the start of their own fragment, and `lower/trampolines.rs` puts them there.

use super::Pointer;
use super::encode::{FragmentStates, pointer_encoding, signed, unsigned};
use super::lsda::{ExceptionTable, Handler};
use crate::Address;
use crate::chunk::{Area, Chunk, Fixup, Target};
use gimli::constants::{DW_EH_PE_omit, DW_EH_PE_udata4};
use rustc_hash::FxHashMap;

/// The distance to the types is a LEB128 number, padded so that its length is known beforehand.
const TYPE_OFFSET_BYTES: usize = 4;

/// One table for each fragment, then the types that they share. Returns each table's offset too.
///
/// `pad` gives, for a fragment's number and an old landing pad, the offset of the new one.
pub fn exception_tables(
    table: &ExceptionTable,
    fragments: &[FragmentStates],
    pad: impl Fn(usize, Address) -> u32,
) -> (Chunk, Vec<u32>) {
    let mut chunk = Chunk::new(Area::Exceptions, 4);
    let no_type = Pointer { address: 0, indirect: false };
    let first_type =
        table.types.iter().flatten().next().copied().or((!table.specifications.is_empty()).then_some(no_type));
    let is_absolute = table.has_absolute_types && first_type.is_some_and(|pointer| !pointer.indirect);
    let type_encoding =
        first_type.map(|pointer| if is_absolute { DW_EH_PE_udata4.0 } else { pointer_encoding(pointer) });
    let (mut starts, mut type_offsets) = (Vec::new(), Vec::new());
    for (number, fragment) in fragments.iter().enumerate() {
        starts.push(chunk.position());
        chunk.bytes.extend([DW_EH_PE_omit.0, type_encoding.unwrap_or(DW_EH_PE_omit.0)]);
        if type_encoding.is_some() {
            type_offsets.push(chunk.bytes.len());
            chunk.bytes.extend([0; TYPE_OFFSET_BYTES]);
        }
        let (sites, actions) = call_sites(table, fragment, |old| pad(number, old));
        chunk.bytes.push(table.site_encoding.0);
        unsigned(&mut chunk.bytes, sites.len() as u64);
        chunk.bytes.extend(sites.into_iter().chain(actions));
    }
    chunk.bytes.resize(chunk.bytes.len().next_multiple_of(4), 0);
    for entry in table.types.iter().rev() {
        match entry.filter(|pointer| pointer.address != 0).map(|pointer| Target::Fixed(pointer.address)) {
            Some(target) if is_absolute => chunk.field(|at| Fixup::from_anchor(at, target, 0)),
            Some(target) => chunk.field(|at| Fixup::from_field(at, target)),
            None => chunk.bytes.extend([0; 4]),
        }
    }
    for field in type_offsets {
        let distance = chunk.bytes.len() - field - TYPE_OFFSET_BYTES;
        for (n, byte) in chunk.bytes[field..field + TYPE_OFFSET_BYTES].iter_mut().enumerate() {
            *byte = (distance >> (7 * n)) as u8 & 0x7f | if n + 1 < TYPE_OFFSET_BYTES { 0x80 } else { 0 };
        }
    }
    chunk.bytes.extend(table.specifications);
    (chunk, starts)
}

/// A fragment's call sites, and the actions that they use.
fn call_sites(table: &ExceptionTable, fragment: &FragmentStates, pad: impl Fn(Address) -> u32) -> (Vec<u8>, Vec<u8>) {
    let (mut sites, mut actions) = (Vec::new(), Vec::new());
    let mut written = FxHashMap::default();
    let mut runs = fragment.states.chunk_by(|a, b| a.1.handler == b.1.handler).map(|run| run[0]).peekable();
    while let Some((start, state)) = runs.next() {
        let Some(handler) = state.handler else { continue };
        let Handler { pad: landing_pad, action } = table.handlers[handler as usize];
        let end = runs.peek().map_or(fragment.size, |next| next.0);
        for number in [start, end - start, landing_pad.map_or(0, &pad)].map(u64::from) {
            match super::frames::width(table.site_encoding) {
                Some(width) => sites.extend(&number.to_le_bytes()[..width.into()]),
                None => unsigned(&mut sites, number),
            }
        }
        let action = action.map_or(0, |action| {
            *written.entry(action).or_insert_with(|| {
                let (number, chain) = (actions.len() as u64 + 1, &table.actions[action as usize]);
                for (index, &filter) in chain.iter().enumerate() {
                    signed(&mut actions, filter);
                    actions.push(u8::from(index + 1 < chain.len()));
                }
                number
            })
        });
        unsigned(&mut sites, action);
    }
    (sites, actions)
}
