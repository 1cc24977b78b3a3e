//! An LLVM 22 pass plugin that outlines cold code and inlines guards. See docs/plugin.md.
//!
//! `host` is the way in. `split` and `partial` decide what moves, `extract` moves it, and `ir` is
//! the only module that calls LLVM.

mod cfg;
mod extract;
mod heat;
mod host;
mod ir;
mod movable;
mod names;
mod options;
mod partial;
mod report;
mod size;
mod split;
