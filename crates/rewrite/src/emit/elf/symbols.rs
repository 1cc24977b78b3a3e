//! The output's symbol table: the input's, with a local symbol for each new fragment.

use crate::emit::chunk::Source;
use hotcold_binary::Binary;
use hotcold_binary::elf::{LE, Symbol, SymbolTable, is_function, symbol_address};
use hotcold_debuginfo::separate;
use hotcold_ids::{InputAddr, OutputAddr};
use object::elf::{STB_LOCAL, STT_FUNC, SymbolInfo};
use object::{U32, U64};
use rustc_hash::{FxHashMap, FxHashSet};
use std::borrow::Cow;
use std::ops::Range;

pub struct Fragment {
    pub source: Source,
    /// Its position among the fragments of its source. The main one is the first.
    pub number: u32,
    pub cold: bool,
    pub address: OutputAddr,
    pub size: u32,
}

#[derive(Clone)]
pub struct Symbols<'a> {
    pub entries: Vec<Symbol>,
    /// The new entries, which end the local ones. They lack their section.
    pub added: Range<usize>,
    pub old_strings: Cow<'a, [u8]>,
    pub new_strings: Vec<u8>,
}

/// A symbol table, and the entry in it that names the function at each address.
pub struct Names<'n, 'a> {
    table: SymbolTable<'a>,
    index_at: Box<dyn Fn(InputAddr) -> Option<u32> + Sync + 'n>,
}

impl<'n, 'a> Names<'n, 'a> {
    pub fn of_input(binary: &'n Binary<'a>) -> Self {
        let index_at = |address| binary.regions[binary.regions.starting_at(address)?].symbol;
        Self { table: binary.elf.name_table(), index_at: Box::new(index_at) }
    }

    /// Of a function's symbols it takes the last, as symbolizers do.
    pub fn of_table(table: SymbolTable<'a>) -> Self {
        let functions = table.defined().filter(|(_, symbol, _)| is_function(symbol));
        let indexes: FxHashMap<_, _> = functions.map(|(index, _, address)| (address, index)).collect();
        Self { table, index_at: Box::new(move |address| indexes.get(&address).copied()) }
    }

    fn symbol_of(&self, source: Source) -> Option<&'a Symbol> {
        let Source::Function(address) = source else { return None };
        Some(&self.table.entries[(self.index_at)(address)? as usize])
    }

    pub fn at(&self, address: InputAddr) -> Option<&'a [u8]> {
        self.of(Source::Function(address))
    }

    pub fn of(&self, source: Source) -> Option<&'a [u8]> {
        self.symbol_of(source).map(|symbol| self.table.name(symbol))
    }
}

/// A stripped file gets its dynamic symbols too, since tools read only one table.
pub fn extend<'a>(binary: &Binary<'a>, fragments: impl Iterator<Item = Fragment>) -> Symbols<'a> {
    extend_table(&Names::of_input(binary), fragments)
}

pub fn extend_table<'a>(names: &Names<'_, 'a>, fragments: impl Iterator<Item = Fragment>) -> Symbols<'a> {
    let table = names.table;
    let old_strings = if table.strings.is_empty() { &[0] } else { table.strings };
    let locals = table.entries.iter().take_while(|symbol| symbol.st_info.st_bind() == STB_LOCAL).count();
    let mut entries = if locals == 0 { vec![Symbol::default()] } else { table.entries[..locals].to_vec() };
    let first_added = entries.len();
    let mut new_strings = Vec::new();
    for fragment in fragments {
        let known = names.symbol_of(fragment.source).filter(|_| fragment.number == 0);
        let name = known.map(|symbol| symbol.st_name).unwrap_or_else(|| {
            let offset = U32::new(LE, (old_strings.len() + new_strings.len()) as u32);
            match (names.of(fragment.source), fragment.source) {
                (Some(name), _) => new_strings.extend(name),
                (None, Source::CountingRoutines) => new_strings.extend(b"hotcold_runtime"),
                (None, Source::Function(address)) => new_strings.extend(format!("{address:#x}").bytes()),
            }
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
    Symbols { entries, added, old_strings: old_strings.into(), new_strings }
}

impl Symbols<'_> {
    /// Gives a copy all of its function's names, as local ones. A global symbol keeps its address, which
    /// linkers and programs may read from this table.
    pub fn repeat_aliases(&mut self, copy_of: impl Fn(InputAddr) -> OutputAddr) {
        let added = &self.entries[self.added.clone()];
        let fragments: FxHashMap<_, _> = added.iter().map(|new| (new.st_value, *new)).collect();
        let mut known: FxHashSet<_> = added.iter().map(|new| (new.st_value, new.st_name)).collect();
        let alias = |old: &Symbol| {
            let address = symbol_address(old).filter(|_| old.st_info.st_type() == STT_FUNC)?;
            let copy = fragments.get(&U64::new(LE, copy_of(address).into()))?;
            known.insert((copy.st_value, old.st_name)).then_some(Symbol { st_name: old.st_name, ..*copy })
        };
        let aliases: Vec<_> = self.entries.iter().filter_map(alias).collect();
        // Symbolizers take the last of a function's names, so that stays the same.
        self.added.end += aliases.len();
        self.entries.splice(self.added.start..self.added.start, aliases);
    }

    pub fn into_owned(self) -> Symbols<'static> {
        Symbols { old_strings: self.old_strings.into_owned().into(), ..self }
    }

    pub fn for_debug_file(&self) -> separate::SymbolTable<'_> {
        let strings = [&self.old_strings[..], &self.new_strings];
        separate::SymbolTable { entries: self.entries.clone(), locals: self.added.end, strings }
    }
}
