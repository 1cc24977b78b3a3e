//! How calls, handles and strings cross the C API.

use std::ffi::{CStr, c_char};

use llvm_sys::core::LLVMDisposeMessage;

/// The name of a value that needs none.
pub const UNNAMED: *const c_char = c"".as_ptr();

/// A type that crosses the C API as `Raw`.
pub trait Bridge<Raw> {
    fn from_raw(raw: Raw) -> Self;
    fn into_raw(self) -> Raw;
}

impl<T> Bridge<T> for T {
    fn from_raw(raw: T) -> T {
        raw
    }
    fn into_raw(self) -> T {
        self
    }
}

impl Bridge<i32> for bool {
    fn from_raw(raw: i32) -> bool {
        raw != 0
    }
    fn into_raw(self) -> i32 {
        self.into()
    }
}

/// Calls into LLVM, where no ownership changes hands.
macro_rules! llvm {
    ($call:expr) => {
        // SAFETY: the arguments are handles under the crate's two rules, or buffers that outlive the
        // call and are passed with their lengths.
        unsafe { $call }
    };
}

/// Methods that pass the receiver, their arguments and any constant in brackets to one C function.
/// The receiver is taken by value, unless the list starts with `for &Self:`.
macro_rules! methods {
    (for $receiver:ty: $(
        $(#[$doc:meta])* $visibility:vis fn $name:ident($($argument:ident: $kind:ty),*) $(-> $result:ty)?
            = $c:ident $([$last:expr])?;
    )*) => {$(
        $(#[$doc])*
        $visibility fn $name(self: $receiver $(, $argument: $kind)*) $(-> $result)? {
            use $crate::ffi::{Bridge, llvm};
            Bridge::from_raw(llvm!($c(self.raw() $(, Bridge::into_raw($argument))* $(, $last)?)))
        }
    )*};
    ($($list:tt)*) => { methods! { for Self: $($list)* } };
}

pub(crate) use {llvm, methods};

/// Calls a C function that returns a string and writes its length. LLVM owns the string, which
/// lasts until its object is renamed or erased.
pub fn counted<'a, Length: Default + TryInto<usize>>(get: impl FnOnce(&mut Length) -> *const c_char) -> &'a [u8] {
    let mut length = Length::default();
    let start = get(&mut length);
    match length.try_into() {
        Ok(length @ 1..) => llvm!(std::slice::from_raw_parts(start.cast(), length)),
        _ => &[],
    }
}

/// # Safety
/// `text` must be null or a C string.
pub unsafe fn copy_text(text: *const c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    let text = unsafe { CStr::from_ptr(text) };
    text.to_string_lossy().trim_end().to_owned()
}

/// # Safety
/// `message` must be null or a message from LLVM that nothing else frees.
pub unsafe fn take_message(message: *mut c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe {
        let text = copy_text(message);
        LLVMDisposeMessage(message);
        text
    }
}

/// A slice of handles as the C API takes it. LLVM only reads it, though the pointer is mutable.
pub fn array<Handle: Bridge<*mut Raw>, Raw>(handles: &[Handle]) -> *mut *mut Raw {
    handles.as_ptr().cast_mut().cast()
}
