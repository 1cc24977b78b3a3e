//! The output's symbol table: the input's, with a local symbol for each new fragment.

use super::{LE, Symbol};
use crate::Address;
use crate::select::name_of;
use crate::survey::Survey;
use crate::survey::regions::name_table;
use object::elf::{STB_LOCAL, STT_FUNC, SymbolInfo};
use object::{U32, U64};
use std::ops::Range;

pub struct Fragment {
    /// The original's address; zero for the counting routines.
    pub function: Address,
    pub number: u32,
    pub cold: bool,
    pub address: Address,
    pub size: u32,
}

pub struct Symbols<'a> {
    pub entries: Vec<Symbol>,
    /// The new entries, which end the local ones. They lack their section.
    pub added: Range<usize>,
    pub old_strings: &'a [u8],
    pub new_strings: Vec<u8>,
}

/// A stripped file gets its dynamic symbols too, since tools read only one table.
pub fn extend<'a>(survey: &Survey<'a>, fragments: impl Iterator<Item = Fragment>) -> Symbols<'a> {
    let table = name_table(&survey.elf);
    let old_strings = if table.strings.is_empty() { &[0] } else { table.strings };
    let locals = table.entries.iter().take_while(|symbol| symbol.st_info.st_bind() == STB_LOCAL).count();
    let mut entries = if locals == 0 { vec![Symbol::default()] } else { table.entries[..locals].to_vec() };
    let first_added = entries.len();
    let mut new_strings = Vec::new();
    for fragment in fragments {
        let region = survey.regions.starting_at(fragment.function);
        let known = region.and_then(|region| survey.regions[region as usize].symbol).filter(|_| fragment.number == 0);
        let name = known.map(|symbol| table.entries[symbol as usize].st_name).unwrap_or_else(|| {
            let offset = U32::new(LE, (old_strings.len() + new_strings.len()) as u32);
            new_strings
                .extend(region.map_or_else(|| "hotcold_runtime".into(), |region| name_of(survey, region)).bytes());
            if fragment.number > 0 {
                new_strings
                    .extend(format!(".{}.{}", if fragment.cold { "cold" } else { "warm" }, fragment.number).bytes());
            }
            new_strings.push(0);
            offset
        });
        let (st_value, st_size) = (U64::new(LE, fragment.address.into()), U64::new(LE, fragment.size.into()));
        entries.push(Symbol {
            st_name: name,
            st_info: SymbolInfo::new(STB_LOCAL, STT_FUNC),
            st_value,
            st_size,
            ..Symbol::default()
        });
    }
    let added = first_added..entries.len();
    entries.extend(&table.entries[locals..]);
    Symbols { entries, added, old_strings, new_strings }
}
