//! Messages, and the end of a program that cannot go on.

use core::sync::atomic::{AtomicBool, Ordering};

use super::image::{address, layout, object};
use crate::protocol::Failure;
use crate::sys;

const WRITE: u64 = 1;
const EXIT_GROUP: u64 = 231;
const STANDARD_ERROR: u64 = 2;

unsafe extern "C" {
    #[link_name = "hotcold.libc.fflush"]
    fn fflush(stream: u64) -> i32;
}

pub fn print(text: &[u8]) {
    // SAFETY: the kernel only reads the slice.
    unsafe { sys::call(WRITE, [STANDARD_ERROR, text.as_ptr() as u64, text.len() as u64]) };
}

/// The text of the [`Failure`] at this offset.
pub fn text(failure: u32) -> &'static [u8] {
    // SAFETY: the compiler passes only offsets of failures, whose text it has stored.
    unsafe {
        let text = object::<Failure>(failure).text;
        core::slice::from_raw_parts(address(text.start) as *const u8, text.size as usize)
    }
}

/// Ends the process at once. libc need not be ready.
pub fn exit(message: &[u8]) -> ! {
    print(message);
    exit_with_status(1)
}

pub fn exit_with_status(status: i32) -> ! {
    loop {
        // SAFETY: the call has no precondition.
        unsafe { sys::call(EXIT_GROUP, [status as u64]) };
    }
}

/// Ends the process without the program's exit handlers, which could fail in the same way.
pub fn give_up(message: &[u8]) -> ! {
    // The flush may call the program's own code, and come back here.
    static HAS_FLUSHED: AtomicBool = AtomicBool::new(false);
    if !HAS_FLUSHED.swap(true, Ordering::SeqCst) {
        // SAFETY: a null stream means all of them.
        unsafe { fflush(0) };
    }
    exit(message)
}

/// Reports the [`Failure`] at this offset, which is zero if there was no room for it.
pub fn fail(failure: u32) -> ! {
    type Handler = extern "C" fn(context: u64, value: u64, size: u64) -> !;
    if failure == 0 {
        give_up(b"hotcold-jit: the program's code exceeds the space for it\n");
    }
    match layout().on_failure {
        0 => give_up(text(failure)),
        // SAFETY: a host program stored a handler and its context.
        handler => unsafe {
            let value = object::<Failure>(failure).value;
            core::mem::transmute::<u64, Handler>(handler)(layout().failure_context, address(value.start), value.size)
        },
    }
}
