//! The image's `.eh_frame_hdr`, to which compiled code is added while the program may be searching it.
//!
//! Registering frames with libgcc would take a lock and call `malloc` in the program's process. But
//! unwinders read this sorted table afresh for each frame. Each region of code has a fixed run of
//! entries, which at first all name its last byte. Code is added in the order of its addresses, so
//! filling the next entry keeps the table sorted and changes no search for older code.

use std::ops::Range;

use super::memory::Memory;
use crate::program::Program;
use crate::protocol::most_objects;

/// Version 1, and the encodings of the pointer to `.eh_frame` (relative to itself), of the count,
/// and of the entries (relative to the header), each with four bytes.
const FORMAT: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
const HEADER_SIZE: u64 = 12;

pub struct UnwindTable {
    memory: Memory,
    start: u64,
    /// For each region, its code and the entries that are still free.
    regions: Vec<(Range<u64>, Range<u64>)>,
}

impl UnwindTable {
    const OFFSET: u64 = crate::program::Session::UNWIND_TABLE_OFFSET;

    pub fn new(memory: Memory, program: &Program) -> Self {
        let start = program.session.unwind_table.start + Self::OFFSET;
        let mut table = Self { memory, start, regions: Vec::new() };
        let mut frames = program.frames.clone();
        frames.sort_unstable();
        let mut entries: Vec<u64> = frames.iter().map(|&(code, fde)| table.entry(code, fde)).collect();
        // An unused entry needs some FDE. The loader keeps the end of a region free of code.
        let any = frames.first().map_or(0, |&(_, fde)| fde);
        for region in &program.session.code {
            let (first, count) = (entries.len(), most_objects(program.functions.len()));
            entries.resize(first + count, table.entry(region.range.end - Self::MARGIN, any));
            table.regions.push((region.range.clone(), first as u64..entries.len() as u64));
        }
        // There is no one `.eh_frame`. The zeros before the header stand for an empty one.
        let empty = -(Self::OFFSET as i32 + 4);
        memory.write(start, [FORMAT, empty.to_le_bytes(), (entries.len() as u32).to_le_bytes()].as_flattened());
        let entries: Vec<[u8; 8]> = entries.into_iter().map(u64::to_le_bytes).collect();
        memory.write(start + HEADER_SIZE, entries.as_flattened());
        table
    }

    /// The bytes at the end of a region that hold no code.
    pub const MARGIN: u64 = 4096;

    fn entry(&self, code: u64, fde: u64) -> u64 {
        let relative = |address: u64| u64::from(address.wrapping_sub(self.start) as u32);
        relative(code) | relative(fde) << 32
    }

    pub fn add(&mut self, code: u64, fde: u64) -> Result<(), String> {
        let region = self.regions.iter_mut().find(|(range, _)| range.contains(&code));
        let index = region.and_then(|(_, free)| free.next()).ok_or("the unwind table is full")?;
        self.memory.store(self.start + HEADER_SIZE + 8 * index, self.entry(code, fde));
        Ok(())
    }
}
