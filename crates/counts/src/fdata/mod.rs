//! BOLT's profiles: `.fdata`, which names places by symbol and offset, and pre-aggregated text, which
//! gives addresses.
//!
//! A line of `.fdata` describes one branch: its source, its target, how often it was mispredicted, and how often it
//! was taken. Each place is a flag that tells whether a symbol follows, a name, and a hexadecimal offset:
//!
//! ```text
//! 1 main 1a 1 odd 0 0 7
//! ```
//!
//! After a line `no_lbr`, each line has one place and its number of samples instead.

mod aggregated;
mod directory;
mod error;
mod export;
mod import;
mod merge;
mod recognize;
mod symbols;
mod text;

pub use directory::write as directory;
pub use error::Error;
pub use export::{export, export_carried};
pub use import::{Imported, import};
pub use merge::Merger;
pub use recognize::{carries_names, is_fdata, is_text};
pub use symbols::functions_named;
pub use text::lines;
