//! The static and the dynamic symbol table.

use super::records::{LE, Symbol, string_at};
use hotcold_ids::InputAddr;
use object::elf;

#[derive(Clone, Copy, Default)]
pub struct SymbolTable<'a> {
    pub section: Option<usize>,
    pub entries: &'a [Symbol],
    pub strings: &'a [u8],
}

impl<'a> SymbolTable<'a> {
    pub fn name(&self, symbol: &Symbol) -> &'a [u8] {
        string_at(self.strings, symbol.st_name.get(LE))
    }

    /// Whether a symbol's name begins so, without looking for its end.
    pub fn name_starts_with(&self, symbol: &Symbol, prefix: &[u8]) -> bool {
        self.strings.get(symbol.st_name.get(LE) as usize..).is_some_and(|name| name.starts_with(prefix))
    }

    /// Index, entry and address of each symbol that this file defines at an address.
    pub fn defined(&self) -> impl Iterator<Item = (u32, &'a Symbol, InputAddr)> + use<'a> {
        (0..).zip(self.entries).filter_map(|(index, symbol)| Some((index, symbol, symbol_address(symbol)?)))
    }
}

pub fn symbol_address(symbol: &Symbol) -> Option<InputAddr> {
    let in_section = (1..0xff00).contains(&symbol.st_shndx.get(LE).0) && symbol.st_info.st_type() != elf::STT_TLS;
    InputAddr::checked(symbol.st_value.get(LE)).filter(|_| in_section)
}

pub fn is_function(symbol: &Symbol) -> bool {
    matches!(symbol.st_info.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC)
}
