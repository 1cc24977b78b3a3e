//! The records of a 64-bit, little-endian ELF file.

use object::{LittleEndian, elf, pod};

pub const LE: LittleEndian = LittleEndian;
pub type FileHeader = elf::FileHeader64<LittleEndian>;
pub type ProgramHeader = elf::ProgramHeader64<LittleEndian>;
pub type SectionHeader = elf::SectionHeader64<LittleEndian>;
pub type Symbol = elf::Sym64<LittleEndian>;
pub type Dynamic = elf::Dyn64<LittleEndian>;

/// As many whole records as `bytes` holds.
pub fn records<T: pod::Pod>(bytes: &[u8]) -> &[T] {
    pod::slice_from_bytes(bytes, bytes.len() / size_of::<T>()).map_or(&[], |(records, _)| records)
}

/// The string at an offset in a string table, without the zero that ends it.
pub fn string_at(strings: &[u8], offset: u32) -> &[u8] {
    let rest = strings.get(offset as usize..).unwrap_or_default();
    &rest[..memchr::memchr(0, rest).unwrap_or(rest.len())]
}
