//! All that the module knows of x86-64. Another architecture gets a folder with the same exports.

#[cfg(module)]
mod memory;
mod process;
mod syscall;
mod trampoline;

pub use process::{RSEQ_SIGNATURE, enter, thread_pointer};
pub use syscall::{Call, PAGE, PageAligned, STAT_WORDS, call, stat_fields};
pub use trampoline::{Patch, find_open, jump_to_trampoline};
