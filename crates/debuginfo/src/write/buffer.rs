//! The bytes of a new unit, with holes for the offsets that are known only later.

use super::line_table::Table;
use crate::bytes::{Put, padded};
use crate::code::Span;
use crate::error::{Damage, Result};
use gimli::{DwAt, DwForm, DwTag, SectionId, constants as dw};
use rustc_hash::FxHashMap;

/// Names a new entry: the old one that it repeats, and which repetition it is.
pub type Label = (((usize, usize), usize), u32);

/// A field of four bytes that is filled in later.
#[derive(Clone, Copy)]
pub enum Hole {
    /// An entry's offset in its unit.
    Entry(Label),
    EntryLeb128(Label),
    /// An entry's offset in the section.
    FarEntry(Label),
    /// It holds an offset in the unit's share of a section.
    Share(SectionId),
}

#[derive(Default)]
pub struct Bytes {
    pub data: Vec<u8>,
    holes: Vec<(usize, Hole)>,
}

impl Bytes {
    pub fn hole(&mut self, hole: Hole, value: usize) {
        self.holes.push((self.data.len(), hole));
        self.data.fixed(value as u64, 4);
    }

    pub fn append(&mut self, other: &Bytes) {
        self.holes.extend(other.holes.iter().map(|&(at, hole)| (self.data.len() + at, hole)));
        self.data.extend_from_slice(&other.data);
    }

    pub fn append_counted(&mut self, other: &Bytes) {
        self.data.unsigned(other.data.len() as u64);
        self.append(other);
    }
}

/// An entry that is being put together.
pub struct NewEntry {
    /// Its abbreviation without the number: the tag, room for the flag for children, and each attribute's
    /// name and form.
    shape: Vec<u8>,
    children_at: usize,
    values: Bytes,
}

impl NewEntry {
    pub fn new(tag: DwTag) -> Self {
        let mut shape = Vec::with_capacity(32);
        shape.unsigned(tag.0.into());
        shape.push(0);
        Self { children_at: shape.len() - 1, shape, values: Bytes { data: Vec::with_capacity(48), holes: Vec::new() } }
    }

    /// Returns where its value is to be written.
    pub fn add(&mut self, name: DwAt, form: DwForm) -> &mut Bytes {
        self.shape.unsigned(name.0.into());
        self.shape.unsigned(form.0.into());
        &mut self.values
    }

    pub fn flag(&mut self, name: DwAt) {
        self.add(name, dw::DW_FORM_flag_present);
    }

    pub fn number(&mut self, name: DwAt, value: u64) {
        self.add(name, dw::DW_FORM_udata).data.unsigned(value);
    }

    pub fn address(&mut self, name: DwAt, value: u64) {
        self.add(name, dw::DW_FORM_addr).data.fixed(value, 8);
    }

    pub fn text(&mut self, name: DwAt, text: &[u8]) {
        self.add(name, dw::DW_FORM_string).data.string(text);
    }

    pub fn reference(&mut self, name: DwAt, label: Label) {
        self.add(name, dw::DW_FORM_ref4).hole(Hole::Entry(label), 0);
    }

    pub fn share(&mut self, name: DwAt, section: SectionId, offset: usize) {
        self.add(name, dw::DW_FORM_sec_offset).hole(Hole::Share(section), offset);
    }
}

/// A unit's part of one section.
pub struct Share {
    pub section: SectionId,
    pub bytes: Vec<u8>,
    /// The four-byte fields to which the start of the unit's share of a section is yet to be added.
    pub relocations: Vec<(usize, SectionId)>,
}

pub struct Buffer {
    pub version: u16,
    entries: Bytes,
    /// The last entry waits until it is known whether it has children.
    waiting: Option<(NewEntry, Option<Label>)>,
    abbreviations: Vec<u8>,
    codes: FxHashMap<Vec<u8>, u64>,
    offsets: FxHashMap<Label, usize>,
    ranges: Bytes,
    locations: Bytes,
}

impl Buffer {
    pub fn new(version: u16) -> Self {
        let (mut entries, mut ranges, mut locations) = <(Bytes, Bytes, Bytes)>::default();
        entries.data.extend([0, 0, 0, 0, version as u8, 0]);
        entries.data.extend(if version >= 5 { &[dw::DW_UT_compile.0, 8][..] } else { &[] });
        entries.hole(Hole::Share(SectionId::DebugAbbrev), 0);
        if version >= 5 {
            for lists in [&mut ranges, &mut locations] {
                lists.data.extend([0, 0, 0, 0, 5, 0, 8, 0, 0, 0, 0, 0]);
            }
        } else {
            entries.data.push(8);
        }
        let (abbreviations, codes, offsets) = Default::default();
        Self { version, entries, waiting: None, abbreviations, codes, offsets, ranges, locations }
    }

    /// What follows, up to the matching [`Self::close`], are its children.
    pub fn open(&mut self, entry: NewEntry, label: Option<Label>) {
        self.flush(true);
        if let Some(label) = label {
            self.offsets.entry(label).or_insert(0);
        }
        self.waiting = Some((entry, label));
    }

    pub fn close(&mut self) {
        if !self.flush(false) {
            self.entries.data.push(0);
        }
    }

    pub fn leaf(&mut self, entry: NewEntry, label: Option<Label>) {
        self.open(entry, label);
        self.close();
    }

    pub fn has(&self, label: Label) -> bool {
        self.offsets.contains_key(&label)
    }

    fn flush(&mut self, has_children: bool) -> bool {
        let Some((mut entry, label)) = self.waiting.take() else { return false };
        entry.shape[entry.children_at] = has_children.into();
        let next = self.codes.len() as u64 + 1;
        let code = *self.codes.entry(entry.shape).or_insert_with_key(|shape| {
            self.abbreviations.unsigned(next);
            self.abbreviations.extend(shape.iter().chain(&[0, 0]));
            next
        });
        self.offsets.extend(label.map(|label| (label, self.entries.data.len())));
        self.entries.data.unsigned(code);
        self.entries.append(&entry.values);
        true
    }

    fn lists(&self) -> [SectionId; 2] {
        match self.version {
            ..5 => [SectionId::DebugRanges, SectionId::DebugLoc],
            _ => [SectionId::DebugRngLists, SectionId::DebugLocLists],
        }
    }

    /// Gives an entry the attributes that say which addresses it covers.
    pub fn cover(&mut self, entry: &mut NewEntry, spans: &[Span]) {
        match spans {
            [span] => {
                entry.address(dw::DW_AT_low_pc, span.start);
                entry.add(dw::DW_AT_high_pc, dw::DW_FORM_data4).data.fixed(span.end - span.start, 4);
            }
            _ => self.list_ranges(entry, spans),
        }
    }

    pub fn list_ranges(&mut self, entry: &mut NewEntry, spans: &[Span]) {
        entry.share(dw::DW_AT_ranges, self.lists()[0], self.ranges.data.len());
        let items = spans.iter().map(|span| (span, None));
        write_list(&mut self.ranges, self.version, dw::DW_RLE_base_address.0, items);
    }

    pub fn list_locations(&mut self, entry: &mut NewEntry, name: DwAt, list: &[(Vec<Span>, Bytes)]) {
        entry.share(name, self.lists()[1], self.locations.data.len());
        let items = list.iter().flat_map(|(spans, place)| spans.iter().map(move |span| (span, Some(place))));
        write_list(&mut self.locations, self.version, dw::DW_LLE_base_address.0, items);
    }

    /// Closes the root. Entries that were referred to and never written become one without a value.
    pub fn finish(mut self, lines: Table) -> Result<Vec<Share>> {
        let lacks = |(_, hole): &(usize, Hole)| matches!(hole, Hole::Entry(label) | Hole::EntryLeb128(label) | Hole::FarEntry(label) if !self.has(*label));
        let waiting = self.waiting.iter().flat_map(|waiting| &waiting.0.values.holes);
        let missing =
            ((((usize::MAX, 0), 0), 0), waiting.chain(&self.entries.holes).chain(&self.locations.holes).any(lacks));
        if missing.1 {
            self.leaf(NewEntry::new(dw::DW_TAG_variable), Some(missing.0));
        }
        self.close();
        self.entries.data.set_length(0);
        self.abbreviations.push(0);
        let [ranges, locations] = self.lists();
        for lists in [&mut self.ranges, &mut self.locations].into_iter().filter(|_| self.version >= 5) {
            lists.data.set_length(0);
            lists.data.truncate(if lists.data.len() > 12 { usize::MAX } else { 0 });
        }
        let offset =
            |label| self.offsets.get(&label).or_else(|| self.offsets.get(&missing.0)).map_or(0, |&at| at as u64);
        let fill = |(section, Bytes { mut data, holes })| {
            let mut relocations = Vec::new();
            for (at, hole) in holes {
                let field = &mut data[at..at + 4];
                match hole {
                    Hole::EntryLeb128(label) => {
                        field.copy_from_slice(&padded(offset(label), 4).ok_or(Damage::TooLarge)?)
                    }
                    Hole::Entry(label) | Hole::FarEntry(label) => {
                        field.copy_from_slice(&offset(label).to_le_bytes()[..4])
                    }
                    Hole::Share(of) => relocations.push((at, of)),
                }
                relocations.extend(matches!(hole, Hole::FarEntry(_)).then_some((at, SectionId::DebugInfo)));
            }
            Ok(Share { section, bytes: data, relocations })
        };
        let plain = |data| Bytes { data, holes: Vec::new() };
        let paths = lines.path_fields.iter().map(|&at| (at, Hole::Share(SectionId::DebugLineStr)));
        let shares = [
            (SectionId::DebugInfo, self.entries),
            (SectionId::DebugAbbrev, plain(self.abbreviations)),
            (SectionId::DebugLine, Bytes { data: lines.bytes, holes: paths.collect() }),
            (SectionId::DebugLineStr, plain(lines.paths)),
            (ranges, self.ranges),
            (locations, self.locations),
        ];
        shares.into_iter().map(fill).collect()
    }
}

/// A list of ranges, or of locations. In DWARF 4 they count from the unit's base, which is zero.
fn write_list<'l>(
    out: &mut Bytes,
    version: u16,
    base_code: u8,
    items: impl Iterator<Item = (&'l Span, Option<&'l Bytes>)> + Clone,
) {
    if version < 5 {
        for (span, place) in items {
            out.data.fixed(span.start, 8);
            out.data.fixed(span.end, 8);
            if let Some(place) = place {
                out.data.fixed(place.data.len() as u64, 2);
                out.append(place);
            }
        }
        return out.data.extend([0; 16]);
    }
    let base = items.clone().map(|item| item.0.start).min().unwrap_or(0);
    out.data.push(base_code);
    out.data.fixed(base, 8);
    for (span, place) in items {
        // Both kinds of list have this code.
        out.data.push(dw::DW_RLE_offset_pair.0);
        out.data.unsigned(span.start - base);
        out.data.unsigned(span.end - base);
        place.into_iter().for_each(|place| out.append_counted(place));
    }
    out.data.push(0);
}
