//! Adds up `.fdata` files by name, as `merge-fdata` does, so they need not be of one program.

use super::error::Error;
use super::text::{self, Header, Location, Record};
use hotcold_profile::COUNT_CAP;
use rustc_hash::FxHashMap;

/// A [`Location`] whose name is a number.
type Place = (bool, u32, u64);

/// Holds each name and each branch once, however many files are added.
#[derive(Default)]
pub struct Merger {
    names: FxHashMap<Box<[u8]>, u32>,
    /// How often each was mispredicted, and seen.
    counts: FxHashMap<(Place, Option<Place>), [u64; 2]>,
    events: Option<Vec<u8>>,
    translated: bool,
    has_branches: bool,
}

impl Merger {
    pub fn add(&mut self, text: &[u8]) -> Result<(), Error> {
        let header = text::read(text, |record| {
            let key = (self.place(record.from), record.to.map(|to| self.place(to)));
            self.has_branches |= record.to.is_some();
            let sums = self.counts.entry(key).or_default();
            *sums = [(sums[0] + record.mispredicted).min(COUNT_CAP), (sums[1] + record.count).min(COUNT_CAP)];
        })?;
        self.events = self.events.take().max(header.no_branches.map(<[u8]>::to_vec));
        self.translated |= header.translated;
        if self.has_branches && self.events.is_some() { Err(Error::Mixed) } else { Ok(()) }
    }

    fn place(&mut self, location: Location) -> Place {
        let number = self.names.get(location.name).copied().unwrap_or_else(|| {
            self.names.insert(location.name.into(), self.names.len() as u32);
            self.names.len() as u32 - 1
        });
        (location.is_symbol, number, location.offset)
    }

    /// The same bytes in whatever order the files were added.
    pub fn finish(self) -> Vec<u8> {
        let mut names = vec![&[][..]; self.names.len()];
        self.names.iter().for_each(|(name, &number)| names[number as usize] = name);
        let location = |(is_symbol, name, offset): Place| Location { is_symbol, name: names[name as usize], offset };
        let mut records: Vec<_> = (self.counts.iter())
            .map(|(&(from, to), &[mispredicted, count])| Record {
                from: location(from),
                to: to.map(location),
                mispredicted,
                count,
            })
            .collect();
        records.sort_unstable_by_key(|record| (record.from, record.to));
        let mut out = Vec::new();
        Header { no_branches: self.events.as_deref(), translated: self.translated }.write(&mut out);
        records.iter().for_each(|record| record.write(&mut out));
        out
    }
}
