//! Gives every symbol its address and fills in the data, without reading any function's body.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};

use hotcold_flow::Node;
use rustc_hash::FxHashMap;

use crate::error::{Error, Result};
use crate::ir::constant::Constants;
use crate::ir::source::Source;
use crate::llvm::{Environment, Kind, Linkage, Linker, Machine, Value, Visibility};
use crate::runtime::host;
use crate::runtime::memory::{Region, bytes_at};
use crate::runtime::stubs::{self, Hooks, Stubs};
use crate::runtime::thread_locals::ThreadLocals;
use crate::startup::Startup;

const MIB: u64 = 1 << 20;
/// All that code reaches by 32-bit distances lies in one reservation of this size.
const NEAR_SPACE: u64 = 1536 * MIB;
const TIER_SPACE: u64 = 384 * MIB;
const SECTION_SPACE: u64 = 16 * MIB;
/// Larger variables get mappings of their own.
const LARGEST_NEAR_VARIABLE: u64 = 4 * MIB;

/// Optimized code goes in this section, which keeps it together.
pub const OPTIMIZED_SECTION: &CStr = c".text.hot";
/// The symbol at function 0's slot.
pub const SLOTS: &CStr = c"hotcold.slots";

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// A function that is compiled here, and the address of its stub.
    Function(Node, u64),
    Near(u64),
    /// A variable too large to lie near the code.
    Far(u64),
    /// In a library, or zero for a weak symbol that nothing defines.
    Imported(u64),
    /// An offset in each thread's block.
    ThreadLocal(u64),
    /// The offset of the cell that holds the address of a library's thread-local.
    ImportedThreadLocal(u64),
    Missing,
}

pub struct Symbol {
    pub name: String,
    /// What objects call it.
    pub link_name: CString,
    pub place: Place,
}

/// The program's memory and names, as the linker sees them.
pub struct Space {
    data: Region,
    quick: Region,
    optimized: Region,
    /// Code sections whose bounds the program asks for.
    sections: BTreeMap<CString, Region>,
    addresses: FxHashMap<CString, u64>,
}

impl Environment for Space {
    fn allocate_code(&self, section: &CStr, size: u64, alignment: u64) -> Option<u64> {
        let usual = if section == OPTIMIZED_SECTION { &self.optimized } else { &self.quick };
        self.sections.get(section).unwrap_or(usual).allocate(size, alignment).ok()
    }

    fn allocate_data(&self, size: u64, alignment: u64) -> Option<u64> {
        self.data.allocate(size, alignment).ok()
    }

    fn resolve(&self, name: &CStr) -> Option<u64> {
        self.address(name).or_else(|| host::find(name))
    }
}

impl Space {
    pub fn address(&self, name: &CStr) -> Option<u64> {
        self.addresses.get(name).copied()
    }

    pub fn has_section(&self, name: &CStr) -> bool {
        self.sections.contains_key(name)
    }
}

pub struct Program {
    /// In the order of [`Source::globals`].
    pub symbols: Vec<Symbol>,
    /// The symbol of each function that is compiled here.
    pub functions: Vec<usize>,
    functions_by_address: FxHashMap<u64, Node>,
    pub space: &'static Space,
    pub linker: Linker,
    pub stubs: Stubs,
    pub hooks: Hooks,
    pub thread_locals: &'static ThreadLocals,
    pub startup: Startup,
}

impl Program {
    pub fn load(source: &Source, hooks: Hooks) -> Result<Self> {
        let mut plan = Plan::new(source, hooks)?;
        plan.place_functions()?;
        plan.place_variables()?;
        let exit_owner = plan.define_exit_symbols()?;
        plan.name_definitions();
        let Plan { space, mut symbols, functions, stubs, mut thread_locals, .. } = plan;

        let space = &*Box::leak(Box::new(space));
        let linker = Linker::new(space).map_err(Error::System)?;
        let has_assembly = add_assembly(source, &linker)?;
        for (symbol, &global) in symbols.iter_mut().zip(&source.globals) {
            if symbol.place == Place::Missing && global.is_declaration() {
                let name = &symbol.link_name;
                let found = if has_assembly { linker.lookup(name).ok() } else { space.resolve(name) };
                symbol.place = match found {
                    Some(_) if is_thread_local(global) => {
                        Place::ImportedThreadLocal(thread_locals.import(name.clone()))
                    }
                    Some(address) => Place::Imported(address),
                    None if global.linkage() == Linkage::LLVMExternalWeakLinkage => Place::Imported(0),
                    None => Place::Missing,
                };
            }
        }
        write_variables(source, &symbols, &mut thread_locals)?;
        let startup = Startup::new(source, &symbols, functions.len(), exit_owner)?;
        let thread_locals = thread_locals.finish()?;
        let stubs_of_functions = symbols.iter().filter_map(|symbol| match symbol.place {
            Place::Function(id, address) => Some((address, id)),
            _ => None,
        });
        Ok(Self {
            functions_by_address: stubs_of_functions.collect(),
            symbols,
            functions,
            space,
            linker,
            stubs,
            hooks,
            thread_locals,
            startup,
        })
    }

    pub fn function_at(&self, address: u64) -> Option<Node> {
        self.functions_by_address.get(&address).copied()
    }

    pub fn name(&self, function: Node) -> &str {
        &self.symbols[self.functions[function as usize]].name
    }
}

struct Plan<'a> {
    source: &'a Source,
    space: Space,
    symbols: Vec<Symbol>,
    functions: Vec<usize>,
    stubs: Stubs,
    thread_locals: ThreadLocals,
}

impl<'a> Plan<'a> {
    fn new(source: &'a Source, hooks: Hooks) -> Result<Self> {
        let data = Region::reserve(NEAR_SPACE)?;
        let (quick, optimized) = (data.split_for_code(TIER_SPACE)?, data.split_for_code(TIER_SPACE)?);
        let callable = source.globals.iter().filter(|global| global.is_function() || is_ifunc(**global));
        let stubs = Stubs::new(callable.count() + 1, hooks, &quick, &data)?;
        let addresses = FxHashMap::from_iter([(SLOTS.to_owned(), stubs.slot(0))]);
        Ok(Self {
            source,
            space: Space { data, quick, optimized, sections: BTreeMap::new(), addresses },
            symbols: source.globals.iter().enumerate().map(unplaced_symbol).collect(),
            functions: Vec::new(),
            stubs,
            thread_locals: ThreadLocals::new(),
        })
    }

    fn definitions(&self, kind: Kind) -> impl Iterator<Item = (usize, Value)> + use<'a> {
        (self.source.globals.iter().copied().enumerate()).filter(move |(_, global)| {
            global.kind() == kind && !global.is_declaration() && !global.name().starts_with(b"llvm.")
        })
    }

    /// The address of a library's copy of a definition, if that one must or may be used.
    fn library_copy(&self, index: usize, global: Value) -> Option<u64> {
        let is_shared = match global.linkage() {
            Linkage::LLVMAvailableExternallyLinkage => true,
            // An inline variable must be one object, and the libraries are already bound to theirs.
            Linkage::LLVMLinkOnceODRLinkage | Linkage::LLVMWeakODRLinkage => {
                !global.is_function() && global.visibility() == Visibility::LLVMDefaultVisibility
            }
            _ => false,
        };
        is_shared.then(|| host::find(&self.symbols[index].link_name)).flatten()
    }

    fn place_functions(&mut self) -> Result<()> {
        for (index, function) in self.definitions(Kind::LLVMFunctionValueKind) {
            if let Some(address) = self.library_copy(index, function) {
                self.symbols[index].place = Place::Imported(address);
                continue;
            }
            let section = function.section();
            if let Some(section) = &section {
                self.add_code_section(section)?;
            }
            let region = section.and_then(|name| self.space.sections.get(&name));
            let id = self.functions.len() as Node;
            let region = region.unwrap_or(&self.space.optimized);
            let stub = self.stubs.add(id, region, function.alignment().into())?;
            self.symbols[index].place = Place::Function(id, stub);
            self.functions.push(index);
        }
        // Their slots follow those of the functions, and are filled at start-up.
        let ifuncs = self.definitions(Kind::LLVMGlobalIFuncValueKind);
        for (slot, (index, _)) in (self.functions.len() as Node..).zip(ifuncs) {
            self.symbols[index].place = Place::Near(self.stubs.add(slot, &self.space.optimized, 1)?);
        }
        Ok(())
    }

    fn add_code_section(&mut self, name: &CStr) -> Result<()> {
        let is_asked_for = || bounds(name).iter().any(|bound| self.source.module.declares(bound));
        if !self.space.has_section(name) && is_asked_for() {
            let region = self.space.data.split_for_code(SECTION_SPACE)?;
            self.space.addresses.extend(bounds(name).into_iter().zip([region.start, region.end]));
            self.space.sections.insert(name.to_owned(), region);
        }
        Ok(())
    }

    fn place_variables(&mut self) -> Result<()> {
        let layout = self.source.module.layout();
        let mut sections: BTreeMap<Option<CString>, Vec<(usize, Value)>> = BTreeMap::new();
        for (index, variable) in self.definitions(Kind::LLVMGlobalVariableValueKind) {
            sections.entry(variable.section()).or_default().push((index, variable));
        }
        for (section, variables) in sections {
            let widest = variables.iter().map(|&(_, variable)| layout.alignment(variable)).max();
            let start = self.space.data.allocate(0, widest.unwrap_or(1).min(4096).into())?;
            for (index, variable) in variables {
                // Outside sections, which are read as arrays, each variable has its own address.
                let size = layout.size(variable.value_type()).max(section.is_none().into());
                let alignment = layout.alignment(variable).into();
                self.symbols[index].place = match self.library_copy(index, variable) {
                    Some(_) if variable.is_thread_local() => {
                        let name = self.symbols[index].link_name.clone();
                        Place::ImportedThreadLocal(self.thread_locals.import(name))
                    }
                    Some(address) => Place::Imported(address),
                    None if variable.is_thread_local() => Place::ThreadLocal(self.thread_locals.add(size, alignment)),
                    None if size > LARGEST_NEAR_VARIABLE && section.is_none() => {
                        Place::Far(Region::reserve(size.saturating_add(alignment))?.allocate(size, alignment)?)
                    }
                    None => Place::Near(self.space.data.allocate(size, alignment)?),
                };
            }
            if let Some(name) = section {
                let end = self.space.data.allocate(0, 1)?;
                self.space.addresses.extend(bounds(&name).into_iter().zip([start, end]));
            }
        }
        Ok(())
    }

    /// Defines what a native program gets from its start files, and returns its `__dso_handle`.
    fn define_exit_symbols(&mut self) -> Result<u64> {
        let owner = self.space.data.allocate(8, 8)?;
        let atexit = stubs::with_third_argument(&self.space.quick, host::exit_registry(), owner)?;
        self.space.addresses.extend([(c"__dso_handle".into(), owner), (c"atexit".into(), atexit)]);
        Ok(owner)
    }

    /// Makes definitions known under their link names, and for inline assembly under their own.
    fn name_definitions(&mut self) {
        let mut constants = Constants::new(self.source, &self.symbols, "");
        for (symbol, &global) in self.symbols.iter().zip(&self.source.globals) {
            if let Ok(address) = constants.evaluate(global) {
                self.space.addresses.insert(symbol.link_name.clone(), address);
                if global.linkage() == Linkage::LLVMInternalLinkage {
                    self.space.addresses.extend(assembler_name(global).zip(Some(address)));
                }
            }
        }
    }
}

fn is_thread_local(global: Value) -> bool {
    global.kind() == Kind::LLVMGlobalVariableValueKind && global.is_thread_local()
}

pub fn is_ifunc(global: Value) -> bool {
    global.kind() == Kind::LLVMGlobalIFuncValueKind
}

/// The symbols that a linker defines at both ends of a section.
fn bounds(section: &CStr) -> [CString; 2] {
    ["__start_", "__stop_"]
        .map(|prefix| CString::new([prefix.as_bytes(), section.to_bytes()].concat()).unwrap_or_default())
}

fn assembler_name(global: Value) -> Option<CString> {
    let name = global.name();
    CString::new(name.strip_prefix(b"\x01").unwrap_or(name)).ok().filter(|name| !name.is_empty())
}

fn unplaced_symbol((index, &global): (usize, &Value)) -> Symbol {
    // Under its own name, a local `sqrt` would be taken for the library's.
    let is_local = matches!(global.linkage(), Linkage::LLVMInternalLinkage | Linkage::LLVMPrivateLinkage);
    let numbered = || CString::new(format!("hotcold.{index}")).unwrap_or_default();
    let link_name = if is_local { None } else { assembler_name(global) };
    let name = match global.name() {
        [] => format!("@{index}"),
        name => String::from_utf8_lossy(name).into_owned(),
    };
    Symbol { name, link_name: link_name.unwrap_or_else(numbered), place: Place::Missing }
}

/// Hands module-level assembly to the linker, and says whether there is any.
fn add_assembly(source: &Source, linker: &Linker) -> Result<bool> {
    let text = source.module.assembly();
    if text.is_empty() {
        return Ok(false);
    }
    let module = source.module.sibling();
    module.set_assembly(text);
    let added = Machine::new(0).emit(&module).and_then(|object| linker.add(object));
    added.map_err(|cause| Error::Compile { name: "module asm".into(), cause })?;
    Ok(true)
}

fn write_variables(source: &Source, symbols: &[Symbol], thread_locals: &mut ThreadLocals) -> Result<()> {
    let mut constants = Constants::new(source, symbols, "");
    for (symbol, global) in symbols.iter().zip(&source.globals) {
        let is_variable = global.kind() == Kind::LLVMGlobalVariableValueKind;
        let Some(value) = is_variable.then(|| global.initializer()).flatten() else {
            continue;
        };
        let size = source.module.layout().size(value.ty());
        let bytes = match symbol.place {
            // SAFETY: `place_variables` allocated this range for this variable, and no code runs yet.
            Place::Near(address) | Place::Far(address) => unsafe { bytes_at(address, size) },
            Place::ThreadLocal(offset) => &mut thread_locals.image[offset as usize..][..size as usize],
            _ => continue,
        };
        constants.user = &symbol.name;
        constants.write(value, bytes)?;
    }
    Ok(())
}
