//! Format 2: any profile, as seven sorted lists of LEB128 numbers under one checksum.

use crate::fingerprint::Fingerprint;
use crate::format::{Error, MAGIC, SHORT};
use crate::profile::{Arrival, COUNT_CAP, Profile, Sample, Transfer};
use gimli::leb128::write::Leb128;
use hotcold_ids::InputAddr;
use xxhash_rust::xxh3::xxh3_64;

pub const VERSION: u32 = 2;
const FINGERPRINT_AT: usize = 16;
const OUT_OF_RANGE: Error = Error::Damaged("a number is out of range");

/// An address, a number whose meaning depends on the list, and a count.
type Row = (InputAddr, u64, u64);

impl Profile {
    /// The file of format 2. Profiles that are equal once normalized give the same bytes.
    pub fn into_bytes(mut self) -> Vec<u8> {
        self.normalize();
        let mut file = [&MAGIC[..], &u64::from(VERSION).to_le_bytes(), &self.input.to_bytes()].concat();
        let rank = |arrival: &Arrival| arrival.first_run.map_or(0, |rank| rank.min(COUNT_CAP) + 1);
        write_list(&mut file, self.arrivals.iter().map(|arrival| (arrival.at, rank(arrival), arrival.count)));
        write_list(&mut file, self.samples.iter().map(|sample| (sample.at, 0, sample.count)));
        for list in self.transfers() {
            let distance = |transfer: &Transfer| transfer.to.get().wrapping_sub(transfer.from.get()).into();
            write_list(&mut file, list.iter().map(|transfer| (transfer.from, distance(transfer), transfer.count)));
        }
        file.extend(xxh3_64(&file).to_le_bytes());
        file
    }
}

fn write_list(file: &mut Vec<u8>, rows: impl ExactSizeIterator<Item = Row>) {
    write_number(file, rows.len() as u64);
    let mut previous = InputAddr::ZERO;
    for (address, detail, count) in rows {
        [u64::from(address - previous), detail, count].into_iter().for_each(|number| write_number(file, number));
        previous = address;
    }
}

fn write_number(file: &mut Vec<u8>, number: u64) {
    file.extend_from_slice(Leb128::unsigned(number).bytes());
}

pub fn parse(file: &[u8]) -> Result<Profile, Error> {
    let (content, checksum) = file.split_last_chunk().ok_or(SHORT)?;
    let (input, mut rest) = content.get(FINGERPRINT_AT..).and_then(<[u8]>::split_first_chunk).ok_or(SHORT)?;
    if xxh3_64(content) != u64::from_le_bytes(*checksum) {
        return Err(Error::Damaged("it is cut short, or its checksum is wrong"));
    }
    let mut profile = Profile::new(Fingerprint::from_bytes(*input));
    profile.arrivals = read_list(&mut rest, |(at, rank, count)| Arrival { at, count, first_run: rank.checked_sub(1) })?;
    profile.samples = read_list(&mut rest, |(at, _, count)| Sample { at, count })?;
    for list in profile.transfers_mut() {
        let transfer =
            |(from, distance, count): Row| Transfer { from, to: from.wrapping_add_signed(distance as i32), count };
        *list = read_list(&mut rest, transfer)?;
    }
    if !rest.is_empty() {
        return Err(Error::Damaged("bytes follow its last list"));
    }
    profile.normalize();
    Ok(profile)
}

fn read_list<T>(rest: &mut &[u8], entry: impl Fn(Row) -> T) -> Result<Vec<T>, Error> {
    let mut address = 0;
    (0..read_number(rest)?)
        .map(|_| {
            address = u32::try_from(u64::from(address) + read_number(rest)?).map_err(|_| OUT_OF_RANGE)?;
            Ok(entry((InputAddr::new(address), read_number(rest)?, read_number(rest)?)))
        })
        .collect()
}

/// Eight bytes hold more than any count.
fn read_number(rest: &mut &[u8]) -> Result<u64, Error> {
    let mut number = 0;
    for shift in (0..56).step_by(7) {
        let byte = *rest.split_off_first().ok_or(SHORT)?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(number);
        }
    }
    Err(OUT_OF_RANGE)
}
