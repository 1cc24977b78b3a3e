//! Memory for code and data. It is never given back, as addresses in it may be anywhere.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::error::{Error, Result};

const PAGE: u64 = 4096;

/// A range of zeroed, writable addresses that is handed out from its start.
pub struct Region {
    pub start: u64,
    pub end: u64,
    free: AtomicU64,
}

fn system_error(what: &str) -> Error {
    Error::System(format!("cannot {what}: {}", std::io::Error::last_os_error()))
}

impl Region {
    fn new(start: u64, size: u64) -> Self {
        Self { start, end: start + size, free: AtomicU64::new(start) }
    }

    /// Reserves addresses. Only the pages that get used cost memory.
    pub fn reserve(size: u64) -> Result<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a fresh anonymous mapping overlaps nothing.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), size as usize, access, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(system_error(&format!("reserve {size} bytes")));
        }
        Ok(Self::new(start as u64, size))
    }

    pub fn allocate(&self, size: u64, alignment: u64) -> Result<u64> {
        let aligned = |free: u64| free.next_multiple_of(alignment.max(1));
        let take = |free| aligned(free).checked_add(size).filter(|&end| end <= self.end);
        (self.free.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take))
            .map(aligned)
            .map_err(|_| Error::System("the program's code and data exceed the space for them".into()))
    }

    /// Splits off executable pages. They stay writable, since new code is packed next to code that
    /// is running.
    pub fn split_for_code(&self, size: u64) -> Result<Self> {
        let size = size.next_multiple_of(PAGE);
        let start = self.allocate(size, PAGE)?;
        let access = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
        // SAFETY: these pages have just been allocated, and only gain a permission.
        if unsafe { libc::mprotect(start as *mut _, size as usize, access) } != 0 {
            return Err(system_error("make memory executable"));
        }
        Ok(Self::new(start, size))
    }
}

/// # Safety
/// The range must come from [`Region::allocate`], and nothing else may use it meanwhile.
pub unsafe fn bytes_at<'a>(address: u64, size: u64) -> &'a mut [u8] {
    // SAFETY: the caller's promise; regions stay mapped.
    unsafe { std::slice::from_raw_parts_mut(address as *mut u8, size as usize) }
}
