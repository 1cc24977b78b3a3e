//! Reads what `perf record` writes, to a file or to a pipe.

mod compressed;
mod damage;

pub use damage::Damaged;

use crate::collector::Collector;
use crate::recording::{BuildId, Recording};
use crate::records::{Bytes, Layout, Record};
use compressed::Decompressor;
use damage::{BAD_RECORD, SHORT};
use hotcold_isa::Arch;
use rustc_hash::FxHashMap;
use std::path::PathBuf;

const MAGIC: &[u8] = b"PERFILE2";
const PIPE_HEADER_BYTES: u64 = 16;
const FEATURE_BUILD_IDS: u32 = 2;
/// In the `misc` of a build id's record.
const HAS_SIZE: u16 = 1 << 15;
/// A round is ended after so many bytes, which bounds the memory where none are marked.
const LONGEST_ROUND: usize = 64 << 20;

/// The numbers of a sample's registers are read as this architecture's. The file's own word on that is not consulted,
/// as the registers are only used for a sampled file of an architecture that hotcold knows, and it knows no other.
const RECORDED_ON: Arch = Arch::X86_64;

/// The records that perf adds to the kernel's.
const ATTRIBUTES: u32 = 64;
const TRACING_DATA: u32 = 66;
const BUILD_ID: u32 = 67;
const FINISHED_ROUND: u32 = 68;
const AUXTRACE: u32 = 71;
const COMPRESSED: u32 = 81;
const COMPRESSED_PADDED: u32 = 83;

pub fn has_magic(file: &[u8]) -> bool {
    file.starts_with(MAGIC)
}

pub fn read(file: &[u8]) -> Result<Recording, Damaged> {
    let mut reader = Reader::default();
    let (mut data, is_complete) = reader.header(file).ok_or(SHORT)?;
    let mut decompressor: Option<Decompressor> = None;
    while let Some(record) = Record::take(&mut data) {
        let mut body = Bytes(record.body);
        match record.kind {
            COMPRESSED | COMPRESSED_PADDED => {
                let size = if record.kind == COMPRESSED { Some(record.body.len() as u64) } else { body.u64() };
                let payload = size.and_then(|size| body.take(size)).ok_or(BAD_RECORD)?;
                decompressor.get_or_insert_default().feed(payload, |record| reader.record(record))?;
            }
            // The decompressor holds records back, so the marks do not fit them.
            FINISHED_ROUND if decompressor.is_none() => reader.end_round(),
            TRACING_DATA => drop(body.u32().and_then(|size| data.take(size.into())).ok_or(SHORT)?),
            AUXTRACE => drop(body.u64().and_then(|size| data.take(size)).ok_or(SHORT)?),
            _ => reader.record(record)?,
        }
    }
    if is_complete && !data.0.is_empty() {
        return Err(BAD_RECORD);
    }
    decompressor.map_or(Ok(()), |rest| rest.finish(|record| reader.record(record)))?;
    let mut recording = reader.collector.finish();
    for identity in recording.files.iter_mut().map(|file| &mut file.identity) {
        identity.build_id = identity.build_id.or(reader.build_ids.get(&identity.path).copied());
    }
    Ok(recording)
}

#[derive(Default)]
struct Reader {
    first_layout: Option<Layout>,
    /// By id, for the events after the first.
    layouts: FxHashMap<u64, Layout>,
    build_ids: FxHashMap<PathBuf, BuildId>,
    collector: Collector,
    round_bytes: usize,
}

impl Reader {
    /// Reads all but the records. Returns those, and whether perf lived to say where they end.
    fn header<'a>(&mut self, file: &'a [u8]) -> Option<(Bytes<'a>, bool)> {
        let from = |offset: u64| Some(Bytes(file.get(usize::try_from(offset).ok()?..)?));
        let section = |table: &mut Bytes| from(table.u64()?)?.take(table.u64()?).map(Bytes);
        let mut header = Bytes(file.strip_prefix(MAGIC)?);
        if header.u64()? == PIPE_HEADER_BYTES {
            return Some((header, true));
        }
        let (entry_bytes, mut events) = (header.u64()?, section(&mut header)?);
        let mut id_bytes = 0;
        while !events.0.is_empty() {
            let (attributes, ids) = (events.take(entry_bytes.checked_sub(16)?)?, section(&mut events)?);
            // Lists that overlap could make the work quadratic.
            id_bytes = Some(id_bytes + ids.0.len()).filter(|&sum| sum <= file.len())?;
            self.add_event(attributes, ids);
        }
        let (start, size) = (header.u64()?, header.u64()?);
        let mut rest = from(start)?;
        if size == 0 {
            return Some((rest, false));
        }
        let data = Bytes(rest.take(size)?);
        // Behind the data, each feature that is present has its place in a table.
        let features = header.words(2).and_then(|_| header.u64())?;
        if features >> FEATURE_BUILD_IDS & 1 == 1 {
            rest.words(2 * u64::from((features % (1 << FEATURE_BUILD_IDS)).count_ones()))?;
            let mut list = section(&mut rest)?;
            while !list.0.is_empty() {
                self.add_build_id(Record::take(&mut list)?)?;
            }
        }
        Some((data, true))
    }

    fn add_event(&mut self, attributes: &[u8], mut ids: Bytes) {
        let layout = Layout::new(attributes, Some(RECORDED_ON));
        match self.first_layout {
            None => self.first_layout = Some(layout),
            Some(_) => self.layouts.extend(std::iter::from_fn(|| ids.u64()).map(|id| (id, layout))),
        }
    }

    fn add_build_id(&mut self, record: Record) -> Option<()> {
        let mut body = Bytes(record.body);
        let field = body.u32().and_then(|_process| body.take(24))?;
        let size = if record.misc & HAS_SIZE != 0 { field[20].min(20) } else { 20 };
        self.build_ids.extend(BuildId::new(&field[..size.into()]).map(|id| (body.path().into(), id)));
        Some(())
    }

    fn record(&mut self, record: Record) -> Result<(), Damaged> {
        match record.kind {
            ATTRIBUTES => {
                let mut body = Bytes(record.body);
                let attributes = Bytes(record.body).u64().and_then(|first| body.take(first >> 32));
                self.add_event(attributes.ok_or(BAD_RECORD)?, body);
            }
            BUILD_ID => self.add_build_id(record).ok_or(BAD_RECORD)?,
            ..ATTRIBUTES => {
                let first = self.first_layout.as_ref().ok_or(Damaged("it describes no event"))?;
                let layout = first.event_id(record).and_then(|id| self.layouts.get(&id)).unwrap_or(first);
                self.collector.add(layout.parse(record).ok_or(BAD_RECORD)?);
                self.round_bytes += record.body.len();
                if self.round_bytes >= LONGEST_ROUND {
                    self.end_round();
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn end_round(&mut self) {
        self.collector.end_round();
        self.round_bytes = 0;
    }
}
