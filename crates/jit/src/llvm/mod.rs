//! A thin layer over LLVM's C API.
//!
//! Handles are plain copies without lifetimes. The rest of the crate keeps two rules, on which
//! every `unsafe` here rests: a handle is used only while its module lives, by the one thread that
//! owns its context; and a method is called only on the kind of value that it is listed under.

mod lines;
mod module;
mod target;
mod value;

use std::ffi::{CStr, c_char};

pub use lines::Lines;
use llvm_sys::core::LLVMDisposeMessage;
use llvm_sys::error::{LLVMDisposeErrorMessage, LLVMErrorRef, LLVMGetErrorMessage};
pub use llvm_sys::{
    LLVMIntPredicate as Predicate, LLVMLinkage as Linkage, LLVMOpcode as Opcode, LLVMTailCallKind as TailCall,
    LLVMThreadLocalMode as ThreadLocalMode, LLVMTypeKind as TypeKind, LLVMValueKind as Kind,
    LLVMVisibility as Visibility,
};
pub use module::{Buffer, Builder, Context, Layout, Module};
pub use target::{Machine, host_processor, on_fatal_error, report_fatal_error};
pub use value::{Block, FUNCTION, Type, Value};

/// A type that crosses the C API as `Raw`.
trait Bridge<Raw> {
    fn from_raw(raw: Raw) -> Self;
    fn raw(self) -> Raw;
}

impl<T> Bridge<T> for T {
    fn from_raw(raw: T) -> T {
        raw
    }
    fn raw(self) -> T {
        self
    }
}

impl Bridge<i32> for bool {
    fn from_raw(raw: i32) -> bool {
        raw != 0
    }
    fn raw(self) -> i32 {
        self.into()
    }
}

macro_rules! handle {
    ($name:ident, $raw:ty) => {
        #[derive(Clone, Copy, PartialEq, Eq, Hash)]
        #[repr(transparent)]
        pub struct $name(pub(super) $raw);

        impl super::Bridge<$raw> for $name {
            fn from_raw(raw: $raw) -> Self {
                Self(raw)
            }
            fn raw(self) -> $raw {
                self.0
            }
        }

        impl super::Bridge<$raw> for Option<$name> {
            fn from_raw(raw: $raw) -> Self {
                (!raw.is_null()).then_some($name(raw))
            }
            fn raw(self) -> $raw {
                self.map_or(std::ptr::null_mut(), |handle| handle.0)
            }
        }
    };
}

/// Methods that pass the receiver, their arguments and any constants in brackets to one C function.
macro_rules! methods {
    ($($name:ident($($argument:ident: $kind:ty),*) $(-> $result:ty)? = $c:ident $([$last:expr])?;)*) => {$(
        pub fn $name(&self $(, $argument: $kind)*) $(-> $result)? {
            // SAFETY: only handles and numbers are passed, under the module's two rules.
            super::Bridge::from_raw(unsafe { $c(self.0 $(, super::Bridge::raw($argument))* $(, $last)?) })
        }
    )*};
}

use {handle, methods};

/// Calls a C function that returns a string and writes its length.
///
/// # Safety
/// The string must stay unchanged for `'a`.
unsafe fn counted<'a>(get: impl FnOnce(&mut usize) -> *const c_char) -> &'a [u8] {
    let mut length = 0;
    let start = get(&mut length);
    if length == 0 {
        return &[];
    }
    // SAFETY: LLVM gave the start and the length of one string.
    unsafe { std::slice::from_raw_parts(start.cast(), length) }
}

/// [`counted`], for a function that writes a 32-bit length.
///
/// # Safety
/// As for that.
unsafe fn counted_narrowly<'a>(get: impl FnOnce(&mut u32) -> *const c_char) -> &'a [u8] {
    let mut narrow = 0;
    // SAFETY: the caller's promise.
    unsafe {
        counted(|length| {
            let start = get(&mut narrow);
            *length = narrow as usize;
            start
        })
    }
}

/// # Safety
/// `text` must be null or a C string.
unsafe fn copy_text(text: *const c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    let text = unsafe { CStr::from_ptr(text) };
    text.to_string_lossy().trim_end().to_owned()
}

/// # Safety
/// `message` must be null or a message from LLVM that nothing else frees.
unsafe fn take_message(message: *mut c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe {
        let text = copy_text(message);
        LLVMDisposeMessage(message);
        text
    }
}

/// # Safety
/// `error` must be null or an error that nothing else consumes.
unsafe fn check(error: LLVMErrorRef) -> Result<(), String> {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: the caller's promise; the message is ours to free.
    unsafe {
        let message = LLVMGetErrorMessage(error);
        let text = copy_text(message);
        LLVMDisposeErrorMessage(message);
        Err(text)
    }
}
