//! Writes the exception tables (LSDAs) of a function's fragments, in the form that compilers write.
//!
//! A personality routine reads a language-specific data area (LSDA) to learn where an exception lands. A call site
//! gives a range of code, its landing pad, and a chain of actions, which name the types that are caught:
//!
//! ```text
//! for each fragment: header | call sites | actions      for all: ... type 2, type 1 | exception specifications
//! ```
//!
//! The format can name a base for landing pads, but several run times ignore or reject one. So
//! pads count from the start of their own fragment, and `lower/trampolines.rs` puts them there.

use super::eh_frame::{FragmentStates, pointer_encoding, signed, unsigned};
use crate::emit::chunk::{Area, Chunk, Symbol};
use gimli::constants::{DW_EH_PE_omit, DW_EH_PE_udata4};
use hotcold_binary::unwind::{Handler, Lsda, Pointer, width};
use hotcold_ids::InputAddr;
use hotcold_isa::FixupKind;
use rustc_hash::FxHashMap;

/// The distance to the types is a LEB128 number, padded so that its length is known beforehand.
const TYPE_OFFSET_BYTES: usize = 4;

/// One table for each fragment, then the types that they share. Returns each table's offset too.
///
/// `pad` gives, for a fragment's number and an old landing pad, the offset of the new one.
pub fn encode_lsdas(
    table: &Lsda,
    fragments: &[FragmentStates],
    pad: impl Fn(usize, InputAddr) -> u32,
) -> (Chunk, Vec<u32>) {
    let mut chunk = Chunk::new(Area::Lsdas, 4);
    let out = &mut chunk.contents;
    let no_type = Pointer { address: InputAddr::ZERO, indirect: false };
    let first_type =
        table.types.iter().flatten().next().copied().or((!table.specifications.is_empty()).then_some(no_type));
    let is_absolute = table.has_absolute_types && first_type.is_some_and(|pointer| !pointer.indirect);
    let type_encoding =
        first_type.map(|pointer| if is_absolute { DW_EH_PE_udata4.0 } else { pointer_encoding(pointer) });
    let (mut starts, mut type_offsets) = (Vec::new(), Vec::new());
    for (number, fragment) in fragments.iter().enumerate() {
        starts.push(out.position());
        out.bytes.extend([DW_EH_PE_omit.0, type_encoding.unwrap_or(DW_EH_PE_omit.0)]);
        if type_encoding.is_some() {
            type_offsets.push(out.bytes.len());
            out.bytes.extend([0; TYPE_OFFSET_BYTES]);
        }
        let (sites, actions) = call_sites(table, fragment, |old| pad(number, old));
        out.bytes.push(table.site_encoding.0);
        unsigned(&mut out.bytes, sites.len() as u64);
        out.bytes.extend(sites.into_iter().chain(actions));
    }
    out.bytes.resize(out.bytes.len().next_multiple_of(4), 0);
    for entry in table.types.iter().rev() {
        match entry.filter(|pointer| pointer.address != InputAddr::ZERO).map(|pointer| Symbol::Fixed(pointer.address)) {
            Some(target) if is_absolute => out.field(FixupKind::Absolute32, target, 0),
            Some(target) => out.field(FixupKind::Relative32, target, 0),
            None => out.bytes.extend([0; 4]),
        }
    }
    for field in type_offsets {
        let distance = out.bytes.len() - field - TYPE_OFFSET_BYTES;
        for (n, byte) in out.bytes[field..field + TYPE_OFFSET_BYTES].iter_mut().enumerate() {
            *byte = (distance >> (7 * n)) as u8 & 0x7f | if n + 1 < TYPE_OFFSET_BYTES { 0x80 } else { 0 };
        }
    }
    out.bytes.extend(table.specifications);
    (chunk, starts)
}

/// A fragment's call sites, and the actions that they use.
fn call_sites(table: &Lsda, fragment: &FragmentStates, pad: impl Fn(InputAddr) -> u32) -> (Vec<u8>, Vec<u8>) {
    let (mut sites, mut actions) = (Vec::new(), Vec::new());
    let mut written = FxHashMap::default();
    let mut runs = fragment.states.chunk_by(|a, b| a.1.handler == b.1.handler).map(|run| run[0]).peekable();
    while let Some((start, state)) = runs.next() {
        let Some(handler) = state.handler else { continue };
        let Handler { pad: landing_pad, action } = table.handlers[handler as usize];
        let end = runs.peek().map_or(fragment.size, |next| next.0);
        for number in [start, end - start, landing_pad.map_or(0, &pad)].map(u64::from) {
            match width(table.site_encoding) {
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
