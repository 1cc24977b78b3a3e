//! Changes to old entries that keep their size, so that no offset changes.
//!
//! A debugger puts a breakpoint where an inlined call or a label begins, which must not be inside a
//! forwarding jump. So the bounds of scopes move to the jump's end.

use crate::bytes::{Put, padded};
use crate::code::{Function, Span};
use crate::error::{Damage, Result};
use crate::file::{Reader, reader};
use crate::read::{Die, Input, Source, Value};
use gimli::{Reader as _, Section, SectionId, constants as dw};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Patch {
    pub section: SectionId,
    pub at: usize,
    pub bytes: Vec<u8>,
}

/// A number in a section of the main file.
#[derive(Clone, Copy)]
pub struct Field {
    section: SectionId,
    at: usize,
    bytes: usize,
    is_leb128: bool,
    value: u64,
}

impl Field {
    pub fn set(self, value: u64) -> Option<Patch> {
        let mut bytes = Vec::new();
        match self.is_leb128 {
            true => bytes = padded(value, self.bytes)?,
            false if self.bytes == 8 || value >> (8 * self.bytes) == 0 => bytes.fixed(value, self.bytes),
            false => return None,
        }
        Some(Patch { section: self.section, at: self.at, bytes })
    }

    fn read(section: SectionId, all: Reader, input: &mut Reader, is_leb128: bool) -> Result<Self> {
        let at = input.offset_from(all);
        let value = if is_leb128 { input.read_uleb128()? } else { input.read_u64()? };
        Ok(Self { section, at, bytes: input.offset_from(all) - at, is_leb128, value })
    }

    fn indexed(source: &Source, index: usize) -> Result<Self> {
        let value = source.dwarf.address(&source.unit, gimli::DebugAddrIndex(index))?;
        Ok(Self {
            section: SectionId::DebugAddr,
            at: source.unit.addr_base.0 + 8 * index,
            bytes: 8,
            is_leb128: false,
            value,
        })
    }
}

/// An address, and the field that gives it if that can be changed.
type Bound = (u64, Option<Field>);

/// One range of a scope, or the address of a label.
struct Extent {
    start: Bound,
    end: Option<Bound>,
    end_is_length: bool,
    /// A breakpoint may go at its start.
    is_entry: bool,
    /// The base of its list, if that is its start. Moving it moves all of the list.
    base: Option<Field>,
}

/// An attribute's value, and its field if that can be changed.
fn read_field<'a>(
    source: &Source<'a>,
    entries: &mut gimli::EntriesRaw<'_, Reader<'a>>,
    attribute: gimli::AttributeSpecification,
) -> Result<(Value<'a>, Option<Field>)> {
    let at = entries.next_offset().0;
    let read = entries.read_attribute(attribute)?;
    let (bytes, is_leb128) = (entries.next_offset().0 - at, attribute.form() == dw::DW_FORM_udata);
    let value = match read.raw_value() {
        Value::DebugAddrIndex(index) => return Ok((read.value(), Some(Field::indexed(source, index.0)?))),
        _ if source.is_split() || attribute.form() == dw::DW_FORM_indirect || !(1..=8).contains(&bytes) => None,
        Value::Addr(address) => Some(address),
        Value::SecOffset(offset) => Some(offset as u64),
        other => other.udata_value(),
    };
    let field = |value| Field { section: SectionId::DebugInfo, at: source.start() + at, bytes, is_leb128, value };
    Ok((read.value(), value.map(field)))
}

/// Where a unit says which line table is its own.
pub fn line_table_field<'a>(source: &'a Source<'a>) -> Result<Field> {
    let mut entries = source.root().entries()?;
    for &attribute in entries.read_abbreviation()?.map_or(&[][..], |root| root.attributes()) {
        if let (Value::DebugLineRef(_), Some(field)) = read_field(source, &mut entries, attribute)? {
            return Ok(field);
        }
    }
    Err(Damage::Other("its line table cannot be replaced"))
}

/// Adds the extents of the range list at offset `list`.
fn listed<'a>(source: &Source<'a>, list: usize, is_entry: bool, out: &mut Vec<Extent>) -> Result<()> {
    let (ranges, is_old) = (&source.dwarf.ranges, source.unit.header.version() < 5);
    let (section, all) = match is_old {
        true => (SectionId::DebugRanges, *ranges.debug_ranges().reader()),
        false => (SectionId::DebugRngLists, *ranges.debug_rnglists().reader()),
    };
    let (mut input, mut base, first) =
        (reader(all.slice().get(list..).unwrap_or(&all[all.len()..])), source.unit.low_pc, out.len());
    let mut base_field = None;
    loop {
        let kind = if is_old { dw::DW_RLE_start_end } else { gimli::DwRle(input.read_u8()?) };
        let mut number = |is_leb128| Field::read(section, all, &mut input, is_leb128);
        let indexed = |index: Field| Field::indexed(source, index.value as usize);
        let (start, end) = match kind {
            dw::DW_RLE_end_of_list => return Ok(()),
            dw::DW_RLE_base_address => (None, number(false)?),
            dw::DW_RLE_base_addressx => (None, indexed(number(true)?)?),
            dw::DW_RLE_startx_endx => (Some(indexed(number(true)?)?), indexed(number(true)?)?),
            dw::DW_RLE_startx_length => (Some(indexed(number(true)?)?), number(true)?),
            dw::DW_RLE_offset_pair => (Some(number(true)?), number(true)?),
            dw::DW_RLE_start_end => (Some(number(false)?), number(false)?),
            dw::DW_RLE_start_length => (Some(number(false)?), number(true)?),
            _ => return Err(Damage::Other("a list of ranges is damaged")),
        };
        let Some(start) = start.filter(|start| !is_old || start.value != u64::MAX) else {
            (base, base_field) = (end.value, Some(end).filter(|field| field.section == SectionId::DebugAddr));
            continue;
        };
        if is_old && (start.value, end.value) == (0, 0) {
            return Ok(());
        }
        let end_is_length = matches!(kind, dw::DW_RLE_startx_length | dw::DW_RLE_start_length);
        let origin = if is_old || kind == dw::DW_RLE_offset_pair { base } else { 0 };
        let bound = |origin: u64, field: Field| {
            let is_ours = !source.is_split() || field.section != SectionId::DebugRngLists;
            (origin.wrapping_add(field.value), is_ours.then_some(field))
        };
        let (start, end) = (bound(origin, start), bound(if end_is_length { start.value } else { origin }, end));
        let is_entry =
            is_entry && out[first..].iter().all(|extent| extent.end.is_some_and(|end| end.0 == extent.start.0));
        out.push(Extent {
            start,
            end: Some(end),
            end_is_length,
            is_entry,
            base: base_field.filter(|_| start.0 == base),
        });
    }
}

/// The extents of the scopes and labels within a function.
fn extents(die: Die) -> Result<Vec<Extent>> {
    let (source, mut entries, mut out) = (die.source, die.entries()?, Vec::new());
    let mut own_list = None;
    loop {
        let is_function = entries.next_depth() == 0;
        if let Some(abbreviation) = entries.read_abbreviation()? {
            let is_entry = matches!(abbreviation.tag(), dw::DW_TAG_inlined_subroutine | dw::DW_TAG_label);
            if !is_function && !is_entry && abbreviation.tag() != dw::DW_TAG_lexical_block {
                entries.skip_attributes(abbreviation.attributes())?;
                continue;
            }
            let mut low = None;
            for &attribute in abbreviation.attributes() {
                let (value, field) = read_field(source, &mut entries, attribute)?;
                let address = source.dwarf.attr_address(&source.unit, value)?.filter(|_| !is_function);
                match (attribute.name(), address) {
                    (dw::DW_AT_low_pc | dw::DW_AT_entry_pc, Some(address)) => {
                        low = (attribute.name() == dw::DW_AT_low_pc).then_some(out.len()).or(low);
                        out.push(Extent {
                            start: (address, field),
                            end: None,
                            end_is_length: false,
                            is_entry,
                            base: None,
                        });
                    }
                    (dw::DW_AT_high_pc, _) if let Some(extent) = low.map(|low| &mut out[low]) => {
                        let end = address.unwrap_or(extent.start.0.wrapping_add(value.udata_value().unwrap_or(0)));
                        (extent.end, extent.end_is_length) = (Some((end, field)), address.is_none());
                    }
                    (dw::DW_AT_ranges, _) => match source.dwarf.attr_ranges_offset(&source.unit, value)? {
                        list if is_function => own_list = list,
                        Some(list) if Some(list) != own_list => listed(source, list.0, is_entry, &mut out)?,
                        _ => {}
                    },
                    _ => {}
                }
            }
        }
        if entries.next_depth() <= 0 {
            return Ok(out);
        }
    }
}

fn shift((_, field): Bound, distance: u64, out: &mut Vec<Patch>) -> Option<()> {
    if distance != 0 {
        out.push(field.and_then(|field| field.set(field.value.wrapping_add(distance)))?);
    }
    Some(())
}

/// Moves every bound in `span` to its end, or fails if one cannot be moved.
fn clear(extents: &[Extent], span: Span, jump: u64) -> Option<Vec<Patch>> {
    let mut out = Vec::new();
    for Extent { start, end, end_is_length, .. } in extents {
        let distance = |address: u64| if span.contains(&address) { span.end - address } else { 0 };
        let moved = distance(start.0);
        // `.debug_addr` has one slot for the function's entry, which the function shares with the scopes
        // that begin there.
        if moved != 0 && start.0 <= jump && start.1?.section == SectionId::DebugAddr {
            return None;
        }
        shift(*start, moved, &mut out)?;
        if let Some(end) = end {
            let stays = end.0 == span.start && end.0 <= jump && moved == 0;
            let distance = if stays { 0 } else { distance(end.0) };
            shift(*end, distance.wrapping_sub(if *end_is_length { moved } else { 0 }), &mut out)?;
        }
    }
    Some(out)
}

/// Adds the patches for one function's DIE. Returns how many breakpoints could still fall inside a jump.
pub fn leave_jumps<'a>(
    input: &'a Input<'a>,
    die: Die<'a>,
    function: &Function,
    jump_bytes: u64,
    out: &mut Vec<Patch>,
) -> Result<usize> {
    let (mut extents, mut traps) = (extents(die)?, 0);
    let touches = |address: u64| function.forwards.iter().any(|forward| forward.contains(&address));
    extents.retain(|extent| touches(extent.start.0) || extent.end.is_some_and(|end| touches(end.0)));
    for forward in &function.forwards {
        let (jump, inside) = (forward.end - jump_bytes, forward.end - jump_bytes + 1..forward.end);
        if let Some(patches) = clear(&extents, forward.clone(), jump).or_else(|| clear(&extents, inside.clone(), jump))
        {
            out.extend(patches);
            continue;
        }
        // Except in GCC's code, gdb moves a breakpoint to the prologue's end, which is now after the jump.
        let producer = input.text(die.source.root(), dw::DW_AT_producer).unwrap_or_default();
        if forward.start != function.entry() || producer.starts_with(b"GNU") {
            for extent in extents.iter().filter(|extent| extent.is_entry && inside.contains(&extent.start.0)) {
                // In a split unit the scope's other bounds then move too, by a few bytes of code that hardly runs.
                let start = (extent.start.0, extent.start.1.or(extent.base));
                traps += usize::from(shift(start, jump.wrapping_sub(start.0), out).is_none());
            }
        }
    }
    Ok(traps)
}
