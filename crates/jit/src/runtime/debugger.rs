//! GDB's interface for JITs: a list of object files, and a function on which GDB keeps a breakpoint.

use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use super::image::control;
use super::x86_64::primitives::register_code;

const REGISTER: u32 = 1;

#[repr(C)]
struct Descriptor {
    version: u32,
    action: AtomicU32,
    relevant: AtomicU64,
    newest: AtomicU64,
}

#[unsafe(export_name = "__jit_debug_descriptor")]
static DESCRIPTOR: Descriptor =
    Descriptor { version: 1, action: AtomicU32::new(0), relevant: AtomicU64::new(0), newest: AtomicU64::new(0) };

/// Nobody waits here: what one thread has to skip, the thread that is announcing takes over.
pub fn announce_new_code() {
    static ANNOUNCED: AtomicU32 = AtomicU32::new(0);
    static IS_BUSY: AtomicBool = AtomicBool::new(false);
    let control = control();
    while ANNOUNCED.load(SeqCst) < control.header.symbol_files.load(SeqCst) && !IS_BUSY.swap(true, SeqCst) {
        let next = ANNOUNCED.load(SeqCst);
        if next < control.header.symbol_files.load(SeqCst) {
            let file = control.symbol_files.as_ptr().wrapping_add(next as usize) as u64;
            DESCRIPTOR.newest.store(file, SeqCst);
            DESCRIPTOR.relevant.store(file, SeqCst);
            DESCRIPTOR.action.store(REGISTER, SeqCst);
            register_code();
            ANNOUNCED.store(next + 1, SeqCst);
        }
        IS_BUSY.store(false, SeqCst);
    }
}
