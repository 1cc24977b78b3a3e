//! An image's links to libraries: GOT cells, PLT stubs, and the libraries that it needs.

use object::elf;
use rustc_hash::FxHashMap;

use super::elf::{File, Symbol};
use super::stubs;
use crate::libraries::{Exports, Library};
use crate::link::Class;
use crate::program::Place;

pub struct Imports<'a> {
    libraries: &'a [Library],
    exports: Exports,
    is_executable: bool,
    is_used: Vec<bool>,
    /// The `NAME@VERSION` for which `.symver` makes a name stand.
    versioned: FxHashMap<Vec<u8>, Vec<u8>>,
    pub places: FxHashMap<Vec<u8>, Place>,
    /// The dynamic symbol behind each GOT cell.
    symbols: FxHashMap<u64, u32>,
}

impl<'a> Imports<'a> {
    pub fn new(libraries: &'a [Library], is_executable: bool, versioned: FxHashMap<Vec<u8>, Vec<u8>>) -> Self {
        let is_used = libraries.iter().map(|library| library.is_required).collect();
        let (places, symbols) = Default::default();
        Self { libraries, exports: Exports::read(libraries), is_executable, is_used, versioned, places, symbols }
    }

    pub fn exists(&self, name: &[u8]) -> bool {
        self.exports.find(name).is_some()
    }

    /// The name that `.symver` makes `NAME@@VERSION`, which uses of `NAME` then reach.
    pub fn default_version_of(&self, name: &[u8]) -> Option<&[u8]> {
        let is_default = |versioned: &[u8]| versioned.strip_prefix(name).is_some_and(|rest| rest.starts_with(b"@@"));
        self.versioned.iter().find(|(_, versioned)| is_default(versioned)).map(|(alias, _)| &alias[..])
    }

    /// Imports a symbol, if a library defines it.
    pub fn add(&mut self, file: &mut File, name: &[u8]) -> Result<Option<Place>, String> {
        if let Some(&known) = self.places.get(name) {
            return Ok(Some(known));
        }
        let mut parts = self.versioned.get(name).map_or(name, Vec::as_slice).split(|&letter| letter == b'@');
        let exported = parts.next().unwrap_or(name);
        let export = match parts.next_back() {
            Some(version) => self.exports.find_version(exported, version),
            None => self.exports.find(exported),
        };
        let Some(export) = export else { return Ok(None) };
        self.is_used[export.library] = true;
        let has_path = self.libraries[export.library].path.is_some();
        file.dynamic_symbols.push(Symbol {
            name: exported.to_vec(),
            kind: if export.is_thread_local { elf::STT_TLS } else { elf::STT_NOTYPE },
            value: None,
            size: 0,
            version: export.version.filter(|_| has_path).map(|version| (export.library, version)),
        });
        let symbol = file.dynamic_symbols.len() as u32;
        let place = if export.is_thread_local {
            self.thread_local(file, symbol, 0)?
        } else {
            let cell = file.add_constant(&[0; 8])?;
            file.relocate(cell, elf::R_X86_64_GLOB_DAT, symbol, 0);
            self.symbols.insert(cell, symbol);
            let stub = export.is_function.then(|| file.allocate(Class::Code as usize, stubs::STUB_SIZE, 8));
            let stub = stub.transpose()?.inspect(|&stub| file.write(stub, &stubs::stub(stub, cell)));
            Place::Imported { cell, stub }
        };
        self.places.insert(name.to_vec(), place);
        Ok(Some(place))
    }

    /// Makes the cells of an imported thread-local, or with a `symbol` of zero, of the image's own
    /// at `offset`. An executable has the distance from the thread pointer in one cell. A shared
    /// library has the two arguments of `__tls_get_addr`.
    pub fn thread_local(&self, file: &mut File, symbol: u32, offset: u64) -> Result<Place, String> {
        let cell = file.add_constant([0, offset].map(u64::to_le_bytes).as_flattened())?;
        if self.is_executable {
            file.relocate(cell, elf::R_X86_64_TPOFF64, symbol, offset);
        } else {
            file.relocate(cell, elf::R_X86_64_DTPMOD64, symbol, 0);
            if symbol != 0 {
                file.relocate(cell + 8, elf::R_X86_64_DTPOFF64, symbol, 0);
            }
        }
        Ok(Place::ThreadLocal { cell })
    }

    /// Has the loader store the absolute address of `place + addend` at `at`.
    pub fn point(&self, file: &mut File, at: u64, place: Place, addend: u64) -> Result<(), String> {
        match (place, place.address()) {
            (_, Some(address)) => file.relocate(at, elf::R_X86_64_RELATIVE, 0, address.wrapping_add(addend)),
            (Place::Imported { cell, .. }, _) => file.relocate(at, elf::R_X86_64_64, self.symbols[&cell], addend),
            (Place::Null, _) => {}
            _ => return Err("a thread-local's address inside a constant is not supported".into()),
        }
        Ok(())
    }

    /// Lists the libraries that were asked for or are used, as a linker does with `--as-needed`.
    pub fn finish(&self, file: &mut File) {
        let mut positions = Vec::new();
        for (library, &is_used) in self.libraries.iter().zip(&self.is_used) {
            positions.push(file.needed.len());
            file.needed.extend(library.path.clone().filter(|_| is_used).map(Into::into));
        }
        for (library, _) in file.dynamic_symbols.iter_mut().filter_map(|symbol| symbol.version.as_mut()) {
            *library = positions[*library];
        }
    }
}
