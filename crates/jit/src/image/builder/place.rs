//! Gives every symbol its address.

use std::ffi::CStr;

use hotcold_flow::Node;
use hotcold_ir::{Kind, Linkage, Value, Visibility};
use object::elf as abi;

use crate::assembly::versioned_names;
use crate::error::Result;
use crate::image::elf::{self, FAR, FAR_ZEROS, File, ThreadLocals};
use crate::image::imports::Imports;
use crate::image::recipe::Recipe;
use crate::image::variables::{self, Variable};
use crate::image::{libcalls, stubs};
use crate::input::Bitcode;
use crate::ir::constant::Constants;
use crate::ir::source::Source;
use crate::libraries::is_segment_bound;
use crate::link::{Class, Object};
use crate::options::Settings;
use crate::program::{self, Place, SLOTS, Session, Symbol};
use crate::protocol::{Counter, Layout};

use super::state::{Builder, CONSTANTS};

/// The prefix under which the runtime defines the functions of libc's static part.
const STATIC: &str = "hotcold.static.";
/// The most that the variables of a program may take.
const MOST_DATA: u64 = 1 << 46;
const CODE: usize = Class::Code as usize;
const DATA: usize = Class::Data as usize;

impl<'a> Builder<'a> {
    pub fn place(
        source: &'a Source,
        bitcode: &Bitcode,
        recipe: &'a Recipe,
        objects: &mut [Object],
    ) -> Result<Self, String> {
        let imports =
            Imports::new(&recipe.libraries, recipe.settings.is_executable, versioned_names(source.module.assembly()));
        let own = |kind| {
            let is_own = |global: &Value| {
                let is_shared =
                    || yields_to_library(*global, &recipe.settings) && imports.exists(assembler_name(global));
                !(global.is_declaration() || global.name().starts_with(b"llvm.") || is_shared())
            };
            let all = source.globals.iter().copied().enumerate();
            all.filter(|(_, global)| global.kind() == kind && is_own(global)).collect::<Vec<_>>()
        };
        let (functions, ifuncs) = (own(Kind::LLVMFunctionValueKind), own(Kind::LLVMGlobalIFuncValueKind));
        let variables = variables::sort(own(Kind::LLVMGlobalVariableValueKind).into_iter(), source.module.layout());

        // Stubs, cells and tables take less than this for each symbol and each libcall.
        let spare = 64 * (source.globals.len() as u64 + 1024) + objects.iter().map(Object::footprint).sum::<u64>();
        let room = |segment| variables::room(&variables, segment).min(MOST_DATA);
        let padding: u64 = functions.iter().map(|(_, function)| u64::from(function.alignment())).sum();
        let mut file =
            File::new([padding, room(Some(CONSTANTS)) + room(None), room(Some(DATA))].map(|own| own + spare));

        let mut sections: Vec<&CStr> = functions.iter().filter_map(|(_, function)| function.section()).collect();
        sections.sort_unstable();
        sections.dedup();
        let is_declared = |name: &String| source.module.find(name.as_bytes()).is_some();
        sections.retain(|section| bounds(section.to_bytes()).iter().any(is_declared));
        let sections = sections.into_iter().map(|section| section.to_bytes().to_vec()).collect();
        let frames = objects.iter().filter_map(|object| object.section(".eh_frame")).map(|(_, bytes)| bytes.len() / 16);
        let frames = frames.sum::<usize>() as u64;
        let tier = Session::tier_size(functions.len(), bitcode.bytes.len(), recipe.settings.address_limit);
        let session = Session::new(file.session.start, functions.len(), tier, sections, frames, spare);
        if session.range().end > i32::MAX as u64 {
            return Err("its code and data do not fit into 2 GiB".into());
        }
        file.reserve_session(session.range(), [FAR, FAR_ZEROS].map(|segment| room(Some(segment))));
        file.unwind_table = session.unwind_table.start + Session::UNWIND_TABLE_OFFSET..session.unwind_table.end;

        let symbols = source.globals.iter().enumerate().map(unplaced_symbol).collect();
        let (others, initial_values, thread_offsets, layout) = Default::default();
        let mut builder = Self {
            functions: functions.iter().map(|&(index, _)| index).collect(),
            source,
            recipe,
            file,
            imports,
            session,
            symbols,
            others,
            initial_values,
            thread_offsets,
            layout,
        };
        builder.place_objects(objects)?;
        builder.place_functions(&functions, &ifuncs)?;
        builder.place_variables(&variables)?;
        builder.layout.got.start = builder.file.allocate(CONSTANTS, 0, 8)?;
        builder.place_declarations()?;
        Ok(builder)
    }

    /// The runtime comes first, and then any module-level assembly.
    fn place_objects(&mut self, objects: &mut [Object]) -> Result<(), String> {
        for (index, object) in objects.iter_mut().enumerate() {
            object.place(|class, _, size, alignment| self.file.allocate(class as usize, size, alignment))?;
            for found in object.definitions() {
                let is_code = found.address < self.file.segments[CONSTANTS].start;
                let kind = if is_code { abi::STT_FUNC } else { abi::STT_OBJECT };
                let symbol = || elf::Symbol::defined(found.name.as_bytes(), kind, found.address, found.size);
                self.file.debug_symbols.push(symbol());
                if index > 0 && !found.is_local && !found.is_hidden {
                    self.file.dynamic_symbols.push(symbol());
                }
                if index > 0 || !found.is_local {
                    self.define(found.name.strip_prefix(STATIC).unwrap_or(&found.name), found.address);
                }
            }
        }
        if let Some((Some(start), bytes)) = objects[0].section(".eh_frame") {
            self.file.eh_frame = start..start + bytes.len() as u64;
        }
        let dynamic = self.file.reserve_dynamic_section(self.recipe.libraries.len())?;
        self.define("_DYNAMIC", dynamic);
        let layout = self.file.allocate(CONSTANTS, size_of::<Layout>() as u64, 8)?;
        self.define("hotcold.layout", layout);
        let handle = self.file.add_constant(&[0; 8])?;
        self.define("__dso_handle", handle);
        self.define("__ehdr_start", 0);
        self.define("__executable_start", 0);
        Ok(())
    }

    /// The slots of indirect functions follow those of the functions.
    fn place_functions(&mut self, functions: &[(usize, Value)], ifuncs: &[(usize, Value)]) -> Result<(), String> {
        let (count, counter_size) = ((functions.len() + ifuncs.len()) as u64, size_of::<Counter>() as u64);
        let slots = self.file.allocate(DATA, 8 * count, 64)?;
        // Counters get lines of their own, as they are written often.
        let counters = self.file.allocate(DATA, (counter_size * count).next_multiple_of(64), 64)?;
        let thunks = self.file.allocate(CODE, stubs::THUNK_SIZE * count, stubs::THUNK_SIZE)?;
        (self.layout.functions, self.layout.slots, self.layout.counters) = (functions.len() as u64, slots, counters);
        self.define(SLOTS.to_string_lossy(), slots);
        let gate = self.defined("hotcold.gate");
        for (id, &(index, global)) in (0..).zip(functions.iter().chain(ifuncs)) {
            let (slot, thunk) = (slots + 8 * id, thunks + stubs::THUNK_SIZE * id);
            self.file.write(thunk, &stubs::thunk(thunk, id as Node, counters + counter_size * id, gate));
            self.file.relocate(slot, abi::R_X86_64_RELATIVE, 0, thunk);
            let alignment = if global.is_function() { global.alignment().max(8).into() } else { 8 };
            let section = global.is_function().then(|| global.section()).flatten().unwrap_or_default();
            // The stubs in a section of the session are written when that starts.
            let stub = match self.session.code[2..].iter_mut().find(|region| region.section == section.to_bytes()) {
                Some(region) => {
                    let stub = program::allocate(&mut (region.free..region.range.end), stubs::STUB_SIZE, alignment)?;
                    region.free = stub + stubs::STUB_SIZE;
                    stub
                }
                None => {
                    let stub = self.file.allocate(CODE, stubs::STUB_SIZE, alignment)?;
                    self.file.write(stub, &stubs::stub(stub, slot));
                    stub
                }
            };
            self.symbols[index].place =
                if global.is_function() { Place::Function(id as Node, stub) } else { Place::Near(stub) };
        }
        let size = self.file.allocate(CODE, 0, 1)? - thunks;
        self.file.debug_symbols.push(elf::Symbol::defined(b"hotcold.stubs", abi::STT_FUNC, thunks, size));
        for region in &self.session.code[2..] {
            let ends = [region.range.start, region.range.end].map(Place::Near);
            self.others.extend(bounds(&region.section).into_iter().zip(ends));
        }
        Ok(())
    }

    fn place_variables(&mut self, variables: &[Variable]) -> Result<(), String> {
        self.place_thread_locals(variables)?;
        for group in variables.chunk_by(|a, b| a.section.is_some() && a.section == b.section) {
            let Some(segment) = group[0].segment else { continue };
            let widest = group.iter().map(|variable| variable.alignment).max().unwrap_or(1);
            let start = self.file.allocate(segment, 0, widest)?;
            for &Variable { symbol, value, size, alignment, .. } in group {
                let address = self.file.allocate(segment, size, alignment)?;
                self.symbols[symbol].place = if segment >= FAR { Place::Far(address) } else { Place::Near(address) };
                self.initial_values.push((symbol, address));
                if value.linkage() != Linkage::LLVMPrivateLinkage {
                    let symbol = elf::Symbol::defined(assembler_name(&value), abi::STT_OBJECT, address, size);
                    self.file.debug_symbols.push(symbol);
                }
            }
            if let Some(section) = &group[0].section {
                let ends = [start, self.file.allocate(segment, 0, 1)?].map(Place::Near);
                self.others.extend(bounds(section.to_bytes()).into_iter().zip(ends));
            }
        }
        Ok(())
    }

    /// Their first values lie among the constants, from where the loader copies them for each thread.
    fn place_thread_locals(&mut self, variables: &[Variable]) -> Result<(), String> {
        let (mut block, mut free) = (ThreadLocals { alignment: 1, ..ThreadLocals::default() }, 0..MOST_DATA);
        let locals = || variables.iter().filter(|variable| variable.segment.is_none());
        for variable in locals() {
            let offset = program::allocate(&mut free, variable.size, variable.alignment)?;
            (block.size, block.alignment) = (free.start, block.alignment.max(variable.alignment));
            block.initialized = if variable.is_zero { block.initialized } else { block.size };
            self.thread_offsets.insert(variable.symbol, offset);
            self.symbols[variable.symbol].place = self.imports.thread_local(&mut self.file, 0, offset)?;
        }
        block.start = self.file.allocate(CONSTANTS, block.initialized, block.alignment)?;
        let initialized = locals().filter(|variable| !variable.is_zero).map(|variable| variable.symbol);
        self.initial_values.extend(initialized.map(|symbol| (symbol, block.start + self.thread_offsets[&symbol])));
        self.file.thread_locals = block;
        Ok(())
    }

    /// Resolves what is left, and exports the definitions as `-rdynamic` does.
    fn place_declarations(&mut self) -> Result<(), String> {
        let is_alias = |global: Value| global.kind() == Kind::LLVMGlobalAliasValueKind;
        let is_placed: Vec<bool> = self.symbols.iter().map(|symbol| symbol.place != Place::Missing).collect();
        for (index, global) in self.source.globals.iter().enumerate() {
            if !is_placed[index] && !is_alias(*global) && !global.name().starts_with(b"llvm.") {
                let (name, is_weak) = (assembler_name(global), global.linkage() == Linkage::LLVMExternalWeakLinkage);
                // IR may declare as `\01name` what it defines as `name`, and the other way round.
                let twin = if name == global.name() { [b"\x01", name].concat() } else { name.to_vec() };
                let twin = self.source.module.find(self.imports.default_version_of(name).unwrap_or(&twin));
                let twin = twin.and_then(|twin| self.source.indices.get(&twin));
                let twin = twin.filter(|&&twin| is_placed[twin]).map(|&twin| self.symbols[twin].place);
                let found = match twin.or_else(|| self.others.get(&*String::from_utf8_lossy(name)).copied()) {
                    None => self.imports.add(&mut self.file, name)?,
                    own => own,
                };
                let may_be_absent = is_weak && !is_segment_bound(name);
                self.symbols[index].place = found.unwrap_or(if may_be_absent { Place::Null } else { Place::Missing });
            }
        }
        let mut constants = Constants::new(self.source, &self.symbols, "");
        let mut aliases = Vec::new();
        for (index, &global) in self.source.globals.iter().enumerate() {
            let Some((target, offset)) = constants.locate(global).ok().flatten().filter(|&(to, _)| is_placed[to])
            else {
                continue;
            };
            let (place, object) = (self.symbols[target].place, self.source.globals[target]);
            let is_variable = object.is_variable();
            let (kind, start) = match place.address() {
                Some(address) => (if is_variable { abi::STT_OBJECT } else { abi::STT_FUNC }, address),
                None => (abi::STT_TLS, self.thread_offsets[&target]),
            };
            let value = start.wrapping_add(offset);
            if index != target && (offset == 0 || kind != abi::STT_TLS) {
                aliases.push((index, if offset == 0 { place } else { Place::Near(value) }));
            }
            if !global.is_internal() && global.visibility() != Visibility::LLVMHiddenVisibility {
                let layout = self.source.module.layout();
                let size = if is_variable {
                    layout.size(object.value_type()).saturating_sub(offset)
                } else {
                    stubs::STUB_SIZE
                };
                self.file.dynamic_symbols.push(elf::Symbol::defined(assembler_name(&global), kind, value, size));
            }
        }
        drop(constants);
        aliases.into_iter().for_each(|(index, place)| self.symbols[index].place = place);
        libcalls::names().iter().try_for_each(|name| self.imports.add(&mut self.file, name.as_bytes()).map(drop))
    }
}

/// Whether a library's copy of a definition must or may be used, if there is one.
fn yields_to_library(global: Value, settings: &Settings) -> bool {
    match global.linkage() {
        Linkage::LLVMAvailableExternallyLinkage => true,
        // An inline variable must be one object, and a host's libraries are already bound to theirs.
        Linkage::LLVMLinkOnceODRLinkage | Linkage::LLVMWeakODRLinkage => {
            !settings.is_executable && !global.is_function() && global.visibility() == Visibility::LLVMDefaultVisibility
        }
        _ => false,
    }
}

/// The symbols that a linker defines at both ends of a section.
fn bounds(section: &[u8]) -> [String; 2] {
    ["__start_", "__stop_"].map(|prefix| format!("{prefix}{}", String::from_utf8_lossy(section)))
}

fn assembler_name(global: &Value) -> &[u8] {
    global.name().strip_prefix(b"\x01").unwrap_or(global.name())
}

fn unplaced_symbol((index, global): (usize, &Value)) -> Symbol {
    let name = match global.name() {
        [] => format!("@{index}"),
        name => String::from_utf8_lossy(name).into_owned(),
    };
    Symbol { name, place: Place::Missing }
}
