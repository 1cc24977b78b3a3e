//! What runs before `main` and after it.

use std::ffi::{c_char, c_int};

use hotcold_flow::Node;

use crate::error::Result;
use crate::ir::constant::Constants;
use crate::ir::source::Source;
use crate::llvm::{Kind, Value};
use crate::program::{Program, Symbol, is_ifunc};

const DEFAULT_PRIORITY: u64 = 65535;

/// `main`, and also a constructor, to which glibc passes the same arguments.
pub type Entry = unsafe extern "C-unwind" fn(c_int, *const *mut c_char, *const *mut c_char) -> c_int;

/// Addresses of the program's functions.
pub struct Startup {
    /// The slot of each indirect function, and the function that chooses its body.
    resolvers: Vec<(Node, u64)>,
    pub constructors: Vec<u64>,
    destructors: Vec<u64>,
    /// The program's `__dso_handle`.
    pub exit_owner: u64,
}

impl Startup {
    pub fn new(source: &Source, symbols: &[Symbol], functions: usize, exit_owner: u64) -> Result<Self> {
        let mut constants = Constants::new(source, symbols, "the list of constructors and destructors");
        let ifuncs = source.globals.iter().filter(|global| is_ifunc(**global));
        let resolvers = (functions as Node..)
            .zip(ifuncs)
            .map(|(slot, ifunc)| Ok((slot, constants.evaluate(ifunc.resolver())?)))
            .collect::<Result<_>>()?;
        let mut list = |name, section| -> Result<Vec<u64>> {
            let entries = by_priority(source, name, section).into_iter();
            entries.map(|function| constants.evaluate(function)).filter(|found| found != &Ok(0)).collect()
        };
        let constructors = list("llvm.global_ctors", ".init_array")?;
        let destructors = list("llvm.global_dtors", ".fini_array")?;
        Ok(Self { resolvers, constructors, destructors, exit_owner })
    }
}

/// The functions in one of LLVM's two lists and in the sections that mean the same.
fn by_priority(source: &Source, list: &str, section: &str) -> Vec<Value> {
    let elements = |array: Value| (0..).map_while(move |index| array.element(index));
    let mut entries = Vec::new();
    for global in source.globals.iter().filter(|g| g.kind() == Kind::LLVMGlobalVariableValueKind) {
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

/// Calls `main` or a constructor.
///
/// # Safety
/// This runs the program's code. `arguments` must end with a null pointer.
pub unsafe fn call(entry: u64, arguments: &'static [*mut c_char]) -> c_int {
    unsafe extern "C" {
        static environ: *const *mut c_char;
    }
    // SAFETY: the caller's promise. A function ignores arguments that it does not declare.
    unsafe {
        let entry = std::mem::transmute::<u64, Entry>(entry);
        entry(arguments.len() as c_int - 1, arguments.as_ptr(), environ)
    }
}

/// Resolves indirect functions, registers the destructors and runs the constructors.
///
/// # Safety
/// As for [`call`].
pub unsafe fn initialize(program: &Program, arguments: &'static [*mut c_char]) {
    let startup = &program.startup;
    // SAFETY: the caller's promise. A resolver returns an address.
    unsafe {
        for &(slot, resolver) in &startup.resolvers {
            let resolver = std::mem::transmute::<u64, extern "C" fn() -> u64>(resolver);
            program.stubs.bind(slot, resolver());
        }
        for &destructor in &startup.destructors {
            crate::runtime::host::at_exit(destructor, startup.exit_owner);
        }
        for &constructor in &startup.constructors {
            call(constructor, arguments);
        }
    }
}
