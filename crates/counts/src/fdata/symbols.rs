//! BOLT's names for symbols. A local `f` is `f/N` or `f/FILE/N`, the Nth of that name by address.

use super::text::{hexadecimal, unescape};
use hotcold_binary::Binary;
use hotcold_binary::elf::{Elf, is_function, symbol_address};
use hotcold_ids::InputAddr;
use object::elf::{STB_LOCAL, STT_FILE};
use rayon::prelude::*;

/// Followed by its address, this names a function that has no symbol.
pub const NAMELESS: &str = "__BOLT_FDE_FUNCat";

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Entry<'a> {
    name: &'a [u8],
    is_local: bool,
    address: InputAddr,
    index: u32,
    file: &'a [u8],
    is_function: bool,
}

/// Sorted, so that the symbols of one name are together and in BOLT's order.
pub struct Symbols<'a>(Vec<Entry<'a>>);

/// A function's symbol.
pub struct Named<'a> {
    pub address: InputAddr,
    pub symbol: &'a [u8],
    /// As BOLT's instrumentation writes it.
    pub numbered: Vec<u8>,
    /// As `perf2bolt` writes it, where that differs.
    pub with_file: Option<Vec<u8>>,
}

impl<'a> Symbols<'a> {
    pub fn new(elf: &Elf<'a>) -> Self {
        let (table, mut file) = (elf.name_table(), &[][..]);
        let mut entries = Vec::with_capacity(table.entries.len());
        for (index, symbol) in (0..).zip(table.entries) {
            let (name, is_local) = (table.name(symbol), symbol.st_info.st_bind() == STB_LOCAL);
            if symbol.st_info.st_type() == STT_FILE {
                file = name;
            } else if let Some(address) = symbol_address(symbol).filter(|_| !name.is_empty()) {
                let is_function = is_function(symbol);
                let file = if is_function && is_local { file } else { &[] };
                entries.push(Entry { name, is_local, address, index, file, is_function });
            }
        }
        entries.par_sort_unstable();
        Self(entries)
    }

    fn called(&self, name: &[u8]) -> &[Entry<'a>] {
        let rest = &self.0[self.0.partition_point(|entry| entry.name < name)..];
        &rest[..rest.partition_point(|entry| entry.name == name)]
    }

    /// The address of an escaped name.
    pub fn find(&self, field: &[u8]) -> Option<InputAddr> {
        let name = unescape(field);
        if let Some(digits) = name.strip_prefix(NAMELESS.as_bytes()) {
            return InputAddr::checked(hexadecimal(digits)?);
        }
        match self.called(&name) {
            [only] => return Some(only.address),
            [global, ..] if !global.is_local => return Some(global.address),
            _ => {}
        }
        let last = memchr::memrchr(b'/', &name)?;
        let number = str::from_utf8(&name[last + 1..]).ok()?.parse::<usize>().ok()?.checked_sub(1)?;
        let numbered = |symbol: &[u8], file: Option<&[u8]>| match self.called(symbol) {
            // Neither the file nor the binding matters where there is no choice.
            [only] if number == 0 && (only.is_local || file.is_none()) => Some(only.address),
            all => {
                let mut locals =
                    all.iter().filter(|entry| entry.is_local && file.is_none_or(|file| entry.file == file));
                locals.nth(number).map(|entry| entry.address)
            }
        };
        numbered(&name[..last], None).or_else(|| {
            let first = memchr::memchr(b'/', &name[..last])?;
            numbered(&name[..first], Some(&name[first + 1..last]))
        })
    }

    pub fn functions(&self) -> impl Iterator<Item = Named<'a>> {
        self.0.chunk_by(|a, b| a.name == b.name && a.is_local == b.is_local).flat_map(|namesakes| {
            let mut in_file = std::collections::BTreeMap::<&[u8], u32>::new();
            (1..).zip(namesakes).filter(|(_, entry)| entry.is_function).map(move |(number, entry)| {
                let join =
                    |parts: &[&[u8]], number: u32| [parts, &[number.to_string().as_bytes()]].concat().join(&b'/');
                let with_file = (!entry.file.is_empty()).then(|| {
                    let number = in_file.entry(entry.file).or_default();
                    *number += 1;
                    join(&[entry.name, entry.file], *number)
                });
                let numbered = if entry.is_local { join(&[entry.name], number) } else { entry.name.to_vec() };
                Named { address: entry.address, symbol: entry.name, numbered, with_file }
            })
        })
    }
}

/// The functions that have a wanted name, in any of BOLT's spellings.
pub fn functions_named(
    input: &[u8],
    is_wanted: impl Fn(&[u8]) -> bool,
) -> Result<Vec<InputAddr>, hotcold_binary::Error> {
    let binary = Binary::parse(input)?;
    let symbols = Symbols::new(&binary.elf);
    let wanted = symbols.functions().filter(|named| {
        is_wanted(named.symbol) || is_wanted(&named.numbered) || named.with_file.as_deref().is_some_and(&is_wanted)
    });
    let nameless = binary.regions.iter().filter(|region| region.symbol.is_none()).map(|region| region.range.start);
    let nameless = nameless.filter(|address| is_wanted(format!("{}{address:x}", NAMELESS).as_bytes()));
    Ok(wanted.map(|named| named.address).chain(nameless).filter(|&at| binary.regions.at(at).is_some()).collect())
}
