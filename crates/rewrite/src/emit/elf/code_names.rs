//! Dynamic symbols that name new code for `dladdr`, and for nobody else.
//!
//! `dladdr`, and so `backtrace_symbols`, searches the dynamic symbols for one that covers an address.
//! glibc visits those in the chains of `DT_GNU_HASH`, or else as many as `DT_HASH` counts. musl counts
//! them by either table. So copies of the tables get more entries, which repeat the old code's names:
//!
//! - A lookup by name compares hashes first. The entries lengthen the last chain of `DT_GNU_HASH` with
//!   wrong hashes, and are in no chain of `DT_HASH`, so no lookup finds one.
//! - Linkers and `nm` go by the section `.dynsym`, which ends before them.
//! - They have no type, so a program that lists another file's functions passes over them.

use hotcold_binary::elf::{Elf, LE, Section, Symbol, records, symbol_address};
use hotcold_ids::{AddressRange, InputAddr, OutputAddr};
use object::elf::{self, SymbolInfo, SymbolSection};
use object::{U64, pod};
use std::ops::Range;

/// Which dynamic symbol `dladdr` gives for an address of the input.
pub struct Exports {
    /// By address. Of several at one address, the one that is preferred comes last.
    covering: Vec<(Range<InputAddr>, u32)>,
    /// For each of those, the highest end among it and the ones before it.
    reach: Vec<InputAddr>,
}

impl Exports {
    pub fn of(elf: &Elf) -> Self {
        let extent = |(index, symbol, start): (u32, &Symbol, InputAddr)| {
            let end = InputAddr::checked(symbol.st_size.get(LE).saturating_add(start.into()))?;
            let is_named = symbol.st_info.st_bind() != elf::STB_LOCAL && start < end;
            (is_named && elf.code.contains(&start)).then_some((start..end, index))
        };
        let mut covering: Vec<_> = elf.exports.defined().filter_map(extent).collect();
        covering.sort_unstable_by_key(|(range, index)| (range.start, !index));
        let reach = covering.iter().scan(InputAddr::ZERO, |reach, (range, _)| {
            *reach = range.end.max(*reach);
            Some(*reach)
        });
        Self { reach: reach.collect(), covering }
    }

    pub fn is_empty(&self) -> bool {
        self.covering.is_empty()
    }

    /// The symbol, and the address up to which the answer stays the same.
    pub fn at(&self, address: InputAddr) -> (Option<u32>, InputAddr) {
        let after = self.covering.partition_point(|(range, _)| range.start <= address);
        let next = self.covering.get(after).map_or(InputAddr::MAX, |(range, _)| range.start);
        let candidates = (0..after).rev().take_while(|&index| self.reach[index] > address);
        match candidates.map(|index| &self.covering[index]).find(|(range, _)| range.end > address) {
            Some((range, symbol)) => (Some(*symbol), range.end.min(next)),
            None => (None, next),
        }
    }
}

/// The sections of the tables that get more entries.
pub struct Tables<'e, 'a> {
    elf: &'e Elf<'a>,
    symbols: &'e Section<'a>,
    versions: Option<&'e Section<'a>>,
    gnu_hash: Option<&'e Section<'a>>,
    hash: Option<&'e Section<'a>>,
    /// musl lets a symbol without a size, such as `_end`, name all that follows it.
    needs_stop: bool,
    count: usize,
}

fn words(bytes: &[u8]) -> &[object::U32<object::LittleEndian>] {
    records(bytes)
}

/// Whether the last chain ends with the table and with the last of `symbols`, as linkers have it.
fn last_chain_ends(table: &[u8], symbols: usize) -> bool {
    let words = words(table);
    let [buckets, first, filter, ..] = words else { return false };
    let chains = 4 + 2 * filter.get(LE) as usize + buckets.get(LE) as usize;
    let hashed = symbols.saturating_sub(first.get(LE) as usize);
    hashed > 0 && table.len() == 4 * (chains + hashed) && words[words.len() - 1].get(LE) & 1 == 1
}

impl<'e, 'a> Tables<'e, 'a> {
    /// With room for `names` more. `None` if nothing needs to be added, or `dladdr` could not read them.
    pub fn of(elf: &'e Elf<'a>, names: usize) -> Option<Self> {
        let entries = elf.exports.entries;
        let table = |tag| {
            let Some(address) = elf.dynamic_value(tag) else { return Some(None) };
            let is_it = |section: &&Section| u64::from(section.address) == address && elf.is_loader_table(section);
            elf.sections.iter().find(is_it).map(Some)
        };
        let symbols = table(elf::DT_SYMTAB)?.filter(|symbols| symbols.bytes.len() == size_of_val(entries))?;
        let (versions, gnu_hash, mut hash) = (table(elf::DT_VERSYM)?, table(elf::DT_GNU_HASH)?, table(elf::DT_HASH)?);
        // glibc then ignores the older table, and tools warn if that counts more symbols than the section has.
        let is_for_glibc = memchr::memmem::find(elf.exports.strings, b"\0GLIBC_2").is_some();
        hash = hash.filter(|_| gnu_hash.is_none() || !is_for_glibc);
        let counts_all = |hash: &Section| match words(hash.bytes) {
            [buckets, chains, rest @ ..] => {
                chains.get(LE) as usize == entries.len() && rest.len() == buckets.get(LE) as usize + entries.len()
            }
            _ => false,
        };
        let is_regular = gnu_hash.or(hash).is_some()
            && gnu_hash.is_none_or(|table| last_chain_ends(table.bytes, entries.len()))
            && hash.is_none_or(counts_all)
            && versions.is_none_or(|versions| versions.bytes.len() == 2 * entries.len());

        let placed = entries.iter().filter(|symbol| symbol.st_value.get(LE) != 0);
        let highest = placed.filter_map(|symbol| Some((symbol_address(symbol)?, symbol.st_size.get(LE) == 0))).max();
        let needs_stop = !is_for_glibc && highest.is_some_and(|(_, has_no_size)| has_no_size);
        let count = names + usize::from(needs_stop);
        (is_regular && count > 0).then_some(Self { elf, symbols, versions, gnu_hash, hash, needs_stop, count })
    }

    /// Each table, and how many bytes follow its old ones.
    pub fn growth(&self) -> impl Iterator<Item = (&'e Section<'a>, usize)> {
        let tables =
            [(self.gnu_hash, 4), (self.hash, 4), (Some(self.symbols), size_of::<Symbol>()), (self.versions, 2)];
        tables.into_iter().filter_map(|(table, entry_bytes)| Some((table?, entry_bytes * self.count)))
    }

    /// Completes the tables, whose old bytes are in their new places. Zero is right for the new versions
    /// and for the new chains of `DT_HASH`. `stop` is an address between the old segments and the new code.
    pub fn write(
        &self,
        names: impl Iterator<Item = (Range<OutputAddr>, u32)>,
        stop: OutputAddr,
        section_at: impl Fn(OutputAddr) -> SymbolSection,
        offset_of: impl Fn(&Section) -> usize,
        image: &mut [u8],
    ) {
        let nameless = Symbol { st_info: SymbolInfo::new(elf::STB_GLOBAL, elf::STT_NOTYPE), ..Symbol::default() };
        let names = names.map(|(range, index)| (range, self.elf.exports.entries[index as usize]));
        let entry = |(range, old): (Range<OutputAddr>, Symbol)| {
            let (st_value, st_size) = (U64::new(LE, range.start.into()), U64::new(LE, range.size() as u64));
            let st_info = SymbolInfo::new(old.st_info.st_bind(), elf::STT_NOTYPE);
            let mut symbol = Symbol { st_value, st_size, st_info, ..old };
            symbol.st_shndx.set(LE, section_at(range.start));
            symbol
        };
        let entries: Vec<_> =
            self.needs_stop.then_some((stop.byte(), nameless)).into_iter().chain(names).map(entry).collect();
        let mut put = |at: usize, bytes: &[u8]| image[at..at + bytes.len()].copy_from_slice(bytes);
        let end = |table: &Section| offset_of(table) + table.bytes.len();
        put(end(self.symbols), pod::bytes_of_slice(&entries));
        if let Some(table) = self.hash {
            put(offset_of(table) + 4, &((self.elf.exports.entries.len() + entries.len()) as u32).to_le_bytes());
        }
        if let Some(table) = self.gnu_hash {
            // The lowest bit ends a chain.
            put(end(table) - 4, &[table.bytes[table.bytes.len() - 4] & !1]);
            for (index, symbol) in entries.iter().enumerate() {
                let wrong = !elf::gnu_hash(self.elf.exports.name(symbol)) & !1;
                put(end(table) + 4 * index, &(wrong | u32::from(index + 1 == entries.len())).to_le_bytes());
            }
        }
    }
}
