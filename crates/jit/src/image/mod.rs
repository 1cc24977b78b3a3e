//! The image: a program as an ELF file that has all but the bodies of its functions.
//!
//! The command executes it, and a host program loads it as a shared library. So the system's own
//! loader binds symbols in both directions, sets up thread-locals and protects constants.
//!
//! ```text
//! headers | stubs, runtime | constants, GOT | variables | session | large variables | dynamic tables
//! ```
//!
//! The bitcode, the [`Program`], their two offsets and a checksum follow in the file, unloaded.

mod builder;
mod elf;
mod imports;
mod libcalls;
mod startup;
pub mod stubs;
mod variables;

use std::ffi::OsString;

pub use builder::{Recipe, build};
use xxhash_rust::xxh3::xxh3_64;

use crate::input::Bitcode;
use crate::program::Program;

pub struct Image {
    pub bytes: &'static [u8],
    pub program: Program,
    pub bitcode: Bitcode,
    pub checksum: u64,
}

impl Image {
    fn seal(mut file: Vec<u8>, bitcode: &Bitcode, program: Program) -> Self {
        let bitcode_start = file.len() as u64;
        file.extend(bitcode.bytes);
        let program_start = file.len() as u64;
        let mut file = postcard::to_extend(&program, file).expect("a program has only plain fields");
        file.extend([bitcode_start, program_start].map(u64::to_le_bytes).as_flattened());
        let checksum = xxh3_64(&file);
        file.extend(checksum.to_le_bytes());
        Self { bytes: file.leak(), program, bitcode: bitcode.clone(), checksum }
    }

    /// `None` if the file is damaged.
    pub fn open(bytes: Vec<u8>) -> Option<Self> {
        let bytes = &*bytes.leak();
        let (program, bitcode, checksum) = Self::parse(bytes)?;
        Some(Self { bytes, bitcode: Bitcode { name: program.name.clone(), bytes: bitcode }, program, checksum })
    }

    /// The program, the bitcode and the checksum.
    pub fn parse(bytes: &[u8]) -> Option<(Program, &[u8], u64)> {
        let last_word = |bytes| <[u8]>::split_last_chunk(bytes).map(|(rest, word)| (rest, u64::from_le_bytes(*word)));
        let (rest, checksum) = last_word(bytes).filter(|&(rest, checksum)| xxh3_64(rest) == checksum)?;
        let (rest, program_start) = last_word(rest)?;
        let (rest, bitcode_start) = last_word(rest)?;
        let (rest, program) = rest.split_at_checked(program_start as usize)?;
        Some((postcard::from_bytes(program).ok()?, rest.get(bitcode_start as usize..)?, checksum))
    }
}

/// An ELF file that does nothing but need these libraries.
pub fn needing(libraries: Vec<OsString>) -> Vec<u8> {
    let mut file = elf::File::new([0; 3]);
    file.needed = libraries;
    file.finish().expect("the dynamic section has room").0
}
