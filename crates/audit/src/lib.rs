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
//! The crate is compiled twice: as a library for hotcold, and by `build.rs` as the module. On a host
//! that has no folder in `arch`, the module is empty and no loader is known, so nothing is swapped.

#![cfg_attr(not(test), no_std)]

#[cfg(supported)]
mod arch;
#[cfg(supported)]
mod debugger;
#[cfg(module)]
mod freestanding;
#[cfg(supported)]
mod hook;
#[cfg(supported)]
mod image;
#[cfg(supported)]
mod restart;
#[cfg(supported)]
mod system;
pub mod table;
#[cfg(supported)]
mod variable;

#[cfg(supported)]
pub use {arch::find_open, restart::start};

/// No loader is known on this host.
#[cfg(not(supported))]
pub fn find_open(_code: &[u8]) -> Option<usize> {
    None
}

/// The shared object that `LD_AUDIT` is to name.
#[cfg(not(module))]
pub const MODULE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/module.so"));
