//! Moves one function into a module of its own. Nothing is cloned: the blocks change owner, and
//! their references to globals are pointed at fresh declarations.

use std::ffi::{CStr, CString};

use hotcold_flow::Node;
use hotcold_ir::{Builder, Function, Kind, Linkage, Module, Opcode, OwnedModule, ThreadLocalMode, Value, Visibility};
use rustc_hash::FxHashMap;

use super::constant::{Constants, goto_targets};
use super::source::Source;
use crate::assembly::reads_files;
use crate::error::Result;
use crate::program::{NUMBERED, Place, Program, SLOTS};

/// A module that defines one function.
pub struct Unit {
    pub module: OwnedModule,
    pub function: Function,
    /// The declarations of the functions that have slots.
    callees: FxHashMap<Function, Node>,
}

impl Unit {
    pub fn extract(source: &mut Source, program: &Program, id: Node, name: &CStr) -> Result<Self> {
        let (original, lines) = source.take(program.functions[id as usize])?;
        let constants = Constants::new(source, &program.symbols, program.name(id));
        if original.has_entry_data() {
            return Err(constants.unsupported("prefix or prologue data"));
        }
        if original.has_collector() {
            return Err(constants.unsupported("a garbage collection strategy"));
        }
        let module = source.module.sibling();
        let function = declare_like(*module, original, name);
        function.set_alignment(original.alignment());
        if function.setting(c"target-cpu").is_none() && function.setting(c"target-features").is_none() {
            let [processor, features] = hotcold_ir::host_processor();
            function.add_setting(c"target-cpu", processor);
            function.add_setting(c"target-features", features);
        }
        function.take_body(original);
        if let Some(lines) = lines {
            lines.attach(*module, function);
        }

        let mut mapper = Mapper {
            source,
            program,
            constants,
            module: *module,
            function,
            builder: Builder::new(module.context()),
            mapped: FxHashMap::default(),
            declarations: FxHashMap::default(),
            callees: FxHashMap::default(),
        };
        if let Some(personality) = original.personality() {
            function.set_personality(mapper.map(personality)?);
        }
        mapper.map_instructions()?;
        let callees = mapper.callees;
        let unit = Self { module, function, callees };
        unit.index_computed_gotos();
        let prelude = program.prelude.for_function(unit.assembly()).map_err(|cause| program.failure(id, cause))?;
        unit.module.set_assembly(prelude);
        Ok(unit)
    }

    /// Whether the code generator may choose among floating-point results, so that two bodies of
    /// this function could disagree.
    pub fn has_loose_arithmetic(&self) -> bool {
        const SETTINGS: [&CStr; 6] = [
            c"approx-func-fp-math",
            c"less-precise-fpmad",
            c"no-infs-fp-math",
            c"no-nans-fp-math",
            c"no-signed-zeros-fp-math",
            c"unsafe-fp-math",
        ];
        // These leave the sign of a zero or the order of operations open even without flags.
        const INTRINSICS: [&str; 5] =
            ["llvm.maxnum", "llvm.minnum", "llvm.powi", "llvm.vector.reduce.fmax", "llvm.vector.reduce.fmin"];
        let is_all_loose = SETTINGS.iter().any(|key| self.function.setting(key) == Some(b"true"));
        self.function.instructions().any(|at| {
            let is_open = || INTRINSICS.iter().any(|name| at.calls_intrinsic(name));
            at.fast_math_flags().is_some_and(|flags| is_all_loose || flags != 0 || is_open())
        })
    }

    /// Whether its assembly may define data, of which each compilation would have its own.
    pub fn may_define_data(&self) -> bool {
        const DIRECTIVES: [&str; 6] = [".pushsection", ".section", ".data", ".bss", ".comm", ".lcomm"];
        self.assembly().any(|text| DIRECTIVES.iter().any(|name| memchr::memmem::find(text, name.as_bytes()).is_some()))
    }

    /// How many bytes of its stack slots could lie over the largest one. Only optimized code lets slots share memory.
    pub fn shareable_stack(&self) -> u64 {
        let slots = || self.function.entry().instructions().filter_map(|at| at.slot_bytes());
        slots().fold(0, u64::saturating_add) - slots().max().unwrap_or(0)
    }

    pub fn calls(&self, id: Node) -> bool {
        self.function
            .instructions()
            .any(|at| at.as_call().and_then(|call| self.callees.get(&call.callee()?)) == Some(&id))
    }

    /// The text of each piece of inline assembly.
    fn assembly(&self) -> impl Iterator<Item = &[u8]> {
        self.function.instructions().filter_map(|at| at.called_assembly())
    }

    pub fn reads_files(&self) -> bool {
        self.assembly().any(reads_files)
    }

    /// Makes computed gotos look their labels up in this body's table.
    fn index_computed_gotos(&self) {
        let targets = goto_targets(self.function);
        if targets.is_empty() {
            return;
        }
        let context = self.module.context();
        let pointer = context.pointer();
        let addresses = targets.iter().map(|block| block.address());
        let entries: Vec<Value> = std::iter::once(pointer.null()).chain(addresses).collect();
        let ty = pointer.array(entries.len() as u64);
        let table = self.module.add_variable(c"hotcold.labels", ty);
        table.set_initializer(ty.aggregate(&entries));
        table.set_linkage(Linkage::LLVMPrivateLinkage);
        table.set_read_only(true);
        for jump in self.function.blocks().map(|block| block.terminator()) {
            if jump.is(Opcode::LLVMIndirectBr) {
                let builder = Builder::before(jump);
                let label = builder.cast(Opcode::LLVMPtrToInt, jump.operand(0), context.integer(64));
                jump.set_operand(0, builder.load(pointer, builder.index(pointer, table, label)));
            }
        }
    }

    /// Saves each call the jump through its callee's stub. Calls of `own` go to this very body.
    pub fn call_through_slots(&self, own: Option<Node>) {
        let pointer = self.module.context().pointer();
        let slots = self.module.add_variable(SLOTS, pointer.array(0));
        slots.set_visibility(Visibility::LLVMHiddenVisibility);
        for call in self.function.instructions().filter_map(|at| at.as_call()) {
            let Some((&callee, &id)) = call.callee().and_then(|to| self.callees.get_key_value(&to)) else {
                continue;
            };
            if Some(id) == own {
                call.set_called(self.function.value());
            } else if callee.value_type() == call.called_type() {
                callee.all_attributes().for_each(|(place, attribute)| call.add_attribute(place, attribute));
                call.set_called(Builder::before(*call).load(pointer, slots.offset_by(8 * u64::from(id))));
            }
        }
    }
}

fn declare_like(module: Module, original: Function, name: &CStr) -> Function {
    let function = module.add_function(name, original.value_type());
    function.set_convention(original.convention());
    original.all_attributes().for_each(|(place, attribute)| function.add_attribute(place, attribute));
    function
}

struct Mapper<'a> {
    source: &'a Source,
    program: &'a Program,
    constants: Constants<'a>,
    module: Module,
    function: Function,
    /// It has no position, and only folds constants.
    builder: Builder,
    mapped: FxHashMap<Value, Value>,
    declarations: FxHashMap<usize, Value>,
    callees: FxHashMap<Function, Node>,
}

impl Mapper<'_> {
    fn map_instructions(&mut self) -> Result<()> {
        for instruction in self.function.instructions().collect::<Vec<_>>() {
            for (index, operand) in instruction.operands().enumerate() {
                let is_real_label = operand.kind() == Kind::LLVMBlockAddressValueKind
                    && instruction.called_assembly().is_some()
                    && operand.labelled_block().function() == self.function;
                if may_name_a_global(operand) && !is_real_label {
                    instruction.set_operand(index, self.map(operand)?);
                }
            }
            if instruction.calls_intrinsic("llvm.threadlocal.address") {
                instruction.replace_uses(instruction.operand(0));
                instruction.erase();
            }
        }
        Ok(())
    }

    fn map(&mut self, value: Value) -> Result<Value> {
        if !may_name_a_global(value) {
            return Ok(value);
        }
        if let Some(&known) = self.mapped.get(&value) {
            return Ok(known);
        }
        let mapped = if value.is_intrinsic() {
            let name = CString::new(value.name()).unwrap_or_default();
            self.module.add_function(&name, value.value_type()).value()
        } else if value.kind() == Kind::LLVMBlockAddressValueKind {
            self.module.context().address(self.constants.label(value.labelled_block()))
        } else if value.kind() == Kind::LLVMGlobalAliasValueKind {
            self.map(value.aliasee())?
        } else if value.is_function_wrapper() {
            self.map(value.operand(0))?
        } else if let Some(&index) = self.source.indices.get(&value) {
            match &self.program.symbols[index] {
                symbol if symbol.place == Place::Missing => return Err(self.constants.missing(symbol)),
                symbol if symbol.place == Place::Null => value.ty().null(),
                _ => self.declaration(index),
            }
        } else {
            self.map_compound(value)?
        };
        self.mapped.insert(value, mapped);
        Ok(mapped)
    }

    /// Builds an aggregate or a constant expression again from its mapped operands.
    fn map_compound(&mut self, value: Value) -> Result<Value> {
        let parts: Vec<Value> = value.operands().map(|part| self.map(part)).collect::<Result<_>>()?;
        if value.operands().eq(parts.iter().copied()) {
            return Ok(value);
        }
        if value.is_aggregate() {
            return Ok(value.ty().aggregate(&parts));
        }
        Ok(match (value.constant_opcode(), &parts[..]) {
            (Opcode::LLVMGetElementPtr, &[base, ref indices @ ..]) => base.indexed(value.indexed_type(), indices),
            (cast, &[operand]) => self.builder.cast(cast, operand, value.ty()),
            (operation @ (Opcode::LLVMAdd | Opcode::LLVMSub | Opcode::LLVMXor), &[left, right]) => {
                self.builder.binary(operation, left, right)
            }
            (other, _) => return Err(self.constants.unsupported(&format!("the constant expression {other:?}"))),
        })
    }

    fn declaration(&mut self, index: usize) -> Value {
        *self.declarations.entry(index).or_insert_with(|| {
            let (symbol, original) = (&self.program.symbols[index], self.source.globals[index]);
            // The code generator knows some of the libraries' functions by their names.
            let is_known = matches!(symbol.place, Place::Imported { .. }) && symbol.name.is_ascii();
            let name = if is_known { symbol.name.clone() } else { format!("{NUMBERED}{index}") };
            let name = CString::new(name).unwrap_or_default();
            let declared = match original.as_function() {
                Some(function) => declare_like(self.module, function, &name).value(),
                None if original.is_variable() => {
                    let variable = self.module.add_variable(&name, original.value_type());
                    variable.set_alignment(original.alignment());
                    variable.set_read_only(original.is_read_only());
                    variable
                }
                None => self.module.add_variable(&name, self.module.context().integer(8)),
            };
            if matches!(symbol.place, Place::ThreadLocal { .. }) && !declared.is_function() {
                declared.set_thread_local_mode(match self.program.settings.is_executable {
                    true => ThreadLocalMode::LLVMInitialExecTLSModel,
                    false => ThreadLocalMode::LLVMGeneralDynamicTLSModel,
                });
            }
            if let Place::Function(..) | Place::Near(_) = symbol.place {
                declared.set_visibility(Visibility::LLVMHiddenVisibility);
            }
            if let (Place::Function(id, _), Some(function)) = (symbol.place, declared.as_function()) {
                self.callees.insert(function, id);
            }
            declared
        })
    }
}

fn may_name_a_global(value: Value) -> bool {
    match value.kind() {
        Kind::LLVMConstantExprValueKind | Kind::LLVMBlockAddressValueKind => true,
        Kind::LLVMConstantIntValueKind | Kind::LLVMBasicBlockValueKind => false,
        Kind::LLVMInstructionValueKind => value.is_constant(),
        _ => value.is_global() || value.is_aggregate(),
    }
}
