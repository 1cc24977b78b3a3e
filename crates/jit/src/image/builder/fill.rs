//! Writes the contents of an image whose symbols have their addresses.

use std::os::unix::ffi::OsStrExt;

use hotcold_flow::Node;
use object::elf as abi;
use rustc_hash::FxHashMap;

use super::state::{Builder, CONSTANTS};
use crate::assembly::Prelude;
use crate::error::Result;
use crate::image::elf::FAR_ZEROS;
use crate::image::sealed::Image;
use crate::image::startup::Startup;
use crate::image::stubs;
use crate::input::Bitcode;
use crate::ir::constant::{Constants, Piece};
use crate::link::{Object, Target};
use crate::program::{self, Place, Program, Symbol};
use crate::protocol::{Extent, Layout};

/// The prefix under which the runtime uses libc's symbols.
const FROM_LIBC: &str = "hotcold.libc.";

impl Builder<'_> {
    pub fn write_variables(&mut self) -> Result<()> {
        let mut constants = Constants::new(self.source, &self.symbols, "");
        for &(symbol, address) in &self.initial_values {
            constants.user = &self.symbols[symbol].name;
            let Some(value) = self.source.globals[symbol].initializer() else { continue };
            constants.write(value, address, &mut |at, piece| {
                match piece {
                    Piece::Bits(bytes) => {
                        self.file.bytes(at, bytes.len()).iter_mut().zip(bytes).for_each(|(old, new)| *old |= new);
                    }
                    Piece::Pointer(place, addend) => self.imports.point(&mut self.file, at, place, addend)?,
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    pub fn finish(
        mut self,
        objects: &[Object],
        startup: &Startup,
        main: u64,
        bitcode: &Bitcode,
    ) -> Result<Image, String> {
        self.define("hotcold.main", main);
        let mut frames = Vec::new();
        for object in objects {
            frames.extend(object.write(&mut self)?);
        }
        let layout = self.write_layout(startup)?;
        let own = self.recipe.settings.is_executable.then(|| self.defined("hotcold.preinitialize"));
        let preinitializers: Vec<u64> = own.into_iter().chain(startup.preinitializers.iter().copied()).collect();
        let size = 8 * preinitializers.len() as u64;
        self.file.preinit_array = self.file.add_constant(&vec![0; size as usize]).map(|start| start..start + size)?;
        for (cell, &function) in self.file.preinit_array.clone().step_by(8).zip(&preinitializers) {
            self.file.relocate(cell, abi::R_X86_64_RELATIVE, 0, function);
        }
        let handle = self.defined("__dso_handle");
        self.file.relocate(handle, abi::R_X86_64_RELATIVE, 0, handle);
        // The loader calls this relocation's resolver, after it has applied all the others.
        let (unused, connect) = (self.file.add_constant(&[0; 8])?, self.defined("hotcold.connect"));
        self.file.relocate(unused, abi::R_X86_64_IRELATIVE, 0, connect);
        self.imports.finish(&mut self.file);
        let start = (self.recipe.interpreter.clone().into(), self.defined("hotcold.start"));
        self.file.start = self.recipe.settings.is_executable.then_some(start);

        let ids = self.symbols.iter().filter_map(|symbol| match symbol.place {
            Place::Function(id, address) => Some((address, id)),
            _ => None,
        });
        let ids: FxHashMap<u64, Node> = ids.collect();
        let first_functions = startup.preinitializers.iter().chain(&startup.constructors).chain([&main]);
        let first_functions = first_functions.filter_map(|address| ids.get(address).copied());
        let imported =
            self.imports.places.iter().map(|(name, &place)| (String::from_utf8_lossy(name).into_owned(), place));
        let other_symbols = imported.chain(self.others).map(|(name, place)| Symbol { name, place }).collect();
        let libraries = self.file.needed.clone();
        let (file, constants_in_file) = self.file.finish();
        let program = Program {
            name: bitcode.name.clone(),
            settings: self.recipe.settings.clone(),
            compiler: self.recipe.compiler.1,
            first_functions: first_functions.collect(),
            symbols: self.symbols,
            functions: self.functions,
            slots: self.layout.slots,
            got: self.layout.got.start,
            session: self.session,
            layout_in_file: layout.wrapping_add(constants_in_file),
            other_symbols,
            frames,
            prelude: Prelude::new(self.source.module.assembly(), objects[1..].iter().flat_map(Object::numbers)),
            libraries,
        };
        Ok(Image::seal(file, bitcode, program))
    }

    /// Gives its address.
    fn write_layout(&mut self, startup: &Startup) -> Result<u64, String> {
        let got = Extent { size: self.file.allocate(CONSTANTS, 0, 1)? - self.layout.got.start, ..self.layout.got };
        let zeros = self.file.segments[FAR_ZEROS].used();
        let mut array = |addresses: &[u64]| -> Result<Extent, String> {
            let bytes: Vec<u8> = addresses.iter().flat_map(|address| address.to_le_bytes()).collect();
            Ok(Extent { start: self.file.add_constant(&bytes)?, size: bytes.len() as u64 })
        };
        let (session, saved) = (&self.session, stubs::xsave_size());
        let between = |start: u64, end: u64| Extent { start, size: end - start };
        let layout = Layout {
            saved_size: saved.unwrap_or(512),
            has_xsave: saved.is_some().into(),
            waits_for_loops: self.recipe.settings.leave_loops_after.is_some().into(),
            resolvers: array(&startup.resolvers)?,
            constructors: array(&startup.constructors)?,
            destructors: array(&startup.destructors)?,
            compiler: self.file.add_constant(&[self.recipe.compiler.0.as_os_str().as_bytes(), b"\0"].concat())?,
            zeros: between(zeros.start, zeros.end),
            got,
            got_copy: session.got_copy.start,
            control: between(session.control.start, session.control.end),
            constants: between(session.control.end, session.data.start),
            data: between(session.data.start, session.data.end),
            code: between(session.data.end, session.range().end),
            ..self.layout
        };
        // SAFETY: a layout is nothing but words.
        let bytes = unsafe { std::mem::transmute::<Layout, [u8; size_of::<Layout>()]>(layout) };
        let address = self.defined("hotcold.layout");
        self.file.write(address, &bytes);
        Ok(address)
    }
}

impl Target for Builder<'_> {
    fn resolve(&mut self, name: &str) -> Result<Place, String> {
        let own = || self.symbols.iter().find(|symbol| symbol.assembler_name() == name).map(|symbol| symbol.place);
        let (in_libc, is_runtime) = (name.strip_prefix(FROM_LIBC), name.starts_with(program::NUMBERED));
        let other = self.others.get(name).copied();
        let found = match if is_runtime || name == "__ehdr_start" { other } else { own().or(other) } {
            None => self.imports.add(&mut self.file, in_libc.unwrap_or(name).as_bytes())?,
            found => found,
        };
        found.filter(|&place| place != Place::Missing).ok_or_else(|| format!("no module or library defines `{name}`"))
    }

    fn write(&mut self, address: u64, bytes: &[u8]) {
        self.file.write(address, bytes);
    }

    fn pointer(&mut self, at: u64, place: Place, addend: u64) -> Result<u64, String> {
        if at < self.file.segments[CONSTANTS].start {
            return Err("an absolute address in assembly code is not supported".into());
        }
        self.imports.point(&mut self.file, at, place, addend).map(|()| 0)
    }

    fn cell(&mut self, place: Place) -> Result<u64, String> {
        let cell = self.file.add_constant(&[0; 8])?;
        self.pointer(cell, place, 0).map(|_| cell)
    }
}
