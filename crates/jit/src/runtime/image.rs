//! The runtime's view of the image that it is part of.

use crate::protocol::{Control, Extent, Layout};

unsafe extern "C" {
    static __ehdr_start: u8;
    #[link_name = "hotcold.layout"]
    pub static LAYOUT: Layout;
}

pub fn layout() -> &'static Layout {
    // SAFETY: the image defines it, and it is complete before any call.
    unsafe { &LAYOUT }
}

/// The absolute address of an offset in the image.
pub fn address(offset: impl Into<u64>) -> u64 {
    &raw const __ehdr_start as u64 + offset.into()
}

/// # Safety
/// The image or the session must hold a `T` there.
pub unsafe fn object<T>(offset: impl Into<u64>) -> &'static T {
    // SAFETY: the caller's promise.
    unsafe { &*(address(offset) as *const T) }
}

/// The absolute addresses in one of the layout's arrays.
pub fn addresses(array: Extent) -> impl DoubleEndedIterator<Item = u64> {
    // SAFETY: the layout's arrays hold offsets.
    (0..array.size / 8).map(move |index| address(*unsafe { object::<u64>(array.start + 8 * index) }))
}

pub fn control() -> Control {
    // SAFETY: the session is mapped while the image is relocated, before any other code of it runs.
    unsafe { Control::at(address(layout().control.start), layout().functions as usize) }
}
