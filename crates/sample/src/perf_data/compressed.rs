//! The records of `perf record -z`: one zstd stream that is cut anywhere and never ended.

use super::damage::{BAD_RECORD, Damaged};
use crate::records::{Bytes, Record};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

const BAD_STREAM: Damaged = Damaged("its compressed records cannot be decoded");
/// An empty block that ends a frame, and so makes the decoder give up its window.
const LAST_BLOCK: &[u8] = &[1, 0, 0];
const BLOCK_HEADER_BYTES: usize = 3;
const REPEATED_BYTE: usize = 1;

#[derive(Default)]
pub struct Decompressor {
    decoder: FrameDecoder,
    /// The beginnings of a block and of a record, whose rest is yet to come.
    compressed: Vec<u8>,
    plain: Vec<u8>,
}

impl Decompressor {
    pub fn feed(&mut self, payload: &[u8], mut take: impl FnMut(Record) -> Result<(), Damaged>) -> Result<(), Damaged> {
        let compressed = [&self.compressed, payload].concat();
        let mut rest = &compressed[..];
        while let Some(&[low, middle, high]) = rest.first_chunk() {
            if self.decoder.is_finished() {
                self.decoder.init(&mut rest).map_err(|_| BAD_STREAM)?;
                continue;
            }
            let header = u32::from_le_bytes([low, middle, high, 0]) as usize;
            if rest.len() < BLOCK_HEADER_BYTES + if header >> 1 & 3 == REPEATED_BYTE { 1 } else { header >> 3 } {
                break;
            }
            self.block(&mut rest, &mut take)?;
        }
        self.compressed = rest.to_vec();
        Ok(())
    }

    /// perf can leave its last block unfinished, and drops that itself.
    pub fn finish(mut self, take: impl FnMut(Record) -> Result<(), Damaged>) -> Result<(), Damaged> {
        if self.decoder.is_finished() { Ok(()) } else { self.block(&mut { LAST_BLOCK }, take) }
    }

    fn block(&mut self, from: &mut &[u8], mut take: impl FnMut(Record) -> Result<(), Damaged>) -> Result<(), Damaged> {
        self.decoder.decode_blocks(from, BlockDecodingStrategy::UptoBlocks(1)).map_err(|_| BAD_STREAM)?;
        self.decoder.collect_to_writer(&mut self.plain).map_err(|_| BAD_STREAM)?;
        let mut rest = Bytes(&self.plain);
        std::iter::from_fn(|| Record::take(&mut rest)).try_for_each(&mut take)?;
        self.plain = rest.0.to_vec();
        if self.plain.len() > u16::MAX.into() { Err(BAD_RECORD) } else { Ok(()) }
    }
}
