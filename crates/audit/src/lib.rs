//! Makes glibc's loader take one file for another, with no privilege and no namespace.
//!
//! `LD_AUDIT` names a module that the loader runs before it has opened any library. The audit
//! interface itself cannot hide a swap: a library that it redirects gets another `$ORIGIN`, a program
//! that is executed from elsewhere gets another `/proc/self/exe`, and a loader with an auditor has
//! too little static TLS for the likes of jemalloc. So the module uses it only to get control:
//!
//! 1. It hooks the loader's `open`, to hand back the stand-in's descriptor for an original's (`hook`).
//! 2. If the program is an original, it maps the stand-in at the same address (`image`).
//! 3. It starts the loader afresh on the same stack, this time with no auditor (`restart`).
//!
//! Only `/proc/self/maps` then names a stand-in. Where a step is in doubt, the originals run. The
//! loader is started afresh even for a process with no stand-ins, to give it back its static TLS.
//!
//! The crate is compiled twice: as a library for hotcold, and by `build.rs` as the module.

#![cfg_attr(not(test), no_std)]

mod debugger;
#[cfg(module)]
mod freestanding;
mod hook;
mod image;
mod restart;
mod system;
pub mod table;
mod variable;

pub use hook::find_open;
pub use restart::start;

/// The shared object that `LD_AUDIT` is to name.
#[cfg(not(module))]
pub const MODULE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/module.so"));
