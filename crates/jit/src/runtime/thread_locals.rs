//! The program's thread-locals: one block for each thread, made when it is first needed.
//!
//! Blocks come from `mmap`, because a signal handler may be the first to need one.

use std::ffi::{CString, c_void};

use super::host::{self, Undisturbed};
use super::memory::{Region, bytes_at};
use crate::error::{Error, Result};

/// Other destructors of thread-specific data may still use the block, so it is freed in the last
/// of the rounds that POSIX promises.
const DESTRUCTOR_ROUNDS: u32 = 4;

#[repr(C)]
struct Header {
    mapping: u64,
    size: u64,
    key: libc::pthread_key_t,
    rounds: u32,
}

pub struct ThreadLocals {
    key: libc::pthread_key_t,
    alignment: u64,
    /// What each block starts as.
    pub image: Vec<u8>,
    /// Thread-locals of shared libraries, and where a block keeps their addresses.
    imports: Vec<(CString, u64)>,
}

unsafe extern "C" fn release(block: *mut c_void) {
    // SAFETY: the value under our key is a block of this thread, which starts with its header.
    unsafe {
        let header = &mut *block.cast::<Header>();
        header.rounds += 1;
        if header.rounds < DESTRUCTOR_ROUNDS {
            libc::pthread_setspecific(header.key, block);
        } else {
            libc::munmap(header.mapping as *mut c_void, header.size as usize);
        }
    }
}

impl ThreadLocals {
    pub fn new() -> Self {
        let image = vec![0; size_of::<Header>()];
        Self { key: 0, alignment: 16, image, imports: Vec::new() }
    }

    /// Makes room for a variable, and gives its offset.
    pub fn add(&mut self, size: u64, alignment: u64) -> u64 {
        let offset = (self.image.len() as u64).next_multiple_of(alignment);
        self.image.resize((offset + size) as usize, 0);
        self.alignment = self.alignment.max(alignment);
        offset
    }

    /// Makes room for the address of a library's variable, and gives its offset.
    pub fn import(&mut self, name: CString) -> u64 {
        let offset = self.add(8, 8);
        self.imports.push((name, offset));
        offset
    }

    pub fn finish(mut self) -> Result<&'static Self> {
        let is_needed = self.image.len() > size_of::<Header>();
        // SAFETY: only blocks are stored under the key, as `release` expects.
        if is_needed && unsafe { libc::pthread_key_create(&mut self.key, Some(release)) } != 0 {
            return Err(Error::System("no key for thread-specific data is left".into()));
        }
        Ok(Box::leak(Box::new(self)))
    }

    /// The calling thread's block. Compiled code calls this.
    pub extern "C" fn block(&self) -> u64 {
        // SAFETY: code asks for a block only if there are thread-locals, so the key exists.
        match unsafe { libc::pthread_getspecific(self.key) } as u64 {
            0 => self.new_block().unwrap_or_else(|error| crate::exit_with(&error)),
            block => block,
        }
    }

    #[cold]
    fn new_block(&self) -> Result<u64> {
        let _undisturbed = Undisturbed::new();
        let size = self.image.len() as u64 + self.alignment;
        let region = Region::reserve(size)?;
        let block = region.allocate(self.image.len() as u64, self.alignment)?;
        // SAFETY: the range has just been allocated.
        let bytes = unsafe { bytes_at(block, self.image.len() as u64) };
        bytes.copy_from_slice(&self.image);
        for (name, offset) in &self.imports {
            let address = host::find(name).unwrap_or(0).to_le_bytes();
            bytes[*offset as usize..][..8].copy_from_slice(&address);
        }
        // SAFETY: the image leaves room for the header, and the block is aligned for it.
        unsafe {
            (block as *mut Header).write(Header { mapping: region.start, size, key: self.key, rounds: 0 });
            libc::pthread_setspecific(self.key, block as *const c_void);
        }
        Ok(block)
    }
}
