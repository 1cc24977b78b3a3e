//! The ways to give a command one file where it asks for another.

pub mod environment;
mod idle_module;
pub mod loader;
mod module;
pub mod mount;
pub mod placeholder;

use crate::files::Scratch;
use anyhow::Result;
use std::path::Path;

#[derive(Clone, Copy)]
pub struct Swap<'a> {
    pub original: &'a Path,
    pub stand_in: &'a Path,
}

/// A folder for temporary stand-ins. A mount's source is no secret, as every user may read
/// `/proc/PID/mountinfo`, but nor does the command need to reach it.
pub fn folder(parent: &Path) -> Result<Scratch> {
    if mount::is_privileged() { Scratch::closed(parent) } else { Scratch::new(parent) }
}
