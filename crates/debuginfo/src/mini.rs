//! MiniDebugInfo: an ELF file with only a symbol table, compressed with xz into a section of a stripped program.

use crate::file::File;
use lzma_rust2::{XzOptions, XzReader, XzWriter};
use std::io::{Read, Write};

pub const SECTION: &str = ".gnu_debugdata";
/// Far more than the symbols of any program take.
const LIMIT_BYTES: u32 = 1 << 30;
const FAST_PRESET: u32 = 1;

/// The embedded file, or `None` if it is damaged.
pub fn unpack(program: &File) -> Option<Vec<u8>> {
    let reader = XzReader::new_mem_limit(program.section(SECTION)?.bytes, true, LIMIT_BYTES >> 12);
    let mut file = Vec::new();
    reader.take(LIMIT_BYTES.into()).read_to_end(&mut file).ok().map(|_| file)
}

pub fn pack(file: &[u8]) -> Option<Vec<u8>> {
    let mut writer = XzWriter::new(Vec::new(), XzOptions::with_preset(FAST_PRESET)).ok()?;
    writer.write_all(file).ok()?;
    writer.finish().ok()
}
