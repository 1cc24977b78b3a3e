//! Statically defined tracing (USDT) probes: a `nop` in the code, and a note that gives its address.

use super::file::Elf;
use hotcold_ids::{InputAddr, OutputAddr};

pub const SECTION: &str = ".note.stapsdt";
const NOTE_TYPE: u32 = 3;
const OWNER: &[u8; 8] = b"stapsdt\0";
const ADDRESS_OFFSET: usize = 12 + OWNER.len();

pub struct TraceProbe<'a> {
    pub at: InputAddr,
    note: &'a [u8],
}

impl TraceProbe<'_> {
    /// Appends a note for the same probe at another place. Tracers attach to all its places.
    pub fn repeat_at(&self, address: OutputAddr, notes: &mut Vec<u8>) {
        notes.resize(notes.len().next_multiple_of(4), 0);
        notes.extend(&self.note[..ADDRESS_OFFSET]);
        notes.extend(u64::from(address).to_le_bytes());
        notes.extend(&self.note[ADDRESS_OFFSET + 8..]);
    }
}

/// The file's probes, by address.
pub fn read<'a>(elf: &Elf<'a>) -> Vec<TraceProbe<'a>> {
    let mut rest = elf.section(SECTION).map_or(&[][..], |section| section.bytes);
    let mut probes = Vec::new();
    while let [name_size, size, kind, ..] = *rest.as_chunks::<4>().0 {
        let padded = |size| (u32::from_le_bytes(size) as usize).next_multiple_of(4);
        let Some(note) = rest.split_off(..12 + padded(name_size) + padded(size)) else { break };
        let address = note[12..]
            .strip_prefix(OWNER)
            .and_then(|body| InputAddr::checked(u64::from_le_bytes(*body.first_chunk()?)));
        probes.extend(address.filter(|_| u32::from_le_bytes(kind) == NOTE_TYPE).map(|at| TraceProbe { at, note }));
    }
    probes.sort_by_key(|probe| probe.at);
    probes
}
