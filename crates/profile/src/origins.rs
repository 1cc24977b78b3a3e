//! The map from new code to the old code that it stands for. It is stored in the output, so that
//! samples and debug information can be carried from one to the other.
//!
//! The section holds a version byte and the input's fingerprint. Then, for each fragment: its
//! address in four bytes, the number of its runs, and the runs. All numbers but the address are
//! LEB128. A run is its length times eight, plus four if `inlined_at` changes, plus its kind; the
//! signed distance of its old address from where the run before it ended; and `inlined_at`, if that
//! changes, with zero for none.

use crate::fingerprint::Fingerprint;
use gimli::leb128::write::Leb128;
use gimli::{EndianSlice, LittleEndian, Reader};
use hotcold_ids::{InputAddr, OutputAddr};
use std::ops::Range;

pub const SECTION: &str = ".hotcold.origins";
const VERSION: u8 = 1;
const CALL_CHANGES: u64 = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OriginKind {
    /// The old instructions, each at its old distance from the start of the run.
    Copied,
    /// All of the run does the work of the one old instruction.
    Replaced,
    /// Padding, or a jump that the input lacks, on the way to the old instruction.
    #[default]
    Added,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub old: InputAddr,
    pub kind: OriginKind,
    /// For a callee's code in its caller's copy, the old call that it stands in for.
    pub inlined_at: Option<InputAddr>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    pub new: Range<OutputAddr>,
    pub origin: Origin,
}

impl Run {
    /// The old address for a new one in the run.
    pub fn old_address(&self, new: OutputAddr) -> InputAddr {
        let distance = if self.origin.kind == OriginKind::Copied { new - self.new.start } else { 0 };
        self.origin.old.wrapping_add_signed(distance as i32)
    }
}

pub struct Origins {
    pub input: Fingerprint,
    /// By address. Together they cover every fragment.
    pub runs: Vec<Run>,
    /// By address.
    pub fragments: Vec<Range<OutputAddr>>,
}

impl Origins {
    /// `None` if the section is damaged, or of another version.
    pub fn parse(section: &[u8]) -> Option<Self> {
        let (input, rest) = section.strip_prefix(&[VERSION])?.split_first_chunk()?;
        let mut origins = Self { input: Fingerprint::from_bytes(*input), runs: Vec::new(), fragments: Vec::new() };
        let mut reader = EndianSlice::new(rest, LittleEndian);
        while !reader.is_empty() {
            let start = OutputAddr::new(reader.read_u32().ok()?);
            origins.fragments.push(start..read_runs(&mut reader, start, &mut origins.runs)?);
        }
        origins.runs.sort_by_key(|run| run.new.start);
        origins.fragments.sort_unstable_by_key(|fragment| fragment.start);
        Some(origins)
    }

    pub fn run_at(&self, new: OutputAddr) -> Option<&Run> {
        self.runs.get(self.runs.partition_point(|run| run.new.end <= new)).filter(|run| run.new.contains(&new))
    }
}

/// Adds the runs of a fragment at `start`, and returns its end.
fn read_runs(reader: &mut EndianSlice<LittleEndian>, start: OutputAddr, runs: &mut Vec<Run>) -> Option<OutputAddr> {
    let (mut new, mut old, mut inlined_at) = (start, 0u32, None);
    for _ in 0..reader.read_uleb128().ok()? {
        let head = reader.read_uleb128().ok()?;
        let (length, kind) = (u32::try_from(head >> 3).ok()?, head as usize & 3);
        let kind = *[OriginKind::Copied, OriginKind::Replaced, OriginKind::Added].get(kind)?;
        old = old.wrapping_add(reader.read_sleb128().ok()? as u32);
        if head & CALL_CHANGES != 0 {
            inlined_at = Some(reader.read_uleb128_u32().ok()?).filter(|&call| call != 0).map(InputAddr::new);
        }
        let end = OutputAddr::new(new.get().checked_add(length)?);
        runs.push(Run { new: new..end, origin: Origin { old: InputAddr::new(old), kind, inlined_at } });
        (new, old) = (end, old.wrapping_add(length));
    }
    Some(new)
}

/// The runs, by address, from each fragment's address and encoded runs.
pub fn decode<'f>(fragments: impl IntoIterator<Item = (OutputAddr, &'f [u8])>) -> Vec<Run> {
    let mut runs = Vec::new();
    for (start, encoded) in fragments {
        read_runs(&mut EndianSlice::new(encoded, LittleEndian), start, &mut runs);
    }
    runs.sort_by_key(|run| run.new.start);
    runs
}

/// The runs of a fragment of `size` bytes, from the offsets at which they start.
pub fn encode_runs(starts: &[(u32, Origin)], size: u32) -> Vec<u8> {
    let mut out = Vec::with_capacity(3 * starts.len());
    out.extend_from_slice(Leb128::unsigned(starts.len() as u64).bytes());
    let ends = starts.iter().skip(1).map(|next| next.0).chain([size]);
    let (mut old, mut inlined_at) = (0, None);
    for (&(start, origin), end) in starts.iter().zip(ends) {
        let changes = origin.inlined_at != inlined_at;
        out.extend_from_slice(
            Leb128::unsigned(u64::from(end - start) << 3 | (u64::from(changes) * CALL_CHANGES) | origin.kind as u64)
                .bytes(),
        );
        out.extend_from_slice(Leb128::signed(i64::from(origin.old.get()) - i64::from(old)).bytes());
        if changes {
            out.extend_from_slice(Leb128::unsigned(origin.inlined_at.map_or(0, u64::from)).bytes());
        }
        (old, inlined_at) = (origin.old.get().wrapping_add(end - start), origin.inlined_at);
    }
    out
}

/// The section, from each fragment's address and encoded runs.
pub fn section<'f>(input: Fingerprint, fragments: impl Iterator<Item = (OutputAddr, &'f [u8])>) -> Vec<u8> {
    let mut out = [&[VERSION][..], &input.to_bytes()].concat();
    for (address, runs) in fragments {
        out.extend(address.get().to_le_bytes());
        out.extend(runs);
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_written_is_read_back() {
        let starts = [
            (0, Origin { old: InputAddr::new(0x5000), kind: OriginKind::Copied, inlined_at: None }),
            (
                7,
                Origin {
                    old: InputAddr::new(0x1000),
                    kind: OriginKind::Copied,
                    inlined_at: Some(InputAddr::new(0x5007)),
                },
            ),
            (300, Origin { old: InputAddr::new(0x500c), kind: OriginKind::Replaced, inlined_at: None }),
        ];
        let new = OutputAddr::new;
        let (input, runs) = (Fingerprint::of(b"input"), encode_runs(&starts, 305));
        let written = section(input, [(new(0x9000), &runs[..]), (new(0x8000), &runs[..])].into_iter());
        let read = Origins::parse(&written).unwrap();
        assert_eq!(
            (read.input, &read.fragments[..]),
            (input, &[new(0x8000)..new(0x8131), new(0x9000)..new(0x9131)][..])
        );
        let old = |at| {
            let run = read.run_at(new(at))?;
            Some((run.old_address(new(at)).get(), run.origin.inlined_at.map(|call| call.get())))
        };
        assert_eq!(old(0x8003), Some((0x5003, None)));
        assert_eq!(old(0x9008), Some((0x1001, Some(0x5007))));
        assert_eq!(old(0x9130), Some((0x500c, None)));
        assert_eq!(old(0x8131), None);
        assert!(Origins::parse(&written[..written.len() - 1]).is_none());
    }
}
