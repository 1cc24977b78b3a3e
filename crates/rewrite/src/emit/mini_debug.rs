//! Carries the names in a stripped input's MiniDebugInfo over to the copies.
//!
//! MiniDebugInfo is the section `.gnu_debugdata`: a compressed ELF file that holds little more than a symbol table.

use super::elf::symbols::{self, Names, Symbols};
use super::elf::write::Output;
use super::linker::Linker;
use hotcold_binary::elf::{LE, Symbol, SymbolTable, records, symbol_address};
use hotcold_debuginfo::{File, mini, separate};
use object::elf::{STB_LOCAL, SymbolSection};

/// The symbols of a debug file.
pub fn symbol_table<'f>(file: &File<'f>) -> Option<SymbolTable<'f>> {
    let table = file.section(".symtab")?;
    let strings = file.sections.get(table.header.sh_link.get(LE) as usize)?.bytes;
    Some(SymbolTable { section: None, entries: records(table.bytes), strings })
}

impl<'a> Linker<'_, 'a> {
    /// The new section, and its symbols. Those include the dynamic ones, which the old section leaves
    /// out, since a tool that finds a `.symtab` may look at no other table.
    pub(super) fn mini_debug_info(&self, program: &File, as_text: bool) -> Option<(Vec<u8>, Symbols<'a>)> {
        let (elf, bytes) = (&self.binary.elf, mini::unpack(program)?);
        let (own, exports) = (symbol_table(&File::parse(&bytes)?)?, elf.exports);
        let strings = [exports.strings, own.strings].concat();
        let adopt = |symbol: &Symbol| {
            let (address, mut symbol) = (symbol_address(symbol)?, *symbol);
            let section = elf.sections.iter().position(|section| section.range().contains(&address))?;
            symbol.st_shndx.set(LE, SymbolSection(section as u16));
            symbol.st_name.set(LE, symbol.st_name.get(LE).checked_add(exports.strings.len() as u32)?);
            Some(symbol)
        };
        let adopted = own.entries.iter().filter_map(adopt).chain(exports.entries.iter().skip(1).copied());
        let mut entries: Vec<_> = [Symbol::default()].into_iter().chain(adopted).collect();
        entries.sort_by_key(|symbol| symbol.st_info.st_bind() != STB_LOCAL);

        let names = Names::of_table(SymbolTable { section: None, entries: &entries, strings: &strings });
        let symbols = symbols::extend_table(&names, self.fragments()).into_owned();
        let outline = Output::new(elf, &self.layout.segments, self.layout.sections(elf, as_text), symbols.clone());
        let file = separate::symbols_file(&outline.outline().ok()?, program, symbols.for_debug_file())?;
        Some((mini::pack(&file)?, symbols))
    }
}
