//! Turns the modules that the user gave into one piece of bitcode.

use std::path::Path;

use hotcold_ir::{Machine, Module, OwnedContext, OwnedModule};

use crate::error::{Error, Result};

/// One module, as bitcode or text IR.
#[derive(Clone, Debug)]
pub struct Input {
    /// What messages call it.
    pub name: String,
    pub bytes: Vec<u8>,
}

impl Input {
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = std::fs::read(path)
            .map_err(|error| Error::Unreadable { path: path.to_owned(), cause: error.to_string() })?;
        Ok(Self { name: path.display().to_string(), bytes })
    }
}

/// A whole program, which each compile thread reads on its own.
#[derive(Clone)]
pub(crate) struct Bitcode {
    pub name: String,
    pub bytes: &'static [u8],
}

impl Bitcode {
    /// A single bitcode file is used as it is, unread.
    pub fn new(inputs: &'static [Input]) -> Result<Self> {
        if let [Input { name, bytes }] = inputs
            && bytes.starts_with(b"BC\xc0\xde")
        {
            return Ok(Self { name: name.clone(), bytes });
        }
        let (context, machine) = (OwnedContext::new(), Machine::new(0));
        let mut modules = inputs.iter().map(|input| {
            let text = input.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&input.bytes);
            let module = OwnedModule::parse(&context, text, &input.name).map_err(invalid(&input.name))?;
            check_target(*module, &input.name)?;
            machine.adopt(&module);
            module.verify().map_err(invalid(&input.name))?;
            Ok((module, input.name.clone()))
        });
        let none = || Err(Error::System("no module was given".into()));
        let (program, name) = modules.next().unwrap_or_else(none)?;
        for further in modules {
            let (further, module) = further?;
            program.absorb(further).map_err(|cause| Error::Link { module, cause })?;
        }
        Ok(Self { name, bytes: program.bitcode().bytes().to_vec().leak() })
    }
}

pub(crate) fn invalid(module: &str) -> impl Fn(String) -> Error {
    move |cause| Error::InvalidIr { module: module.to_owned(), cause }
}

pub(crate) fn check_target(module: Module, name: &str) -> Result<()> {
    let triple = module.triple();
    let is_ours = triple.starts_with("x86_64-") && triple.contains("-linux") && !triple.ends_with("x32");
    if is_ours || triple.is_empty() {
        return Ok(());
    }
    Err(Error::WrongTarget { module: name.to_owned(), triple })
}
