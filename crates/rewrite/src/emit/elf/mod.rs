//! The ELF file around the new code: its segments, sections and symbols.

pub mod code_names;
pub mod edit;
pub mod headers;
pub mod room;
pub mod sections;
pub mod symbols;
pub mod write;
