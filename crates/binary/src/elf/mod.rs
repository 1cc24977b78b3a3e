//! A validated view of an ELF file. Once it is parsed, no header points outside the file.

mod file;
pub mod loader;
mod parse;
pub mod probes;
mod records;
pub mod relocations;
mod section;
mod symbols;

pub use file::{Elf, LOADER_TABLES, Load};
pub use records::{Dynamic, FileHeader, LE, ProgramHeader, SectionHeader, Symbol, records};
pub use section::{SECTION_PREFIX, Section};
pub use symbols::{SymbolTable, is_function, symbol_address};
