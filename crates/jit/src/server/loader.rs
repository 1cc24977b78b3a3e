//! Links objects into the session of a running program, and publishes them.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;

use hotcold_flow::Node;
use rustc_hash::FxHashMap;

use super::jitdump::Jitdump;
use super::memory::Memory;
use super::unwind_table::UnwindTable;
use crate::cache::Code;
use crate::error::Error;
use crate::image::stubs;
use crate::libraries::{Exports, Library};
use crate::link::{Class, Object, Target};
use crate::program::{NUMBERED, PAGE, Place, Program, allocate};
use crate::protocol::{FAILED, FINAL};
use crate::sys;

pub struct Loader {
    program: &'static Program,
    memory: Memory,
    /// The absolute address of the image.
    base: u64,
    /// Whether the program has a private view of the code, in which a page that has been written
    /// to shows nothing new.
    is_traced: bool,
    /// What is free of each part of the session.
    constants: Range<u64>,
    symbol_files: Range<u64>,
    data: Range<u64>,
    code: Vec<Range<u64>>,
    unwind_table: UnwindTable,
    names: FxHashMap<&'static str, Place>,
    /// Read when the first late import is needed.
    exports: Option<Exports>,
    jitdump: Option<Jitdump>,
}

impl Loader {
    /// Writes what must be there before the program starts.
    pub fn new(program: &'static Program, memory: Memory, jitdump: Option<Jitdump>) -> Self {
        let session = &program.session;
        for symbol in &program.symbols {
            if let Place::Function(id, stub) = symbol.place
                && stub >= session.control.start
            {
                memory.write(stub, &stubs::stub(stub, program.slots + 8 * u64::from(id)));
            }
        }
        Self {
            program,
            memory,
            base: 0,
            is_traced: memory.control.header.is_traced.load(SeqCst) != 0,
            constants: session.constants.clone(),
            symbol_files: session.symbol_files.clone(),
            data: session.data.clone(),
            code: session.code.iter().map(|region| region.free..region.range.end - UnwindTable::MARGIN).collect(),
            unwind_table: UnwindTable::new(memory, program),
            names: FxHashMap::default(),
            exports: None,
            jitdump,
        }
    }

    /// Waits until the program has been loaded, as objects may hold absolute addresses.
    fn connect(&mut self) {
        let symbols = self.program.other_symbols.iter().chain(&self.program.symbols);
        let placed = symbols.filter(|symbol| symbol.place != Place::Missing);
        self.names.extend(placed.map(|symbol| (symbol.assembler_name(), symbol.place)));
        let header = self.memory.control.header;
        while header.is_connected.load(SeqCst) == 0 {
            sys::wait(&header.is_connected, 0, None);
        }
        self.base = header.base.load(SeqCst);
    }

    /// Gives the address of the function or the continuation.
    pub fn link(&mut self, code: Code) -> Result<u64, String> {
        if self.names.is_empty() {
            self.connect();
        }
        let mut object = Object::parse(code.object)?;
        object.place(|class, section, size, alignment| self.allocate(class, section, size, alignment))?;
        let name = self.program.body_name(code.function, code.header.is_some());
        let (bodies, others): (Vec<_>, Vec<_>) = object
            .definitions()
            .filter(|found| !found.is_local && !found.is_weak)
            .partition(|found| found.name == name);
        let body = bodies.first().ok_or("its object does not define it")?;
        if let Some(twice) = others.iter().find(|found| self.names.contains_key(&*found.name)) {
            return Err(format!("its assembly defines `{}` a second time", twice.name));
        }
        for (start, fde) in object.write(self)? {
            self.unwind_table.add(start, fde)?;
        }
        self.names.extend(others.iter().map(|found| (&*found.name.to_string().leak(), Place::Near(found.address))));
        self.add_symbol_file(&object);
        if let Some(jitdump) = &mut self.jitdump {
            jitdump.add(&name, self.base + body.address, &self.memory.read(body.address, body.size as usize), &object);
        }
        Ok(body.address)
    }

    fn allocate(&mut self, class: Class, section: &[u8], size: u64, alignment: u64) -> Result<u64, String> {
        let fresh_page = if size == 0 { alignment } else { alignment.max(PAGE) };
        match class {
            Class::Constants => allocate(&mut self.constants, size, alignment),
            Class::Data => allocate(&mut self.data, size, fresh_page),
            Class::Code => {
                let region = self.program.session.code.iter().rposition(|region| region.section == section);
                allocate(&mut self.code[region.unwrap_or(0)], size, if self.is_traced { fresh_page } else { alignment })
            }
        }
    }

    fn add_constant(&mut self, bytes: &[u8]) -> Result<u64, String> {
        allocate(&mut self.constants, bytes.len() as u64, 8).inspect(|&address| self.memory.write(address, bytes))
    }

    /// Without room, the code runs all the same, and debuggers know nothing of it.
    fn add_symbol_file(&mut self, object: &Object) -> Option<()> {
        let control = self.memory.control;
        let (index, bytes) = (control.header.symbol_files.load(SeqCst) as usize, object.located_at(self.base));
        let file = control.symbol_files.get(index)?;
        let start = allocate(&mut self.symbol_files, bytes.len() as u64, 8).ok()?;
        self.memory.write(start, &bytes);
        file.start.store(self.base + start, SeqCst);
        file.size.store(bytes.len() as u64, SeqCst);
        if let Some(older) = index.checked_sub(1).map(|older| &control.symbol_files[older]) {
            file.older.store(self.base + self.memory.address_of(older), SeqCst);
            older.newer.store(self.base + self.memory.address_of(file), SeqCst);
        }
        control.header.symbol_files.store(index as u32 + 1, SeqCst);
        Some(())
    }

    /// Has the program's side look a symbol up before it runs the code that needs it.
    fn import_late(&mut self, name: &str) -> Result<Place, String> {
        let exports = self.exports.get_or_insert_with(|| {
            let paths = self.program.libraries.iter().map(Into::into);
            Exports::read(&paths.map(|path| Library { path: Some(path), is_required: true }).collect::<Vec<_>>())
        });
        let export = exports.find(name.as_bytes()).filter(|export| !export.is_thread_local);
        let export =
            export.ok_or_else(|| format!("it needs the symbol `{name}`, which no module or library defines"))?;
        let control = self.memory.control;
        let index = control.header.late_imports.load(SeqCst);
        let import = control.late_imports.get(index as usize).ok_or("its assembly uses too many libraries' symbols")?;
        import.name.store(self.add_constant(&[name.as_bytes(), b"\0"].concat())?, SeqCst);
        let (cell, stub) =
            (self.memory.address_of(&import.address), self.allocate(Class::Code, b"", stubs::STUB_SIZE, 8)?);
        self.memory.write(stub, &stubs::stub(stub, cell));
        control.header.late_imports.store(index + 1, SeqCst);
        let place = Place::Imported { cell, stub: export.is_function.then_some(stub) };
        self.names.insert(name.to_owned().leak(), place);
        Ok(place)
    }

    /// Stores a [`crate::protocol::Failure`], and gives its address or else zero.
    pub fn add_failure(&mut self, text: &str, value: &[u8]) -> u32 {
        let mut add = || {
            let fields =
                [self.add_constant(text.as_bytes())?, text.len() as u64, self.add_constant(value)?, value.len() as u64];
            self.add_constant(fields.map(u64::to_le_bytes).as_flattened())
        };
        add().map_or(0, |address| address as u32)
    }

    fn add_error(&mut self, error: &Error) -> u32 {
        self.add_failure(&format!("hotcold-jit: {error}\n"), &postcard::to_stdvec(error).unwrap_or_default())
    }

    /// Tells the program of a function's body, with whether that is final, or why there is none.
    pub fn publish(&mut self, id: Node, result: &Result<(u64, bool), Error>) {
        let entry = &self.memory.control.entries[id as usize];
        let code = match (result, entry.code.load(SeqCst)) {
            (&Ok((address, is_final)), _) => address as u32 | if is_final { FINAL } else { 0 },
            (Err(error), 0) => {
                entry.failure.store(self.add_error(error), SeqCst);
                FAILED
            }
            // Slow code is better than none.
            (Err(_), quick) => quick | FINAL,
        };
        entry.code.store(code, SeqCst);
    }

    /// Adds a [`crate::protocol::Continuation`] to a function's list.
    pub fn publish_continuation(&mut self, id: Node, header: Node, result: &Result<(u64, bool), Error>) {
        let newest = &self.memory.control.entries[id as usize].continuations;
        let (code, failure) =
            result.as_ref().map_or_else(|error| (0, self.add_error(error)), |code| (code.0 as u32, 0));
        let fields = [newest.load(SeqCst), header, code, failure];
        if let Ok(address) = self.add_constant(fields.map(u32::to_le_bytes).as_flattened()) {
            newest.store(address as u32, SeqCst);
        }
    }
}

impl Target for Loader {
    fn resolve(&mut self, name: &str) -> Result<Place, String> {
        let numbered =
            name.strip_prefix(NUMBERED).and_then(|index| self.program.symbols.get(index.parse::<usize>().ok()?));
        let known = numbered.map(|symbol| symbol.place).or_else(|| self.names.get(name).copied());
        known.map_or_else(|| self.import_late(name), Ok)
    }

    fn write(&mut self, address: u64, bytes: &[u8]) {
        self.memory.write(address, bytes);
    }

    fn pointer(&mut self, _: u64, place: Place, addend: u64) -> Result<u64, String> {
        let address = match place {
            Place::Null => return Ok(addend),
            Place::Imported { cell, .. } if cell < self.program.session.control.start => {
                let copy = self.memory.read(self.program.session.got_copy.start + (cell - self.program.got), 8);
                return Ok(u64::from_le_bytes(copy.try_into().unwrap_or_default()).wrapping_add(addend));
            }
            // Of a late import, only the PLT stub has an address that is known here.
            Place::Imported { stub, .. } => stub,
            _ => place.address(),
        };
        let address = address
            .ok_or("its assembly stores the address of a thread-local or of a variable that the IR does not declare")?;
        Ok((self.base + address).wrapping_add(addend))
    }

    fn cell(&mut self, place: Place) -> Result<u64, String> {
        let address = self.pointer(0, place, 0)?;
        self.add_constant(&address.to_le_bytes())
    }
}
