//! The buffer that the kernel writes one processor's records to.

use super::event::{Refusal, setting};
use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;
use rustix::param::page_size;
use std::fs::File;
use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering};

/// What any user may lock for each processor by default.
const USUAL_BYTES: usize = 512 << 10;
/// The offsets, in the buffer's first page, of how many bytes the kernel has written and how many were read.
const HEAD_AT: usize = offset_of!(perf_event_mmap_page, data_head);
const TAIL_AT: usize = offset_of!(perf_event_mmap_page, data_tail);

pub struct Ring {
    pub event: File,
    map: MmapRaw,
}

impl Ring {
    pub fn new(event: File) -> Result<Self, Refusal> {
        for bytes in (0..5).map(|halvings| USUAL_BYTES >> halvings) {
            match MmapOptions::new().len(page_size() + bytes).map_raw(&event) {
                Ok(map) => return Ok(Self { event, map }),
                Err(error) if error.raw_os_error() == Some(libc::EPERM) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Err(Refusal::LockedMemory(setting("mlock_kb").unwrap_or(0)))
    }

    /// Appends the records that were written since the last call.
    pub fn drain(&mut self, records: &mut Vec<u8>) {
        let (base, size) = (self.map.as_mut_ptr(), self.map.len() - page_size());
        // SAFETY: both words are aligned and lie in the mapping, which outlives them.
        let [head, tail] = [HEAD_AT, TAIL_AT].map(|at| unsafe { AtomicU64::from_ptr(base.add(at).cast()) });
        let (mut position, end) = (tail.load(Ordering::Relaxed) as usize, head.load(Ordering::Acquire) as usize);
        while position < end {
            let length = (end - position).min(size - position % size);
            // SAFETY: the bytes lie in the mapping, and the kernel leaves them alone until the tail passes them.
            records.extend(unsafe { std::slice::from_raw_parts(base.add(page_size() + position % size), length) });
            position += length;
        }
        tail.store(end as u64, Ordering::Release);
    }
}
