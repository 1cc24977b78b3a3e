//! Extends `.sframe`, the simple table by which profilers and kernels unwind, to the new code.
//!
//! The section has a header, a sorted array of function entries (FDEs), and their rows (FREs). A row
//! finds the frame from the stack pointer or the frame pointer, and says where the frame pointer is saved. The new
//! section has the old entries and rows, and then those of the new fragments, which are taken from their `.eh_frame`
//! entries.

use super::eh_frame::{CIE_POINTER_OFFSET, encode_cie};
use crate::emit::chunk::{Assembled, ChunkId, Place};
use crate::emit::fields::{distance_from, patch};
use crate::emit::program::{UnitId, Units, fdes, in_parallel};
use gimli::{BaseAddresses, CfaRule, EhFrame, EhFrameOffset, LittleEndian, Register, RegisterRule, UnwindSection};
use hotcold_binary::Result;
use hotcold_binary::elf::Section;
use hotcold_ids::{InputAddr, OutputAddr};
use hotcold_isa::Unwinding;
use rayon::prelude::*;

pub const SECTION: &str = ".sframe";
const MAGIC: [u8; 2] = [0xe2, 0xde];
const HEADER_BYTES: usize = 28;
/// The flag for start addresses that count from their own field, and not from the section.
const STARTS_FROM_FIELD: u8 = 4;

pub struct Sframe {
    address: InputAddr,
    header: Vec<u8>,
    entries: Vec<u8>,
    rows: Vec<u8>,
    entry_bytes: usize,
    added: Vec<Fragment>,
}

struct Fragment {
    unit: UnitId,
    chunk: ChunkId,
    size: u32,
    /// The base 2 logarithm of the size of a row's start.
    start_width: u8,
    row_count: u32,
    rows: Vec<u8>,
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([0, 1, 2, 3].map(|index| bytes[at + index]))
}

/// How far from the canonical frame address (CFA) the return address lies. The format has one place for all rows.
fn return_address_offset(abi: &Unwinding) -> i64 {
    i64::from(abi.return_address_slot) * abi.data_alignment
}

impl Sframe {
    /// `None` unless the section is one table of version 1 or 2.
    pub fn new(abi: &Unwinding, section: &Section, units: &Units) -> Option<Self> {
        let (header, rest) = section.bytes.split_at_checked(HEADER_BYTES).filter(|_| section.is_loaded())?;
        // The ABI, no fixed place for the frame pointer, that of the return address, and no auxiliary header.
        let expected = [abi.sframe_abi, 0, return_address_offset(abi) as u8, 0];
        let entry_bytes = match header[2] {
            version @ (1 | 2) if header[..2] == MAGIC && header[4..8] == expected => [17, 20][usize::from(version - 1)],
            _ => return None,
        };
        let (entries, rows) = rest.split_at_checked(word(header, 8) as usize * entry_bytes)?;
        if [16, 20, 24].map(|at| word(header, at) as usize) != [rows.len(), 0, entries.len()] {
            return None;
        }
        let added = in_parallel(units).flat_map_iter(|(unit, function)| {
            fdes(function).filter_map(move |(chunk, fde)| fragment(abi, function, unit, chunk, fde))
        });
        let [header, entries, rows] = [header, entries, rows].map(<[u8]>::to_vec);
        Some(Self { address: section.address, header, entries, rows, entry_bytes, added: added.collect() })
    }

    pub fn size(&self) -> usize {
        let added = self.added.iter().map(|fragment| self.entry_bytes + fragment.rows.len());
        HEADER_BYTES + self.entries.len() + self.rows.len() + added.sum::<usize>()
    }

    /// The section, for `address`.
    pub fn bytes(&self, address: OutputAddr, address_of: impl Fn(UnitId, ChunkId) -> OutputAddr) -> Result<Vec<u8>> {
        let mut out = [&self.header[..], &self.entries].concat();
        for entry in out[HEADER_BYTES..].chunks_mut(self.entry_bytes) {
            let start = word(entry, 0).wrapping_add(self.address.get()).wrapping_sub(address.get());
            entry[..4].copy_from_slice(&start.to_le_bytes());
        }
        let start = |fragment: &Fragment| address_of(fragment.unit, fragment.chunk);
        let mut added: Vec<_> = self.added.iter().collect();
        added.sort_unstable_by_key(|fragment| start(fragment));
        let (mut rows, mut row_count) = (self.rows.clone(), word(&self.header, 12));
        for fragment in added {
            let (end, offset) = (out.len() + self.entry_bytes, out.len() as u32);
            let origin = if self.header[3] & STARTS_FROM_FIELD == 0 { address } else { address + offset };
            let fields = [0, fragment.size, rows.len() as u32, fragment.row_count];
            out.extend(fields.map(u32::to_le_bytes).as_flattened());
            patch(distance_from(origin, offset), &mut out, address, start(fragment).get())?;
            out.push(fragment.start_width);
            out.resize(end, 0);
            rows.extend(&fragment.rows);
            row_count = row_count.wrapping_add(fragment.row_count);
        }
        let entries = out.len() - HEADER_BYTES;
        let counts = [(entries / self.entry_bytes) as u32, row_count, rows.len() as u32, 0, entries as u32];
        out[8..HEADER_BYTES].copy_from_slice(counts.map(u32::to_le_bytes).as_flattened());
        out.extend(rows);
        Ok(out)
    }
}

/// `None` if the format cannot express a row. Assemblers leave such functions out too.
fn fragment(abi: &Unwinding, function: &Assembled, unit: UnitId, chunk: ChunkId, fde: Place) -> Option<Fragment> {
    let mut bytes = encode_cie(abi, function.personality).contents.bytes;
    let (start, own) = (bytes.len(), &function.chunks[fde.chunk].contents.bytes[fde.offset as usize..]);
    bytes.extend(&own[..4 + word(own, 0) as usize]);
    let pointer = start as u32 + CIE_POINTER_OFFSET;
    bytes[pointer as usize..][..4].copy_from_slice(&pointer.to_le_bytes());

    let (section, bases) = (EhFrame::new(&bytes, LittleEndian), BaseAddresses::default().set_eh_frame(0));
    let fde = section.fde_from_offset(&bases, EhFrameOffset(start), EhFrame::cie_from_offset).ok()?;
    let size = u32::try_from(fde.len()).ok().filter(|&size| size > 0)?;
    let start_width = u8::from(size > 0xff) + u8::from(size > 0xffff);
    let mut out = Fragment { unit, chunk, size, start_width, row_count: 0, rows: Vec::new() };
    let (mut context, mut last) = (gimli::UnwindContext::new(), Vec::new());
    let mut rows = fde.rows(&section, &bases, &mut context).ok()?;
    while let Some(row) = rows.next_row().ok()? {
        let (offset, rule) = (row.start_address() - fde.initial_address(), rule(abi, row)?);
        if rule != last && offset < size.into() {
            out.rows.extend(&offset.to_le_bytes()[..1 << start_width]);
            out.rows.extend(&rule);
            (out.row_count, last) = (out.row_count + 1, rule);
        }
    }
    Some(out)
}

/// A row without its start: a byte that gives the base register and the number and size of the offsets, then those.
fn rule(abi: &Unwinding, row: &gimli::UnwindTableRow<usize>) -> Option<Vec<u8>> {
    let [stack_pointer, frame_pointer, return_address] =
        [abi.stack_pointer, abi.frame_pointer, abi.return_address].map(|number| Register(number.into()));
    let &CfaRule::RegisterAndOffset { register: base, offset } = row.cfa() else { return None };
    if ![stack_pointer, frame_pointer].contains(&base)
        || row.register(return_address) != Some(RegisterRule::Offset(return_address_offset(abi)))
    {
        return None;
    }
    let offsets = match row.register(frame_pointer) {
        Some(RegisterRule::Offset(saved)) => vec![offset, saved],
        None | Some(RegisterRule::SameValue) => vec![offset],
        _ => return None,
    };
    let fits = |width: &u8| offsets.iter().all(|offset| matches!(offset >> ((8 << width) - 1), -1 | 0));
    let width = (0..3).find(fits)?;
    let info = u8::from(base == stack_pointer) | (offsets.len() as u8) << 1 | width << 5;
    Some(
        [info].into_iter().chain(offsets.iter().flat_map(|at| at.to_le_bytes().into_iter().take(1 << width))).collect(),
    )
}
