//! The file from which `perf inject --jit` learns of compiled code.
//!
//! The format is in the kernel's `tools/perf/Documentation/jitdump-specification.txt`. perf finds
//! the file because this process maps it, and gives the code to the process that each record names.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use gimli::{DebugLine, DebugLineOffset, LittleEndian};

use crate::error::{Error, Result};
use crate::link::Object;
use crate::sys::now;

const MAGIC: u32 = 0x4A69_5444;
const CODE_LOAD: u32 = 0;
const CODE_DEBUG_INFO: u32 = 2;

pub struct Jitdump {
    file: File,
    /// The program's process.
    process: u32,
    count: u64,
}

impl Jitdump {
    pub fn create(folder: &Path, process: u32) -> Result<Self> {
        let path = folder.join(format!("jit-{}.dump", std::process::id()));
        let create = || {
            let mut file = OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(&path)?;
            let words = [MAGIC, 1, 40, object::elf::EM_X86_64.0.into(), 0, process].map(u32::to_le_bytes);
            file.write_all(&[words.as_flattened(), &now().to_le_bytes(), &[0; 8]].concat())?;
            // SAFETY: the mapping is never read.
            std::mem::forget(unsafe { memmap2::MmapOptions::new().map_exec(&file) }?);
            Ok(Self { file, process, count: 0 })
        };
        create().map_err(|error: std::io::Error| Error::Unwritable {
            path: path.display().to_string(),
            cause: error.to_string(),
        })
    }

    fn record(&mut self, kind: u32, body: &[u8]) {
        let header = [kind, 16 + body.len() as u32].map(u32::to_le_bytes);
        self.file.write_all(&[header.as_flattened(), &now().to_le_bytes(), body].concat()).ok();
    }

    /// `address` is absolute.
    pub fn add(&mut self, name: &str, address: u64, code: &[u8], object: &Object) {
        if let Some((count, rows)) = lines(object, address) {
            self.record(CODE_DEBUG_INFO, &[[address, count].map(u64::to_le_bytes).as_flattened(), &rows].concat());
        }
        let thread = [self.process; 2].map(u32::to_le_bytes);
        let place = [address, address, code.len() as u64, self.count].map(u64::to_le_bytes);
        self.record(CODE_LOAD, &[thread.as_flattened(), place.as_flattened(), name.as_bytes(), b"\0", code].concat());
        self.count += 1;
    }
}

/// The number of rows in the object's line table, and their records. Unrelocated, its addresses
/// count from the start of the function.
fn lines(object: &Object, address: u64) -> Option<(u64, Vec<u8>)> {
    let table = DebugLine::new(object.section(".debug_line")?.1, LittleEndian);
    let mut rows = table.program(DebugLineOffset(0), 8, None, None).ok()?.rows();
    let (mut count, mut out) = (0, Vec::new());
    let text = |value| match value {
        gimli::AttributeValue::String(text) => gimli::EndianSlice::slice(&text),
        _ => &[][..],
    };
    while let Some((header, row)) = rows.next_row().ok()? {
        let (Some(line), Some(file)) = (row.line(), row.file(header)) else { continue };
        out.extend([(address + row.address()).to_le_bytes(), line.get().to_le_bytes()].as_flattened());
        let folder = file.directory(header).map_or(&[][..], text);
        out.extend([folder, if folder.is_empty() { b"" } else { b"/" }, text(file.path_name()), b"\0"].concat());
        count += 1;
    }
    (count > 0).then_some((count, out))
}
