//! The ways to give a command one file where it asks for another.

pub mod environment;
mod idle_module;
pub mod loader;
mod module;
pub mod mount;
pub mod placeholder;

use std::path::Path;

#[derive(Clone, Copy)]
pub struct Swap<'a> {
    pub original: &'a Path,
    pub stand_in: &'a Path,
}
