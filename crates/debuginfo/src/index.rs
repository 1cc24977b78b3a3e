//! Adds the new units to the indexes by which debuggers find a unit without reading all.

use crate::bytes::Put;
use crate::code::Span;
use rustc_hash::FxHashMap;

/// In an entry of `.gdb_index`, the bits that number a unit; the others say what the symbol is.
const UNIT_BITS: u32 = (1 << 24) - 1;
const TYPE: u32 = 1;

pub struct Indexed<'i> {
    /// In `.debug_info`.
    pub place: Span,
    pub code: &'i [Span],
    /// Its functions, each with the offset of the old unit that it comes from.
    pub names: Vec<(u64, &'i [u8])>,
}

/// What is added to `.debug_aranges`.
pub fn address_ranges(units: &[Indexed]) -> Vec<u8> {
    let mut out = Vec::new();
    for unit in units {
        let start = out.len();
        out.extend([0, 0, 0, 0, 2, 0]);
        out.fixed(unit.place.start, 4);
        out.extend([8, 0, 0, 0, 0, 0]);
        for span in unit.code.iter().chain([&(0..0)]) {
            out.fixed(span.start, 8);
            out.fixed(span.end - span.start, 8);
        }
        out.set_length(start);
    }
    out
}

fn identifiers(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    let is_part = |byte: &u8| byte.is_ascii_alphanumeric() || b"_$".contains(byte) || !byte.is_ascii();
    name.split(move |byte| !is_part(byte)).filter(|word| !word.is_empty())
}

fn word(bytes: &[u8], index: usize) -> Option<u32> {
    bytes.get(4 * index..)?.first_chunk().copied().map(u32::from_le_bytes)
}

/// A new `.gdb_index`. `None` if the old one is damaged or of an unknown version.
///
/// The index has qualified names as gdb spells them. A new unit joins its old one wherever a name
/// mentions one of its functions; if that is too often, gdb only reads a unit for nothing.
pub fn gdb_index(old: &[u8], units: &[Indexed]) -> Option<Vec<u8>> {
    let version = word(old, 0).filter(|version| (7..=9).contains(version))?;
    let count = if version < 9 { 5 } else { 6 };
    let mut bounds: Vec<usize> =
        (1..=count).map(|index| word(old, index).map(|at| at as usize)).collect::<Option<_>>()?;
    bounds.push(old.len());
    let mut areas: Vec<Vec<u8>> =
        bounds.windows(2).map(|pair| Some(old.get(pair[0]..pair[1])?.to_vec())).collect::<Option<_>>()?;
    let [list, _types, addresses, symbols, .., pool] = &mut areas[..] else { return None };

    let offsets: Vec<u64> = list.as_chunks::<16>().0.iter().map(|unit| u128::from_le_bytes(*unit) as u64).collect();
    let (first_new, added) = (offsets.len() as u32, units.len() as u32);
    let mut by_name = FxHashMap::<&[u8], FxHashMap<u64, Vec<u32>>>::default();
    for (number, unit) in (first_new..).zip(units) {
        list.fixed(unit.place.start, 8);
        list.fixed(unit.place.end - unit.place.start, 8);
        for span in unit.code {
            addresses.fixed(span.start, 8);
            addresses.fixed(span.end, 8);
            addresses.fixed(number.into(), 4);
        }
        for (from, name) in unit.names.iter().filter_map(|&(from, name)| Some((from, identifiers(name).next()?))) {
            by_name.entry(name).or_default().entry(from).or_default().push(number);
        }
    }
    let old_pool = &old[bounds[count - 1]..];
    for slot in symbols.as_chunks_mut::<8>().0.iter_mut().filter(|slot| **slot != [0; 8]) {
        let name = old_pool.get(word(slot, 0)? as usize..)?.split(|&byte| byte == 0).next()?;
        let vector = old_pool.get(word(slot, 1)? as usize..)?;
        let before: Vec<u32> =
            (1..=word(vector, 0)? as usize).map(|index| word(vector, index)).collect::<Option<_>>()?;
        let mut joining = Vec::new();
        for by_unit in identifiers(name).filter_map(|name| by_name.get(name)) {
            for &entry in before.iter().filter(|&entry| entry >> 28 & 7 != TYPE) {
                let numbers = offsets.get((entry & UNIT_BITS) as usize).and_then(|offset| by_unit.get(offset));
                joining.extend(numbers.into_iter().flatten().map(|number| entry & !UNIT_BITS | number));
            }
        }
        joining.sort_unstable();
        joining.dedup();
        // Type units are numbered after all others.
        let renumbered =
            before.iter().map(|entry| entry.wrapping_add(if entry & UNIT_BITS < first_new { 0 } else { added }));
        let after: Vec<u32> = renumbered.chain(joining).collect();
        if after != before {
            slot[4..].copy_from_slice(&u32::try_from(pool.len()).ok()?.to_le_bytes());
            pool.extend([after.len() as u32].iter().chain(&after).flat_map(|entry| entry.to_le_bytes()));
        }
    }

    let (mut out, mut at) = (version.to_le_bytes().to_vec(), 4 + 4 * count);
    for area in &areas {
        out.extend(u32::try_from(at).ok()?.to_le_bytes());
        at += area.len();
    }
    areas.iter().for_each(|area| out.extend(area));
    (first_new + added <= UNIT_BITS).then_some(out)
}
