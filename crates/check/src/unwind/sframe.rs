//! A new `.sframe` must hold the original's entries, and for new code the rows that `.eh_frame` gives.
//!
//! SFrame is a simpler form of CFI for profilers. It has an entry for each function, whose rows give
//! only the CFA, as an offset from the stack or frame pointer, and where the frame pointer is saved.

use super::eh_frame::{Bytes, Entries};
use crate::abi::Abi;
use crate::fault::Fault;
use crate::file::{File, LE};
use gimli::{CfaRule, EhFrame, EhFrameOffset, LittleEndian, Reader, RegisterRule, UnwindSection};
use object::read::elf::SectionHeader;

/// Where it starts in its function, the CFA's register and offset, and where the frame pointer is saved.
type Row = (u64, (gimli::Register, i64, Option<i64>));

struct Table<'a> {
    preamble: &'a [u8],
    row_count: u32,
    /// The start of each entry's code, and its other bytes.
    entries: Vec<(u64, &'a [u8])>,
    rows: &'a [u8],
}

impl<'a> Table<'a> {
    fn of(file: &File<'a>) -> Option<Self> {
        let section = file.section(".sframe")?;
        let (preamble, rest) = section.data(LE, file.data).ok()?.split_at_checked(8)?;
        let (counts, rest) = rest.split_first_chunk::<20>()?;
        let [entries, row_count, row_bytes, 0, rows_offset] =
            std::array::from_fn(|index| u32::from_le_bytes(counts.as_chunks().0[index]))
        else {
            return None;
        };
        // Byte 2 is the version. Bit 2 of byte 3 says that starts count from their own fields, not from the section.
        let size = if preamble[2] == 1 { 17 } else { 20 };
        let (all, rows) = rest.split_at_checked(rows_offset as usize)?;
        (all.len() == entries as usize * size && rows.len() == row_bytes as usize).then_some(())?;
        let entry = |(index, entry): (usize, &'a [u8])| {
            let field = if preamble[3] & 4 == 0 { 0 } else { 28 + index * size };
            let (start, rest) = entry.split_first_chunk()?;
            Some(((section.sh_addr(LE) + field as u64).wrapping_add_signed(i32::from_le_bytes(*start).into()), rest))
        };
        Some(Self {
            preamble,
            row_count,
            entries: all.chunks(size).enumerate().map(entry).collect::<Option<_>>()?,
            rows,
        })
    }
}

/// `fdes` are those of the new code in `.eh_frame`.
pub fn check(old: &File, new: &File, fdes: &[(u64, usize)]) -> Result<(), Fault> {
    let is_right = new.section(".hotcold.old.sframe").is_none() || compare(old, new, fdes).is_some();
    is_right.then_some(()).ok_or(Fault::Structure("the output's .sframe section is wrong"))
}

fn compare(old: &File, new: &File, fdes: &[(u64, usize)]) -> Option<()> {
    let (before, after, frames) = (Table::of(old)?, Table::of(new)?, Entries::of(new)?);
    let added = after.entries.strip_prefix(&before.entries[..])?;
    let (mut rows, mut row_count) = (Bytes::new(after.rows.strip_prefix(before.rows)?, LittleEndian), before.row_count);
    for &(start, entry) in added {
        let mut entry = Bytes::new(entry, LittleEndian);
        let [size, offset, count] = [entry.read_u32().ok()?, entry.read_u32().ok()?, entry.read_u32().ok()?];
        let start_width = entry.read_u8().ok().filter(|&info| info < 3 && entry.iter().all(|&byte| byte == 0))?;
        (offset as usize == after.rows.len() - rows.len()).then_some(())?;
        let listed: Vec<_> = (0..count).map(|_| read_row(&mut rows, start_width, new.abi)).collect::<Option<_>>()?;
        let fde = fdes[fdes.binary_search_by_key(&start, |fde| fde.0).ok()?].1;
        (listed == true_rows(&frames, fde, size, new.abi)?).then_some(())?;
        row_count = row_count.wrapping_add(count);
    }
    let is_sorted = added.is_sorted_by(|a, b| a.0 < b.0);
    (before.preamble == after.preamble && row_count == after.row_count && rows.is_empty() && is_sorted).then_some(())
}

fn read_row(rows: &mut Bytes, start_width: u8, abi: &Abi) -> Option<Row> {
    let start = rows.read_uint(1 << start_width).ok()?;
    let info = rows.read_u8().ok()?;
    let mut offset = || match info >> 5 {
        0 => rows.read_i8().ok().map(i64::from),
        1 => rows.read_i16().ok().map(i64::from),
        2 => rows.read_i32().ok().map(i64::from),
        _ => None,
    };
    let (cfa, saved) = match info >> 1 & 0xf {
        1 => (offset()?, None),
        2 => (offset()?, Some(offset()?)),
        _ => return None,
    };
    Some((start, (if info & 1 == 1 { abi.stack_pointer } else { abi.frame_pointer }, cfa, saved)))
}

fn true_rows(frames: &Entries, offset: usize, size: u32, abi: &Abi) -> Option<Vec<Row>> {
    let fde = frames.section.fde_from_offset(&frames.bases, EhFrameOffset(offset), EhFrame::cie_from_offset).ok()?;
    let (mut context, mut found) = (gimli::UnwindContext::new(), Vec::new());
    let mut table = fde.rows(&frames.section, &frames.bases, &mut context).ok()?;
    while let Some(row) = table.next_row().ok()?.filter(|row| fde.contains(row.start_address())) {
        let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
        let saved =
            if let Some(RegisterRule::Offset(saved)) = row.register(abi.frame_pointer) { Some(saved) } else { None };
        found.push((row.start_address() - fde.initial_address(), (register, offset, saved)));
    }
    found.dedup_by_key(|row| row.1);
    (fde.len() == size.into()).then_some(found)
}
