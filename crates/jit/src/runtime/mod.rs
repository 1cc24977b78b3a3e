//! All of the JIT that runs in the program's process. It is linked into each image.
//!
//! It may run before libc is initialized, in a signal handler or inside the program's `malloc`. So
//! it does not allocate, lock, or call what the program could replace, not even `memcpy`.

mod calls;
mod debugger;
pub mod failure;
mod gate;
mod leave;
mod session;
mod startup;

use crate::protocol::{Control, Extent, Layout};

unsafe extern "C" {
    static __ehdr_start: u8;
    #[link_name = "hotcold.layout"]
    static LAYOUT: Layout;
}

fn layout() -> &'static Layout {
    // SAFETY: the image defines it, and it is complete before any call.
    unsafe { &LAYOUT }
}

/// The absolute address of an offset in the image.
fn address(offset: impl Into<u64>) -> u64 {
    &raw const __ehdr_start as u64 + offset.into()
}

/// # Safety
/// The image or the session must hold a `T` there.
unsafe fn object<T>(offset: impl Into<u64>) -> &'static T {
    // SAFETY: the caller's promise.
    unsafe { &*(address(offset) as *const T) }
}

/// The absolute addresses in one of the layout's arrays.
fn addresses(array: Extent) -> impl Iterator<Item = u64> {
    // SAFETY: the layout's arrays hold offsets.
    (0..array.size / 8).map(move |index| address(*unsafe { object::<u64>(array.start + 8 * index) }))
}

fn control() -> Control {
    // SAFETY: the session is mapped while the image is relocated, before any other code of it runs.
    unsafe { Control::at(address(layout().control.start), layout().functions as usize) }
}
