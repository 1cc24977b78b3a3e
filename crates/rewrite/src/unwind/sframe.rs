//! Extends `.sframe`, the simple table by which profilers and kernels unwind, to the new code.
//!
//! The section has a header, a sorted array of function entries (FDEs), and their rows (FREs). A row
//! finds the frame from `rsp` or `rbp`, and says where `rbp` is saved. The new section has the old
//! entries and rows, and then those of the new fragments, which are taken from their `.eh_frame` entries.

use super::encode::{COMMON_POINTER_OFFSET, common_entry};
use crate::Address;
use crate::chunk::{Assembled, Place};
use crate::elf::Section;
use gimli::{BaseAddresses, CfaRule, EhFrame, EhFrameOffset, LittleEndian, RegisterRule, UnwindSection, X86_64};
use rayon::prelude::*;

pub const SECTION: &str = ".sframe";
const MAGIC: [u8; 2] = [0xe2, 0xde];
const HEADER_BYTES: usize = 28;
/// The flag for start addresses that count from their own field, and not from the section.
const STARTS_FROM_FIELD: u8 = 4;

pub struct SimpleFrames {
    address: Address,
    header: Vec<u8>,
    entries: Vec<u8>,
    rows: Vec<u8>,
    entry_bytes: usize,
    added: Vec<Fragment>,
}

struct Fragment {
    function: usize,
    chunk: u32,
    size: u32,
    /// The base 2 logarithm of the size of a row's start.
    start_width: u8,
    row_count: u32,
    rows: Vec<u8>,
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([0, 1, 2, 3].map(|index| bytes[at + index]))
}

impl SimpleFrames {
    /// `None` unless the section is one table of version 1 or 2.
    pub fn new(section: &Section, functions: &[Assembled]) -> Option<Self> {
        let (header, rest) = section.bytes.split_at_checked(HEADER_BYTES).filter(|_| section.is_loaded())?;
        let entry_bytes = match header[..8] {
            // The x86-64 ABI, with the return address right below the frame, and no auxiliary header.
            [a, b, version @ (1 | 2), _, 3, 0, 0xf8, 0] if [a, b] == MAGIC => [17, 20][usize::from(version - 1)],
            _ => return None,
        };
        let (entries, rows) = rest.split_at_checked(word(header, 8) as usize * entry_bytes)?;
        if [16, 20, 24].map(|at| word(header, at) as usize) != [rows.len(), 0, entries.len()] {
            return None;
        }
        let added = functions.par_iter().enumerate().flat_map_iter(|(index, function)| {
            (0..).zip(&function.descriptions).filter_map(move |(chunk, &fde)| fragment(function, index, chunk, fde))
        });
        let [header, entries, rows] = [header, entries, rows].map(<[u8]>::to_vec);
        Some(Self { address: section.address, header, entries, rows, entry_bytes, added: added.collect() })
    }

    pub fn size(&self) -> usize {
        let added = self.added.iter().map(|fragment| self.entry_bytes + fragment.rows.len());
        HEADER_BYTES + self.entries.len() + self.rows.len() + added.sum::<usize>()
    }

    /// The section, for `address`.
    pub fn bytes(&self, address: Address, address_of: impl Fn(usize, Place) -> Address) -> Vec<u8> {
        let mut out = [&self.header[..], &self.entries].concat();
        for entry in out[HEADER_BYTES..].chunks_mut(self.entry_bytes) {
            let start = word(entry, 0).wrapping_add(self.address).wrapping_sub(address);
            entry[..4].copy_from_slice(&start.to_le_bytes());
        }
        let start = |fragment: &Fragment| address_of(fragment.function, Place { chunk: fragment.chunk, offset: 0 });
        let mut added: Vec<_> = self.added.iter().collect();
        added.sort_unstable_by_key(|fragment| start(fragment));
        let (mut rows, mut row_count) = (self.rows.clone(), word(&self.header, 12));
        for fragment in added {
            let (end, origin) = (out.len() + self.entry_bytes, address + out.len() as Address);
            let origin = if self.header[3] & STARTS_FROM_FIELD == 0 { address } else { origin };
            let fields = [start(fragment).wrapping_sub(origin), fragment.size, rows.len() as u32, fragment.row_count];
            out.extend(fields.map(u32::to_le_bytes).as_flattened());
            out.push(fragment.start_width);
            out.resize(end, 0);
            rows.extend(&fragment.rows);
            row_count = row_count.wrapping_add(fragment.row_count);
        }
        let entries = out.len() - HEADER_BYTES;
        let counts = [(entries / self.entry_bytes) as u32, row_count, rows.len() as u32, 0, entries as u32];
        out[8..HEADER_BYTES].copy_from_slice(counts.map(u32::to_le_bytes).as_flattened());
        out.extend(rows);
        out
    }
}

/// `None` if the format cannot express a row. Assemblers leave such functions out too.
fn fragment(function: &Assembled, index: usize, chunk: u32, fde: Place) -> Option<Fragment> {
    let mut bytes = common_entry(function.personality).bytes;
    let (start, own) = (bytes.len(), &function.chunks[fde.chunk as usize].bytes[fde.offset as usize..]);
    bytes.extend(&own[..4 + word(own, 0) as usize]);
    let pointer = start as u32 + COMMON_POINTER_OFFSET;
    bytes[pointer as usize..][..4].copy_from_slice(&pointer.to_le_bytes());

    let (section, bases) = (EhFrame::new(&bytes, LittleEndian), BaseAddresses::default().set_eh_frame(0));
    let fde = section.fde_from_offset(&bases, EhFrameOffset(start), EhFrame::cie_from_offset).ok()?;
    let size = u32::try_from(fde.len()).ok().filter(|&size| size > 0)?;
    let start_width = u8::from(size > 0xff) + u8::from(size > 0xffff);
    let mut out = Fragment { function: index, chunk, size, start_width, row_count: 0, rows: Vec::new() };
    let (mut context, mut last) = (gimli::UnwindContext::new(), Vec::new());
    let mut rows = fde.rows(&section, &bases, &mut context).ok()?;
    while let Some(row) = rows.next_row().ok()? {
        let (offset, rule) = (row.start_address() - fde.initial_address(), rule(row)?);
        if rule != last && offset < size.into() {
            out.rows.extend(&offset.to_le_bytes()[..1 << start_width]);
            out.rows.extend(&rule);
            (out.row_count, last) = (out.row_count + 1, rule);
        }
    }
    Some(out)
}

/// A row without its start: a byte that gives the base register and the number and size of the offsets, then those.
fn rule(row: &gimli::UnwindTableRow<usize>) -> Option<Vec<u8>> {
    let &CfaRule::RegisterAndOffset { register: base @ (X86_64::RSP | X86_64::RBP), offset } = row.cfa() else {
        return None;
    };
    let offsets = match (row.register(X86_64::RA), row.register(X86_64::RBP)) {
        (Some(RegisterRule::Offset(-8)), Some(RegisterRule::Offset(saved))) => vec![offset, saved],
        (Some(RegisterRule::Offset(-8)), None | Some(RegisterRule::SameValue)) => vec![offset],
        _ => return None,
    };
    let fits = |width: &u8| offsets.iter().all(|offset| matches!(offset >> ((8 << width) - 1), -1 | 0));
    let width = (0..3).find(fits)?;
    let info = u8::from(base == X86_64::RSP) | (offsets.len() as u8) << 1 | width << 5;
    Some(
        [info].into_iter().chain(offsets.iter().flat_map(|at| at.to_le_bytes().into_iter().take(1 << width))).collect(),
    )
}
