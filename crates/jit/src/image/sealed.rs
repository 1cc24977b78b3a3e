//! A finished image. The bitcode, the [`Program`], their two offsets and a checksum follow the ELF
//! file, and are not loaded.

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
    pub fn seal(mut file: Vec<u8>, bitcode: &Bitcode, program: Program) -> Self {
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
