//! A thin layer over LLVM's C API and the shim. All of the crate's calls into LLVM are here.
//!
//! Handles are plain pointers into the module that the host lent to the running pass. They are
//! made only from LLVM's own answers. The one rule left to callers is LLVM's: forget a handle once
//! its object has been erased.

/// Calls into LLVM.
macro_rules! llvm {
    ($call:expr) => {
        // SAFETY: the arguments are live handles, of the kinds that their Rust types or a check
        // before the call stand for, or buffers that outlive the call. The host gives the module
        // to this thread alone.
        unsafe { $call }
    };
}

mod attributes;
mod block;
mod builder;
mod function;
mod instruction;
mod module;
mod shim;
mod value;

pub use attributes::Place;
pub use block::Block;
pub use builder::Builder;
pub use function::Function;
pub use instruction::{Attachment, Call, Instruction, Opcode, Phi};
pub use module::{Context, Module};
pub use shim::{Host, register};
pub use value::{Type, Value};

/// The major and minor version of the host's LLVM.
pub fn host_version() -> (u32, u32) {
    let (mut major, mut minor, mut patch) = (0, 0, 0);
    llvm!(llvm_sys::core::LLVMGetVersion(&mut major, &mut minor, &mut patch));
    (major, minor)
}

fn present<T>(pointer: *mut T) -> Option<*mut T> {
    (!pointer.is_null()).then_some(pointer)
}

/// Walks one of LLVM's linked lists. It reads one item ahead, so the current one may be erased.
fn list<T>(first: *mut T, next: impl Fn(*mut T) -> *mut T) -> impl Iterator<Item = *mut T> {
    std::iter::successors(present(first), move |&item| present(next(item)))
}

/// A name that LLVM owns; it lasts until its object is renamed or erased.
fn text<'a>(start: *const std::ffi::c_char, length: usize) -> &'a [u8] {
    if length == 0 {
        return &[];
    }
    llvm!(std::slice::from_raw_parts(start.cast(), length))
}
