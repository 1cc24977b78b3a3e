//! The dynamic section and its tables must make the loader do what it did.
//!
//! They may have moved, symbols have their sections' new numbers, and more symbols may follow those of
//! `.dynsym` to name new code. No lookup may be able to find one of those.

use super::sections::{Pairing, TABLE_TAGS};
use crate::fault::Fault;
use crate::file::{File, LE, Section, extent};
use object::elf::{self, Sym64};
use object::read::elf::{ProgramHeader, SectionHeader};
use object::{LittleEndian, pod};
use rustc_hash::FxHashSet;
use std::ops::Range;

type Symbol = Sym64<LittleEndian>;

/// Returns the output's bytes among the original's segments that it has verified.
pub fn check(old: &File, new: &File, pairing: &Pairing) -> Result<Vec<Range<u64>>, Fault> {
    let mut verified = dynamic_section(old, new, pairing).ok_or(Fault::Structure("the dynamic section was changed"))?;
    let added = added_symbols(old, new).ok_or(Fault::Structure("a symbol that names new code is wrong"))?;
    for &(before, after) in &pairing.kept {
        let is_build_id = old.sections.section_name(LE, before) == Ok(b".note.gnu.build-id");
        if before.sh_addr == after.sh_addr && before.sh_type(LE) != elf::SHT_DYNSYM && !is_build_id {
            continue;
        }
        let (Ok(was), Ok(is)) = (before.data(LE, old.data), after.data(LE, new.data)) else {
            return Err(Fault::Changed(before.sh_addr(LE)));
        };
        let is_right = match before.sh_type(LE) {
            elf::SHT_DYNSYM => same_symbols(was, is, pairing, old.sections.len()),
            elf::SHT_GNU_HASH if was.len() != is.len() => gnu_hash(was, is, added, new).is_some(),
            elf::SHT_HASH if was.len() != is.len() => hash(was, is, added.len()).is_some(),
            // The id itself is new. Only tools read it, to tell builds apart.
            elf::SHT_NOTE if is_build_id && was.len() >= 16 => {
                let end = (16 + words(was)[1].get(LE) as usize).min(was.len());
                (&was[..16], &was[end..]) == (&is[..16], &is[end..])
            }
            _ => was == is,
        };
        is_right.then_some(()).ok_or(Fault::Changed(before.sh_addr(LE)))?;
        verified.push(extent(after));
    }
    Ok(verified)
}

fn dynamic_section(old: &File, new: &File, pairing: &Pairing) -> Option<Vec<Range<u64>>> {
    let start = old.segment(elf::PT_DYNAMIC).map_or(0, |segment| segment.p_vaddr(LE));
    let mut values = Vec::new();
    let entries = old.dynamic.iter().take_while(|entry| entry.d_tag.get(LE) != elf::DT_NULL);
    for (index, before) in entries.enumerate() {
        let (tag, value) = (before.d_tag.get(LE), new.dynamic.get(index)?.d_val.get(LE));
        // A new DT_INIT is walked like the copy of a function.
        if TABLE_TAGS.contains(&tag) || tag == elf::DT_INIT {
            (tag == elf::DT_INIT || value == pairing.follow(before.d_val.get(LE))).then_some(())?;
            let at = start.checked_add(16 * index as u64 + 8)?;
            values.push(at..at.checked_add(8)?);
        }
    }
    Some(values)
}

fn words(bytes: &[u8]) -> &[object::U32<LittleEndian>] {
    pod::slice_from_all_bytes(&bytes[..bytes.len() & !3]).unwrap_or_default()
}

pub fn symbols(bytes: &[u8]) -> &[Symbol] {
    pod::slice_from_bytes(bytes, bytes.len() / size_of::<Symbol>()).map_or(&[], |found| found.0)
}

fn same_symbols(was: &[u8], is: &[u8], pairing: &Pairing, sections: usize) -> bool {
    let same = |(before, after): (&Symbol, &Symbol)| {
        let [old, new] = [before, after].map(|symbol| usize::from(symbol.st_shndx.get(LE).0));
        // To the loader, the number of any section only means that the symbol is defined.
        let is_in_section = |number: usize| (1..sections + 64).contains(&number);
        let is_renumbered = match pairing.numbers.get(&old) {
            Some(&number) => new == number,
            None => new == old || is_in_section(old) && is_in_section(new),
        };
        is_renumbered && pod::bytes_of(&Symbol { st_shndx: after.st_shndx, ..*before }) == pod::bytes_of(after)
    };
    let whole = size_of_val(symbols(was));
    symbols(was).iter().zip(symbols(is)).all(same) && was.get(whole..) == is.get(whole..)
}

fn table_of<'a>(file: &File<'a>, kind: elf::SectionType) -> Option<&'a Section> {
    file.sections.iter().find(|section| section.sh_type(LE) == kind)
}

/// Each added symbol repeats the name of an old one for some new code. The first may instead have no
/// name and lie before all new code, so that a search for the nearest symbol stops there.
fn added_symbols<'a>(old: &File<'a>, new: &File<'a>) -> Option<&'a [Symbol]> {
    let appendix = |kind, name| {
        let (table, more) = (table_of(new, kind)?, new.section(name)?);
        (extent(table).end == more.sh_addr(LE)).then(|| more.data(LE, new.data).ok())?
    };
    if new.section(".hotcold.dynsym").is_none() {
        return Some(&[]);
    }
    let added = symbols(appendix(elf::SHT_DYNSYM, ".hotcold.dynsym")?);
    if new.dynamic_value(elf::DT_VERSYM).is_some() {
        let versions = appendix(elf::SHT_GNU_VERSYM, ".hotcold.version")?;
        (versions.len() == 2 * added.len() && versions.iter().all(|&byte| byte == 0)).then_some(())?;
    }
    let identity = |symbol: &Symbol| (symbol.st_name.get(LE), symbol.st_info.0, symbol.st_other.0);
    let known = symbols(table_of(old, elf::SHT_DYNSYM)?.data(LE, old.data).ok()?).iter();
    let known = known.filter(|symbol| !old.code_at(symbol.st_value.get(LE)).is_empty());
    // An added symbol has no type.
    let known: FxHashSet<_> = known.map(identity).map(|(name, info, other)| (name, info & 0xf0, other)).collect();
    let (stop, mut reached) = (new.section(".eh_frame")?.sh_addr(LE), 0);
    for symbol in added {
        let (start, size) = (symbol.st_value.get(LE), symbol.st_size.get(LE));
        let section = new.sections.section(object::SectionIndex(symbol.st_shndx.get(LE).0.into())).ok()?;
        let is_stop = (identity(symbol), start, size) == ((0, elf::STB_GLOBAL.0 << 4, 0), stop, 1);
        let is_new_code = old.bytes_at(start).is_empty() && (1..=new.code_at(start).len() as u64).contains(&size);
        let is_name = is_new_code && start > stop && known.contains(&identity(symbol));
        (start >= reached && extent(section).contains(&start) && (is_stop || is_name)).then_some(())?;
        reached = start + size;
    }
    Some(added)
}

/// In `.gnu.hash`, the last chain goes on over the added symbols, so that `dladdr` visits them. Each has
/// the complement of its true hash, and a lookup compares a name only if the hash is the one it seeks.
fn gnu_hash(was: &[u8], is: &[u8], added: &[Symbol], file: &File) -> Option<()> {
    let ((last, kept), (start, more)) = (words(was).split_last()?, words(is).split_at_checked(was.len() / 4)?);
    let (continued, same) = start.split_last()?;
    (kept == same && continued.get(LE) == last.get(LE) & !1 && more.len() == added.len()).then_some(())?;
    let strings = file.bytes_at(file.dynamic_value(elf::DT_STRTAB)?);
    let is_hidden = |(index, (hash, symbol)): (usize, (&object::U32<_>, &Symbol))| {
        let name = strings.get(symbol.st_name.get(LE) as usize..).and_then(|rest| rest.split(|&byte| byte == 0).next());
        let ends = u32::from(index + 1 == added.len());
        name.is_some_and(|name| hash.get(LE) ^ (elf::gnu_hash(name) & !1) == !1 | ends)
    };
    more.iter().zip(added).enumerate().all(is_hidden).then_some(())
}

/// `.hash` counts the added symbols, so that `dladdr` visits them, but no chain leads a lookup to one.
fn hash(was: &[u8], is: &[u8], added: usize) -> Option<()> {
    let ([buckets, count, chains @ ..], [new_buckets, new_count, new_chains @ ..]) = (words(was), words(is)) else {
        return None;
    };
    let more = new_chains.strip_prefix(chains)?;
    let is_counted = buckets == new_buckets && new_count.get(LE) as usize == count.get(LE) as usize + added;
    (is_counted && more.len() == added && more.iter().all(|link| link.get(LE) == 0)).then_some(())
}
