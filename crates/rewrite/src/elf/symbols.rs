//! The output's symbol table: the input's, with a local symbol for each new fragment.

use super::{LE, Symbol, SymbolTable, symbol_address};
use crate::Address;
use crate::survey::Survey;
use crate::survey::regions::{is_function, name_table};
use object::elf::{STB_LOCAL, STT_FUNC, SymbolInfo};
use object::{U32, U64};
use rustc_hash::{FxHashMap, FxHashSet};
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
    /// Other entries that now name a copy, and lack their section too.
    pub moved: Vec<usize>,
    pub old_strings: &'a [u8],
    pub new_strings: Vec<u8>,
}

/// A symbol table, and the entry in it that names the function at each address.
pub struct Names<'n, 'a> {
    table: SymbolTable<'a>,
    index_at: Box<dyn Fn(Address) -> Option<u32> + Sync + 'n>,
}

impl<'n, 'a> Names<'n, 'a> {
    pub fn of_input(survey: &'n Survey<'a>) -> Self {
        let index_at = |address| survey.regions[survey.regions.starting_at(address)? as usize].symbol;
        Self { table: name_table(&survey.elf), index_at: Box::new(index_at) }
    }

    /// Of a function's symbols it takes the last, as symbolizers do.
    pub fn of_table(table: SymbolTable<'a>) -> Self {
        let functions = table.defined().filter(|(_, symbol, _)| is_function(symbol));
        let indexes: FxHashMap<_, _> = functions.map(|(index, _, address)| (address, index)).collect();
        Self { table, index_at: Box::new(move |address| indexes.get(&address).copied()) }
    }

    fn symbol_at(&self, address: Address) -> Option<&'a Symbol> {
        Some(&self.table.entries[(self.index_at)(address)? as usize])
    }

    pub fn at(&self, address: Address) -> Option<&'a [u8]> {
        self.symbol_at(address).map(|symbol| self.table.name(symbol))
    }
}

/// A stripped file gets its dynamic symbols too, since tools read only one table.
pub fn extend<'a>(survey: &Survey<'a>, fragments: impl Iterator<Item = Fragment>) -> Symbols<'a> {
    extend_table(&Names::of_input(survey), fragments)
}

pub fn extend_table<'a>(names: &Names<'_, 'a>, fragments: impl Iterator<Item = Fragment>) -> Symbols<'a> {
    let table = names.table;
    let old_strings = if table.strings.is_empty() { &[0] } else { table.strings };
    let locals = table.entries.iter().take_while(|symbol| symbol.st_info.st_bind() == STB_LOCAL).count();
    let mut entries = if locals == 0 { vec![Symbol::default()] } else { table.entries[..locals].to_vec() };
    let first_added = entries.len();
    let mut new_strings = Vec::new();
    for fragment in fragments {
        let known = names.symbol_at(fragment.function).filter(|_| fragment.number == 0);
        let name = known.map(|symbol| symbol.st_name).unwrap_or_else(|| {
            let offset = U32::new(LE, (old_strings.len() + new_strings.len()) as u32);
            match (names.at(fragment.function), fragment.function) {
                (Some(name), _) => new_strings.extend(name),
                (None, 0) => new_strings.extend(b"hotcold_runtime"),
                (None, address) => new_strings.extend(format!("{address:#x}").bytes()),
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
    Symbols { entries, added, moved: Vec::new(), old_strings, new_strings }
}

impl Symbols<'_> {
    /// Gives a copy all of its function's names, and the global ones to it alone; the old code keeps
    /// them as local names. A debugger shows a function's arguments from its caller's description
    /// only if the symbol that the caller names leads to the function that is running.
    pub fn follow_copies(&mut self, copy_of: impl Fn(Address) -> Address) {
        let fragments: FxHashMap<_, _> =
            self.entries[self.added.clone()].iter().map(|new| (new.st_value, *new)).collect();
        let (mut locals, mut repeated) = (Vec::new(), FxHashSet::default());
        for index in (0..self.added.start).chain(self.added.end..self.entries.len()) {
            let old = self.entries[index];
            let address = symbol_address(&old).filter(|_| old.st_info.st_type() == STT_FUNC);
            let Some(copy) = address.and_then(|address| fragments.get(&U64::new(LE, copy_of(address).into()))) else {
                continue;
            };
            let new = Symbol { st_value: copy.st_value, st_size: copy.st_size, st_shndx: copy.st_shndx, ..old };
            repeated.insert((new.st_value, new.st_name));
            if index < self.added.start {
                locals.push(new);
            } else {
                locals.push(Symbol { st_info: copy.st_info, ..old });
                self.entries[index] = new;
                self.moved.push(index - self.added.end);
            }
        }
        locals.extend(
            self.entries[self.added.clone()].iter().filter(|new| !repeated.contains(&(new.st_value, new.st_name))),
        );
        let end = self.added.start + locals.len();
        self.entries.splice(self.added.clone(), locals);
        self.added.end = end;
        self.moved.iter_mut().for_each(|index| *index += end);
    }
}
