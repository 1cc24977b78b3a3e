//! The ELF header, the program headers, the sections, and the tables that the loader reads.

pub mod loader_tables;
mod names;
pub mod sections;
pub mod segments;

pub use names::Names;
