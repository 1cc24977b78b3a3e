//! What runs before `main` and after it.

use hotcold_ir::{Kind, Value};

use crate::error::Result;
use crate::ir::constant::Constants;
use crate::ir::source::Source;
use crate::program::Symbol;

const DEFAULT_PRIORITY: u64 = 65535;

/// Addresses of the program's functions.
pub struct Startup {
    /// For each indirect function, the function that chooses its body.
    pub resolvers: Vec<u64>,
    /// They run even before the constructors of libraries.
    pub preinitializers: Vec<u64>,
    pub constructors: Vec<u64>,
    pub destructors: Vec<u64>,
}

impl Startup {
    pub fn new(source: &Source, symbols: &[Symbol], is_executable: bool) -> Result<Self> {
        let mut constants = Constants::new(source, symbols, "the list of constructors and destructors");
        let mut addresses = |functions: Vec<Value>| -> Result<Vec<u64>> {
            functions.into_iter().filter_map(|function| constants.callable(function).transpose()).collect()
        };
        let ifuncs = source.globals.iter().filter(|global| global.kind() == Kind::LLVMGlobalIFuncValueKind);
        let mut constructors = by_priority(source, ".preinit_array", ".preinit_array");
        // The loader runs these only for an executable.
        let preinitializers = if is_executable { std::mem::take(&mut constructors) } else { Vec::new() };
        constructors.extend(by_priority(source, "llvm.global_ctors", ".init_array"));
        Ok(Self {
            resolvers: addresses(ifuncs.map(|ifunc| ifunc.resolver()).collect())?,
            preinitializers: addresses(preinitializers)?,
            constructors: addresses(constructors)?,
            destructors: addresses(by_priority(source, "llvm.global_dtors", ".fini_array"))?,
        })
    }
}

/// The functions in one of LLVM's two lists and in the sections that mean the same.
fn by_priority(source: &Source, list: &str, section: &str) -> Vec<Value> {
    let elements = |array: Value| (0..).map_while(move |index| array.element(index));
    let mut entries = Vec::new();
    for global in source.globals.iter().filter(|g| g.is_variable()) {
        let Some(value) = global.initializer() else {
            continue;
        };
        if global.name() == list.as_bytes() {
            entries.extend(elements(value).filter_map(|entry| {
                let priority = entry.element(0).filter(|p| p.kind() == Kind::LLVMConstantIntValueKind);
                Some((priority?.unsigned(), entry.element(1)?))
            }));
        } else if let Some(name) = global.section()
            && let Some(suffix) = name.to_string_lossy().strip_prefix(section)
        {
            let priority = suffix.trim_start_matches('.').parse().unwrap_or(DEFAULT_PRIORITY);
            let functions = if value.is_aggregate() { elements(value).collect() } else { vec![value] };
            entries.extend(functions.into_iter().map(|function| (priority, function)));
        }
    }
    entries.sort_by_key(|entry| entry.0);
    entries.into_iter().map(|entry| entry.1).collect()
}
