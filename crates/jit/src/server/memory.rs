//! The compiler's view of a session, in which all is writable and nothing executable.

use std::fs::File;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use memmap2::MmapRaw;

use crate::error::{Result, cannot};
use crate::program::Program;
use crate::protocol::{Control, MAGIC};

#[derive(Clone, Copy)]
pub struct Memory {
    mapping: &'static MmapRaw,
    /// The address in the image at which the session starts.
    start: u64,
    pub control: Control,
}

impl Memory {
    /// The calling thread must live as long as the process, since the program watches it.
    pub fn new(file: &File, program: &Program) -> Result<Self> {
        let range = program.session.range();
        let mapping = file.set_len(range.end - range.start).and_then(|()| MmapRaw::map_raw(file));
        let mapping = &*Box::leak(Box::new(mapping.map_err(cannot("map the memory for compiled code"))?));
        // SAFETY: the session starts with room for the control part, and is never unmapped.
        let control = unsafe { Control::at(mapping.as_ptr() as u64, program.functions.len()) };
        const { assert!(size_of::<libc::pthread_mutex_t>() == size_of::<[AtomicU32; 10]>()) };
        // SAFETY: the field has the size and the alignment of a mutex, and nothing uses it yet.
        unsafe {
            let (heartbeat, mut kind) = (control.header.heartbeat.as_ptr().cast_mut().cast(), std::mem::zeroed());
            libc::pthread_mutexattr_init(&mut kind);
            libc::pthread_mutexattr_setpshared(&mut kind, libc::PTHREAD_PROCESS_SHARED);
            libc::pthread_mutexattr_setrobust(&mut kind, libc::PTHREAD_MUTEX_ROBUST);
            libc::pthread_mutex_init(heartbeat, &kind);
            libc::pthread_mutex_lock(heartbeat);
        }
        control.header.magic.store(MAGIC, SeqCst);
        Ok(Self { mapping, start: range.start, control })
    }

    fn pointer(&self, address: u64, size: usize) -> *mut u8 {
        let offset = (address - self.start) as usize;
        assert!(offset + size <= self.mapping.len());
        self.mapping.as_mut_ptr().wrapping_add(offset)
    }

    /// The address in the image of something in the control part.
    pub fn address_of<T>(&self, object: &T) -> u64 {
        self.start + (std::ptr::from_ref(object) as u64 - self.mapping.as_ptr() as u64)
    }

    /// Fills memory that the program does not use yet.
    pub fn write(&self, address: u64, bytes: &[u8]) {
        // SAFETY: the range lies in the mapping, which Rust code knows only through this type.
        unsafe { self.pointer(address, bytes.len()).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }

    pub fn read(&self, address: u64, size: usize) -> Vec<u8> {
        // SAFETY: as in `write`.
        unsafe { std::slice::from_raw_parts(self.pointer(address, size), size) }.to_vec()
    }

    /// Changes a word that the program may be reading.
    pub fn store(&self, address: u64, word: u64) {
        assert!(address.is_multiple_of(8));
        // SAFETY: as in `write`, and the word is aligned.
        unsafe { AtomicU64::from_ptr(self.pointer(address, 8).cast()) }.store(word, SeqCst);
    }
}
