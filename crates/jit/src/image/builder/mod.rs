//! Builds an image without reading any function's body. `place` gives every symbol its address, and
//! `fill` then writes the contents.

mod fill;
mod place;
mod state;

use hotcold_ir::{Buffer, Machine};

use crate::error::{Error, Result};
use crate::image::recipe::Recipe;
use crate::image::sealed::Image;
use crate::image::startup::Startup;
use crate::input::Bitcode;
use crate::ir::source::Source;
use crate::link::Object;
use crate::program::Place;
use state::Builder;

/// The object that build.rs makes of `src/runtime`.
const RUNTIME: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/runtime.o"));

pub fn build(source: &Source, bitcode: &Bitcode, recipe: &Recipe) -> Result<Image> {
    let failure = |cause| Error::Link { module: bitcode.name.clone(), cause };
    let assembly = compile_assembly(source)?;
    let bytes = [RUNTIME].into_iter().chain(assembly.as_ref().map(Buffer::bytes));
    let mut objects: Vec<Object> = bytes.map(Object::parse).collect::<Result<_, _>>().map_err(failure)?;
    let mut builder = Builder::place(source, bitcode, recipe, &mut objects).map_err(failure)?;
    builder.write_variables()?;
    let startup = Startup::new(source, &builder.symbols, recipe.settings.is_executable)?;
    let main = builder.symbols.iter().find(|symbol| symbol.name == "main").map(|symbol| symbol.place);
    let main = match main {
        Some(Place::Function(_, address)) => address,
        _ if !recipe.settings.is_executable => 0,
        _ => return Err(Error::NotDefined { module: bitcode.name.clone(), name: "main".into() }),
    };
    builder.finish(&objects, &startup, main, bitcode).map_err(failure)
}

fn compile_assembly(source: &Source) -> Result<Option<Buffer>> {
    let text = source.module.assembly();
    if text.is_empty() {
        return Ok(None);
    }
    let module = source.module.sibling();
    module.set_assembly(text);
    Machine::new(0).emit(&module).map(Some).map_err(|cause| Error::Compile { name: "module asm".into(), cause })
}
