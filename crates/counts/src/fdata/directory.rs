//! Turns addresses into BOLT's names. A profile can carry this, and so be written as text without its file.

use super::symbols::{NAMELESS, Symbols};
use super::text::{self, Fields, Location};
use hotcold_binary::Binary;
use hotcold_binary::analysis::RegionId;
use hotcold_ids::{InputAddr, Table};
use std::ops::Range;

/// Ends the directory, after its length.
pub const MAGIC: &[u8; 8] = b"HOTNAMES";

struct Entry<'d> {
    range: Range<InputAddr>,
    /// Where the function starts of which this is a part.
    owner: InputAddr,
    name: &'d [u8],
}

/// By address.
pub struct Directory<'d>(Vec<Entry<'d>>);

/// A line for each region, to be put at the end of a profile.
pub fn write(binary: &Binary) -> Vec<u8> {
    let regions = &binary.regions;
    let mut names: Table<RegionId, _> = vec![None; regions.len()].into();
    for named in Symbols::new(&binary.elf).functions().filter(|_| binary.elf.symbols.section.is_some()) {
        if let Some(region) = regions.starting_at(named.address) {
            names[region].get_or_insert(named.numbered);
        }
    }
    let mut out = Vec::new();
    for (id, name) in names.into_iter_enumerated() {
        let (Range { start, end }, owner) = (regions.range(id), regions.range(binary.owner(id)).start);
        out.extend(format!("{start:x} {end:x} {owner:x} ").bytes());
        text::escape(&name.unwrap_or_else(|| format!("{NAMELESS}{start:x}").into_bytes()), &mut out);
        out.push(b'\n');
    }
    out.extend((out.len() as u64).to_le_bytes());
    out.extend(MAGIC);
    out
}

impl<'d> Directory<'d> {
    /// The directory at the end of `file`, if it has one.
    pub fn read(file: &'d [u8]) -> Option<Self> {
        let (rest, length) = file.strip_suffix(MAGIC)?.split_last_chunk()?;
        let lines = text::lines(&rest[rest.len().checked_sub(u64::from_le_bytes(*length) as usize)?..]);
        let entries = lines.map(|(line, rest)| {
            let mut fields = Fields { line, rest };
            let mut address = || InputAddr::checked(text::hexadecimal(fields.next()?)?);
            Some(Entry { range: address()?..address()?, owner: address()?, name: fields.next()? })
        });
        entries.collect::<Option<_>>().map(Self)
    }

    fn at(&self, address: InputAddr) -> Option<&Entry<'d>> {
        self.0
            .get(self.0.partition_point(|entry| entry.range.end <= address))
            .filter(|entry| entry.range.start <= address)
    }

    pub fn locate(&self, address: InputAddr) -> Location<'d> {
        self.at(address).map_or(Location::UNKNOWN, |entry| Location {
            is_symbol: true,
            name: entry.name,
            offset: (address - entry.range.start).into(),
        })
    }

    pub fn in_one_function(&self, first: InputAddr, second: InputAddr) -> bool {
        self.at(first).map(|entry| entry.owner) == self.at(second).map(|entry| entry.owner)
    }
}
