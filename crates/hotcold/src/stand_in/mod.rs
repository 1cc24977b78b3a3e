//! Gives an unchanged command one file (the stand-in) wherever it asks for another (the original).
//!
//! A user who may mount gets bind mounts in a private namespace (`mount`). Anyone else gets a module in
//! glibc's dynamic loader (`loader`). `docs/stand-ins.md` says what each reaches.

pub mod choice;
mod environment;
pub mod loader;
mod module;
pub mod mount;
mod placeholder;
pub mod swap;
pub mod unused;
mod x86_64;
