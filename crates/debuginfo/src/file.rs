//! The sections of an ELF file that holds debug information, and their compression.

use crate::error::{Damage, Result};
use gimli::{EndianSlice, SectionId};
use object::elf::{self, CompressionHeader64, FileHeader64, SectionHeader64};
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian, U32, U64, pod};
use rayon::prelude::*;
use ruzstd::decoding::errors::FrameDecoderError;
use std::borrow::Cow;
use zlib_rs::adler32::{adler32, adler32_combine};
use zlib_rs::{Deflate, DeflateFlush, InflateConfig, ReturnCode};

pub const LE: LittleEndian = LittleEndian;
pub type Reader<'a> = EndianSlice<'a, gimli::LittleEndian>;

/// A section is compressed in parallel, in parts of this size.
const SHARD_BYTES: usize = 1 << 20;
/// The fastest level of zlib that fits its Huffman codes to the data.
const LEVEL: i32 = 2;
/// Compression seldom shrinks debug information by more than this factor.
const USUAL_RATIO: usize = 16;
const ZLIB_HEADER: [u8; 2] = [0x78, 0x5e];
const LAST_EMPTY_BLOCK: [u8; 2] = [3, 0];
const READ: [SectionId; 15] = [
    SectionId::DebugInfo,
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugCuIndex,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugLoc,
    SectionId::DebugLocLists,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
    SectionId::DebugTuIndex,
    SectionId::DebugTypes,
];

pub struct Section<'a> {
    pub name: &'a [u8],
    pub header: &'a SectionHeader64<LittleEndian>,
    /// As they are stored, which may be compressed.
    pub bytes: &'a [u8],
}

impl<'a> Section<'a> {
    pub fn is_compressed(&self) -> bool {
        self.header.sh_flags(LE).0 & elf::SHF_COMPRESSED.0 != 0
    }

    pub fn is_loaded(&self) -> bool {
        self.header.sh_flags(LE).0 & elf::SHF_ALLOC.0 != 0
    }

    pub fn contents(&self) -> Result<Cow<'a, [u8]>> {
        if !self.is_compressed() {
            return Ok(self.bytes.into());
        }
        let damaged = Damage::Other("a compressed section is damaged");
        let (header, stream) = pod::from_bytes::<CompressionHeader64<LittleEndian>>(self.bytes).or(Err(damaged))?;
        let size = u32::try_from(header.ch_size.get(LE)).or(Err(Damage::TooLarge))? as usize;
        // The size may be damaged, so memory is taken only as the stream proves to need it.
        let mut room = size.min(stream.len().saturating_mul(USUAL_RATIO));
        loop {
            let mut out = vec![0; room];
            let (length, is_full) = match header.ch_type.get(LE) {
                elf::ELFCOMPRESS_ZLIB => {
                    let (written, code) = zlib_rs::decompress_slice(&mut out, stream, InflateConfig::default());
                    ((code == ReturnCode::Ok).then_some(written.len()), written.len() == room)
                }
                elf::ELFCOMPRESS_ZSTD => {
                    let result = ruzstd::decoding::FrameDecoder::new().decode_all(stream, &mut out);
                    let is_full = matches!(result, Err(FrameDecoderError::TargetTooSmall));
                    (result.ok(), is_full)
                }
                _ => return Err(Damage::Other("a section is compressed by an unknown method")),
            };
            match length {
                Some(length) if length == size => return Ok(out.into()),
                None if is_full && 0 < room && room < size => room = size.min(room * 4),
                _ => return Err(damaged),
            }
        }
    }
}

pub struct File<'a> {
    pub header: &'a FileHeader64<LittleEndian>,
    pub sections: Vec<Section<'a>>,
}

impl<'a> File<'a> {
    pub fn parse(data: &'a [u8]) -> Option<Self> {
        let header = FileHeader64::<LittleEndian>::parse(data).ok()?;
        let table = header.sections(header.endian().ok()?, data).ok()?;
        let section = |header: &'a SectionHeader64<LittleEndian>| Section {
            name: table.section_name(LE, header).unwrap_or_default(),
            header,
            bytes: header.data(LE, data).unwrap_or_default(),
        };
        Some(Self { header, sections: table.iter().map(section).collect() })
    }

    /// The section of that name, if it has contents.
    pub fn section(&self, name: &str) -> Option<&Section<'a>> {
        self.sections.iter().find(|section| section.name == name.as_bytes() && !section.bytes.is_empty())
    }

    pub fn has_dwarf(&self) -> bool {
        self.section(".debug_info").or(self.section(".zdebug_info")).is_some()
    }

    /// Whether it has anything that [`crate::extend`] extends.
    pub fn describes_code(&self) -> bool {
        self.has_dwarf() || self.section(".debug_frame").is_some()
    }

    pub fn build_id(&self) -> Option<&'a [u8]> {
        let (header, rest) = self.section(".note.gnu.build-id")?.bytes.split_first_chunk::<16>()?;
        rest.get(..u32::from_le_bytes(*header[4..].first_chunk()?) as usize)
    }

    /// Sections of one name are joined, as a `.dwo` file may have one for each type.
    pub fn contents(&self, split: bool) -> Result<Contents<'a>> {
        let read = |&id: &SectionId| {
            let name = if split { id.dwo_name() } else { Some(id.name()).filter(|_| id != SectionId::DebugTypes) };
            let mut joined = Cow::<[u8]>::default();
            for section in self.sections.iter().filter(|section| Some(section.name) == name.map(str::as_bytes)) {
                match joined.is_empty() {
                    true => joined = section.contents()?,
                    false => joined.to_mut().extend_from_slice(&section.contents()?),
                }
            }
            Ok(joined)
        };
        // A `.dwo` file is read under a lock, where a thread must not take up other work.
        let contents: Result<_> =
            if split { READ.iter().map(read).collect() } else { READ.par_iter().with_max_len(1).map(read).collect() };
        contents.map(Contents)
    }
}

/// The DWARF sections, uncompressed.
pub struct Contents<'a>(Vec<Cow<'a, [u8]>>);

impl Contents<'_> {
    pub fn bytes(&self, id: SectionId) -> &[u8] {
        READ.iter().position(|&known| known == id).map_or(&[], |index| &self.0[index])
    }

    pub fn reader(&self, id: SectionId) -> Result<Reader<'_>> {
        Ok(reader(self.bytes(id)))
    }

    pub fn into_owned(self) -> Contents<'static> {
        Contents(self.0.into_iter().map(|bytes| bytes.into_owned().into()).collect())
    }
}

pub fn reader(bytes: &[u8]) -> Reader<'_> {
    EndianSlice::new(bytes, gimli::LittleEndian)
}

/// The parts of a section compressed with zlib, which every reader of compressed sections knows.
pub fn compress(bytes: &[u8]) -> Result<Vec<Cow<'static, [u8]>>> {
    let deflate = |shard: &[u8]| {
        let (mut out, mut stream) =
            (vec![0; zlib_rs::compress_bound(shard.len()) + 16], Deflate::new(LEVEL, false, 15));
        let done = stream.compress(shard, &mut out, DeflateFlush::SyncFlush).is_ok();
        out.truncate(stream.total_out() as usize);
        out.shrink_to_fit();
        (done && stream.total_in() == shard.len() as u64).then(|| (out, adler32(1, shard), shard.len() as u64))
    };
    let shards: Option<Vec<_>> = bytes.par_chunks(SHARD_BYTES).map(deflate).collect();
    let shards = shards.ok_or(Damage::Other("a section could not be compressed"))?;
    let checksum = shards.iter().fold(1, |sum, shard| adler32_combine(sum, shard.1, shard.2));
    let header = CompressionHeader64 {
        ch_type: U32::new(LE, elf::ELFCOMPRESS_ZLIB),
        ch_reserved: U32::new(LE, 0),
        ch_size: U64::new(LE, bytes.len() as u64),
        ch_addralign: U64::new(LE, 1),
    };
    let mut parts = vec![[pod::bytes_of(&header), &ZLIB_HEADER].concat().into()];
    parts.extend(shards.into_iter().map(|shard| shard.0.into()));
    parts.push([&LAST_EMPTY_BLOCK[..], &checksum.to_be_bytes()].concat().into());
    Ok(parts)
}
