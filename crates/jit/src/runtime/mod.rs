//! All of the JIT that runs in the program's process. It is linked into each image.
//!
//! It may run before libc is initialized, in a signal handler or inside the program's `malloc`. So
//! it does not allocate, lock, or call what the program could replace, not even `memcpy`.

mod calls;
mod debugger;
pub mod failure;
mod image;
mod leave;
mod session;
mod startup;
mod x86_64;
