//! An image while it is being built.

use rustc_hash::FxHashMap;

use crate::image::elf::File;
use crate::image::imports::Imports;
use crate::image::recipe::Recipe;
use crate::ir::source::Source;
use crate::link::Class;
use crate::program::{Place, Session, Symbol};
use crate::protocol::Layout;

pub const CONSTANTS: usize = Class::Constants as usize;

pub struct Builder<'a> {
    pub source: &'a Source,
    pub recipe: &'a Recipe,
    pub file: File,
    pub imports: Imports<'a>,
    pub session: Session,
    pub symbols: Vec<Symbol>,
    pub functions: Vec<usize>,
    /// What the image defines beyond the program's symbols.
    pub others: FxHashMap<String, Place>,
    /// The address of each variable's first value, by its symbol.
    pub initial_values: Vec<(usize, u64)>,
    /// The offset of each thread-local in a thread's block, by its symbol.
    pub thread_offsets: FxHashMap<usize, u64>,
    pub layout: Layout,
}

impl Builder<'_> {
    pub fn define(&mut self, name: impl Into<String>, address: u64) {
        self.others.insert(name.into(), Place::Near(address));
    }

    pub fn defined(&self, name: &str) -> u64 {
        self.others.get(name).and_then(|place| place.address()).expect("the runtime defines its symbols")
    }
}
