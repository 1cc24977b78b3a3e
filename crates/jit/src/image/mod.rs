//! The image: a program as an ELF file that has all but the bodies of its functions.
//!
//! The command executes it, and a host program loads it as a shared library. So the system's own
//! loader binds symbols in both directions, sets up thread-locals and protects constants.
//!
//! ```text
//! headers | stubs, runtime | constants, GOT | variables | session | large variables | dynamic tables
//! ```

mod builder;
mod elf;
mod imports;
mod libcalls;
mod recipe;
mod sealed;
mod startup;
pub mod stubs;
mod variables;

use std::ffi::OsString;

pub use builder::build;
pub use recipe::Recipe;
pub use sealed::Image;

/// An ELF file that does nothing but need these libraries.
pub fn needing(libraries: Vec<OsString>) -> Vec<u8> {
    let mut file = elf::File::new([0, 16 * libraries.len() as u64, 0]);
    file.reserve_dynamic_section(libraries.len()).expect("the dynamic section has room");
    file.needed = libraries;
    file.finish().0
}
