//! The paths and names of glibc's loaders on x86-64. This is only data, so it compiles on any host.

mod idle_module;

use std::borrow::Cow;
use std::path::Path;

pub const SYSTEM_LOADER: &str = "/lib64/ld-linux-x86-64.so.2";
/// The usual value of the loader's token `${PLATFORM}`.
pub const PLATFORM: &str = "x86_64";
const LOADER_32: &str = "/lib/ld-linux.so.2";

/// The other values of `${PLATFORM}`, each with the module for it, if this system runs 32-bit programs.
/// Their loader would complain of a 64-bit module, so it gets one that does nothing.
pub fn other_platforms(module: &[u8]) -> Vec<(&'static str, Cow<'_, [u8]>)> {
    if !Path::new(LOADER_32).exists() {
        return Vec::new();
    }
    let (native, idle) = (Cow::Borrowed(module), Cow::from(idle_module::bytes()));
    vec![("haswell", native.clone()), ("xeon_phi", native), ("i686", idle.clone()), ("i586", idle)]
}
