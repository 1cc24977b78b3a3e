//! Formats 1 and 3: a header, a list of probes, and the words that a running program counts in.
//!
//! The probes name addresses of the input file, so a profile can be read without knowing how the
//! program was instrumented.

use crate::fingerprint::Fingerprint;
use crate::format::{Error, MAGIC, SHORT};
use crate::profile::{Arrival, COUNT_CAP, Profile, Transfer};
use hotcold_ids::InputAddr;
use xxhash_rust::xxh3::xxh3_64;

pub const VERSION: u32 = 3;
/// It is the same, but that its program never set [`CODE_CHANGED_WORD`].
pub const FIRST_VERSION: u32 = 1;
const HEADER_BYTES: usize = 64;
/// The words start at a multiple of this, so that a program can map them.
pub const PAGE_BYTES: usize = 4096;
/// Words before those of the first probe. Word 0 is the clock that stamps first runs.
pub const RESERVED_WORDS: u32 = 8;
/// A reserved word that is set in the file of a training, which nobody else knows and so nobody
/// shortens. The program then needs no handler of SIGBUS. It is zero in every profile that is kept.
pub const PRIVATE_WORD: u32 = 3;
/// A reserved word that the program sets if its code was changed or made writable.
pub const CODE_CHANGED_WORD: u32 = 4;
/// How many targets an indirect call or jump remembers.
pub const TARGET_SLOTS: u32 = 4;
const CHECKED_HEADER_BYTES: usize = 48;

/// One thing that is counted. Addresses are those of the input file, and at least 3.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probe {
    /// A function is entered. Its words are the count and the clock at the first run.
    Entry { at: InputAddr },
    /// A function's old entry has no jump to its copy, so calls through pointers are not counted. It has no words.
    Unforwarded { at: InputAddr },
    /// A block is reached by something other than a branch of its function.
    Arrival { at: InputAddr },
    /// The branch at `from` goes on to `to`.
    Edge { from: InputAddr, to: InputAddr },
    /// An indirect call or jump. Its words are pairs of a target and a count.
    Indirect { at: InputAddr },
}

impl Probe {
    pub fn words(self) -> u32 {
        match self {
            Self::Entry { .. } => 2,
            Self::Unforwarded { .. } => 0,
            Self::Arrival { .. } | Self::Edge { .. } => 1,
            Self::Indirect { .. } => 2 * TARGET_SLOTS,
        }
    }

    fn encode(self) -> u64 {
        let (from, to) = match self {
            Self::Entry { at } => (0, at.get()),
            Self::Arrival { at } => (1, at.get()),
            Self::Unforwarded { at } => (2, at.get()),
            Self::Edge { from, to } => (from.get(), to.get()),
            Self::Indirect { at } => (at.get(), 0),
        };
        u64::from(from) | u64::from(to) << 32
    }

    fn decode(record: u64) -> Self {
        match (record as u32, (record >> 32) as u32) {
            (0, at) => Self::Entry { at: InputAddr::new(at) },
            (1, at) => Self::Arrival { at: InputAddr::new(at) },
            (2, at) => Self::Unforwarded { at: InputAddr::new(at) },
            (at, 0) => Self::Indirect { at: InputAddr::new(at) },
            (from, to) => Self::Edge { from: InputAddr::new(from), to: InputAddr::new(to) },
        }
    }
}

/// A profile before any run: `description`, followed by zeros up to `file_bytes`.
pub struct Blank {
    pub description: Vec<u8>,
    pub words_offset: u64,
    pub file_bytes: u64,
}

impl Blank {
    pub fn new(input: Fingerprint, probes: impl Iterator<Item = Probe>) -> Self {
        let mut description = vec![0; HEADER_BYTES];
        let mut words = u64::from(RESERVED_WORDS);
        for probe in probes {
            description.extend(probe.encode().to_le_bytes());
            words += u64::from(probe.words());
        }
        let (header, records) = description.split_at_mut(HEADER_BYTES);
        header[..8].copy_from_slice(MAGIC);
        header[8..12].copy_from_slice(&VERSION.to_le_bytes());
        header[16..32].copy_from_slice(&input.to_bytes());
        header[32..40].copy_from_slice(&(records.len() as u64 / 8).to_le_bytes());
        header[40..48].copy_from_slice(&words.to_le_bytes());
        let sums = checksums(header, records);
        header[CHECKED_HEADER_BYTES..].copy_from_slice(&sums);
        let words_offset = description.len().next_multiple_of(PAGE_BYTES) as u64;
        let file_bytes = words_offset + (words * 8).next_multiple_of(PAGE_BYTES as u64);
        Self { description, words_offset, file_bytes }
    }

    pub fn has_probe(&self, probe: Probe) -> bool {
        self.description[HEADER_BYTES..].as_chunks().0.contains(&probe.encode().to_le_bytes())
    }

    /// The end of the header, by which a running program knows its own profile.
    pub fn checksums(&self) -> &[u8] {
        &self.description[CHECKED_HEADER_BYTES..HEADER_BYTES]
    }
}

fn checksums(header: &[u8], records: &[u8]) -> [u8; 16] {
    (u128::from(xxh3_64(&header[..CHECKED_HEADER_BYTES])) | u128::from(xxh3_64(records)) << 64).to_le_bytes()
}

pub fn parse(file: &[u8]) -> Result<Profile, Error> {
    let (words, _) = file.as_chunks::<8>();
    let header = words.first_chunk::<8>().ok_or(SHORT)?.map(u64::from_le_bytes);
    let records = words[8..].get(..header[4] as usize).ok_or(SHORT)?;
    if checksums(file, records.as_flattened()) != file[CHECKED_HEADER_BYTES..HEADER_BYTES] {
        return Err(Error::Damaged("its checksum is wrong"));
    }
    let counters = words.get((8 + records.len()).next_multiple_of(PAGE_BYTES / 8)..).ok_or(SHORT)?;
    let changed_own_code = counters.get(CODE_CHANGED_WORD as usize).is_some_and(|&word| word != [0; 8]);
    let mut counters = counters.get(RESERVED_WORDS as usize..header[5] as usize).ok_or(SHORT)?;

    let input = Fingerprint::from_bytes((u128::from(header[2]) | u128::from(header[3]) << 64).to_le_bytes());
    let mut profile = Profile { changed_own_code, ..Profile::new(input) };
    let (mut forwarded, mut seen_unforwarded) = (Vec::new(), Vec::new());
    for &record in records {
        let probe = Probe::decode(u64::from_le_bytes(record));
        let words = counters.split_off(..probe.words() as usize).ok_or(SHORT)?;
        match probe {
            Probe::Entry { at } => forwarded.push(at),
            Probe::Unforwarded { at } => drop(forwarded.pop_if(|last| *last == at)),
            Probe::Indirect { .. } => {
                let targets = words.iter().step_by(2).map(|&target| u64::from_le_bytes(target));
                seen_unforwarded
                    .extend(targets.filter(|target| target >> 32 == 1).map(|target| InputAddr::new(target as u32)));
            }
            _ => {}
        }
        if !words.is_empty() {
            profile.add_probe(probe, words);
        }
    }
    forwarded.sort_unstable();
    profile.changed_own_code |= seen_unforwarded.iter().any(|target| forwarded.binary_search(target).is_ok());
    profile.arrivals.sort_by_key(|arrival| arrival.at);
    profile.edges.sort_by_key(|edge| edge.from);
    profile.indirect.sort_by_key(|call| call.from);
    Ok(profile)
}

impl Profile {
    /// The entries of the functions that had counters, sorted. Only a file of this format, and of `input`, tells.
    pub fn instrumented_entries(file: &[u8], input: Fingerprint) -> Option<Vec<InputAddr>> {
        let (words, _) = file.as_chunks::<8>();
        let header = words.first_chunk::<8>()?;
        let is_live = [FIRST_VERSION, VERSION].iter().any(|version| header[1].starts_with(&version.to_le_bytes()));
        if !is_live || header[2..4].as_flattened() != input.to_bytes() {
            return None;
        }
        let records = words[8..].get(..u64::from_le_bytes(header[4]) as usize)?;
        let probes = records.iter().map(|&record| Probe::decode(u64::from_le_bytes(record)));
        let mut entries: Vec<InputAddr> =
            probes.filter_map(|probe| if let Probe::Entry { at } = probe { Some(at) } else { None }).collect();
        entries.sort_unstable();
        Some(entries)
    }

    fn add_probe(&mut self, probe: Probe, words: &[[u8; 8]]) {
        // Racing threads can take a target's count below zero.
        let count_at = |index: usize| (i64::from_le_bytes(words[index]).max(0) as u64).min(COUNT_CAP);
        let count = count_at(0);
        match probe {
            Probe::Indirect { at } => {
                for slot in (0..words.len()).step_by(2).filter(|&slot| count_at(slot + 1) > 0) {
                    let to = InputAddr::new(u64::from_le_bytes(words[slot]) as u32);
                    self.indirect.push(Transfer { from: at, to, count: count_at(slot + 1) });
                }
            }
            _ if count == 0 => {}
            Probe::Unforwarded { .. } => {}
            Probe::Entry { at } => self.arrivals.push(Arrival { at, count, first_run: Some(count_at(1)) }),
            Probe::Arrival { at } => self.arrivals.push(Arrival { at, count, first_run: None }),
            Probe::Edge { from, to } => self.edges.push(Transfer { from, to, count }),
        }
    }
}
