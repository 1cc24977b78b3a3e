//! An LLVM 22 pass plugin that outlines cold code and inlines guards. See docs/plugin.md.
//!
//! `host` is the way in. `split` and `partial` decide what moves, `extract` moves it, and `shim`
//! adds to [`hotcold_ir`] what LLVM's C API lacks.

mod extract;
mod heat;
mod host;
mod movable;
mod names;
mod options;
mod partial;
mod report;
mod shim;
mod size;
mod spent;
mod split;
