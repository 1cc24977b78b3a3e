//! Whether the program knows the address of a section that would have to make room for program headers.

use super::elf::room::Uses;
use hotcold_binary::Binary;
use hotcold_binary::elf::{LE, SymbolTable};
use hotcold_ids::InputAddr;
use object::elf;
use rayon::prelude::*;
use std::ops::Range;

/// The C library's start files name their note, and never use the name.
const UNUSED_SYMBOL: &[u8] = b"__abi_tag";

/// The addresses in the first page that the file gives or may give, found in one pass.
pub struct FirstPageUses<'s, 'a> {
    binary: &'s Binary<'a>,
    given: Vec<InputAddr>,
    numbers: Vec<u64>,
}

impl<'s, 'a> FirstPageUses<'s, 'a> {
    pub fn of(binary: &'s Binary<'a>) -> Self {
        let file = &binary.elf;
        let start = file.loads.first().map_or(InputAddr::ZERO, |load| load.addresses.start);
        let page_bytes = file.abi().page_bytes;
        let is_near = |address: u64| address.wrapping_sub(start.into()) < page_bytes.into();
        let named = |table: SymbolTable<'a>| {
            let near = table.defined().filter(move |&(_, symbol, address)| {
                is_near(address.into())
                    && symbol.st_info.st_type() != elf::STT_SECTION
                    && table.name(symbol) != UNUSED_SYMBOL
            });
            near.map(|(_, _, address)| address)
        };
        let pointers = binary.relocations.pointers.iter().map(|pointer| pointer.value);
        let given =
            pointers.filter(|&value| is_near(value.into())).chain(named(file.exports)).chain(named(file.symbols));

        let data = file.sections.par_iter().filter(|section| {
            let is_data = section.header.sh_type.get(LE) == elf::SHT_PROGBITS && !section.is_code();
            !file.position_independent && section.is_loaded() && is_data
        });
        let numbers = data.flat_map_iter(|section| {
            let aligned = section.bytes.get(section.address.get().wrapping_neg() as usize % 8..).unwrap_or_default();
            aligned.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).filter(|&word| is_near(word))
        });
        // A program that walks its own symbols often takes their number from the distance to their names.
        let symbols = file.exports.section.filter(|_| binary.walks_own_symbols()).map(|table| &file.sections[table]);
        let names = symbols.and_then(|table| file.sections.get(table.header.sh_link.get(LE) as usize));
        let walked = symbols.into_iter().chain(names).map(|table| table.address);
        Self { binary, given: given.chain(walked).collect(), numbers: numbers.collect() }
    }
}

impl Uses for FirstPageUses<'_, '_> {
    fn refers_to(&self, range: Range<InputAddr>) -> bool {
        self.binary.next_data_start(range.start - 1) < range.end || self.given.iter().any(|at| range.contains(at))
    }

    fn may_hold(&self, range: Range<InputAddr>) -> bool {
        self.numbers.iter().any(|&number| range.contains(&InputAddr::new(number as u32)))
    }
}
