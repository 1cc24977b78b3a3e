//! Moves one function into a module of its own. Nothing is cloned: the blocks change owner, and
//! their references to globals are pointed at fresh declarations.

use std::ffi::{CStr, CString};

use hotcold_flow::Node;
use rustc_hash::FxHashMap;

use super::constant::{Constants, goto_targets};
use super::source::Source;
use super::{move_blocks, reads_files};
use crate::error::Result;
use crate::llvm::{self, Builder, FUNCTION, Kind, Linkage, Module, Opcode, ThreadLocalMode, Value, Visibility};
use crate::program::{NUMBERED, Place, Program, SLOTS};

/// A module that defines one function.
pub struct Unit {
    pub module: Module,
    pub function: Value,
    /// The declarations of the functions that have slots.
    callees: FxHashMap<Value, Node>,
}

impl Unit {
    pub fn extract(source: &mut Source, program: &Program, id: Node, name: &CStr) -> Result<Self> {
        let (original, lines) = source.take(program.functions[id as usize])?;
        let constants = Constants::new(source, &program.symbols, program.name(id));
        if original.has_prefix_data() || original.has_prologue_data() {
            return Err(constants.unsupported("prefix or prologue data"));
        }
        if original.has_collector() {
            return Err(constants.unsupported("a garbage collection strategy"));
        }
        let module = source.module.sibling();
        let function = declare_like(&module, original, name);
        function.set_alignment(original.alignment());
        if function.setting(c"target-cpu").is_none() && function.setting(c"target-features").is_none() {
            let [processor, features] = llvm::host_processor();
            function.add_setting(c"target-cpu", processor);
            function.add_setting(c"target-features", features);
        }
        for (old, new) in original.parameters().zip(function.parameters()) {
            old.replace_uses(new);
        }
        move_blocks(original, function);
        if let Some(lines) = lines {
            lines.attach(&module, function);
        }

        let mut mapper = Mapper {
            source,
            program,
            constants,
            module: &module,
            function,
            builder: module.builder(),
            mapped: FxHashMap::default(),
            declarations: FxHashMap::default(),
            callees: FxHashMap::default(),
        };
        if original.has_personality() {
            function.set_personality(mapper.map(original.personality())?);
        }
        mapper.map_instructions()?;
        let callees = mapper.callees;
        let unit = Self { module, function, callees };
        unit.index_computed_gotos();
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
        self.function.instructions().filter(Value::can_have_fast_math).any(|instruction| {
            let callee = instruction.callee().filter(|callee| callee.is_intrinsic());
            is_all_loose
                || instruction.fast_math_flags() != 0
                || callee.is_some_and(|callee| INTRINSICS.iter().any(|name| callee.name().starts_with(name.as_bytes())))
        })
    }

    pub fn reads_files(&self) -> bool {
        let calls = [Opcode::LLVMCall, Opcode::LLVMCallBr, Opcode::LLVMInvoke];
        let mut calls = self.function.instructions().filter(|instruction| calls.contains(&instruction.opcode()));
        calls.any(|call| call.called().assembly().is_some_and(reads_files))
    }

    /// Makes computed gotos look their labels up in this body's table.
    fn index_computed_gotos(&self) {
        let targets = goto_targets(self.function);
        if targets.is_empty() {
            return;
        }
        let (context, builder) = (self.module.context(), self.module.builder());
        let pointer = context.pointer();
        let addresses = targets.iter().map(|block| block.address());
        let entries: Vec<Value> = std::iter::once(pointer.null()).chain(addresses).collect();
        let ty = pointer.array(entries.len() as u64);
        let table = self.module.add_variable(c"hotcold.labels", ty);
        table.set_initializer(ty.aggregate(&entries));
        table.set_linkage(Linkage::LLVMPrivateLinkage);
        table.set_read_only(true);
        for jump in self.function.blocks().map(|block| block.terminator()) {
            if jump.opcode() == Opcode::LLVMIndirectBr {
                builder.before(jump);
                let label = builder.cast(Opcode::LLVMPtrToInt, jump.operand(0), context.integer(64));
                jump.set_operand(0, builder.load(pointer, builder.index(pointer, table, label)));
            }
        }
    }

    /// Saves each call the jump through its callee's stub. Calls of `own` go to this very body.
    pub fn call_through_slots(&self, own: Option<Node>) {
        let (pointer, builder) = (self.module.context().pointer(), self.module.builder());
        let slots = self.module.add_variable(SLOTS, pointer.array(0));
        slots.set_visibility(Visibility::LLVMHiddenVisibility);
        for call in self.function.instructions() {
            let Some((&callee, &id)) = call.callee().and_then(|to| self.callees.get_key_value(&to)) else {
                continue;
            };
            let target = if Some(id) == own {
                self.function
            } else if callee.value_type() == call.called_type() {
                for index in attribute_indices(callee) {
                    for attribute in callee.attributes(index) {
                        call.add_call_attribute(index, attribute);
                    }
                }
                builder.before(call);
                builder.load(pointer, slots.offset_by(8 * u64::from(id)))
            } else {
                continue;
            };
            call.set_operand(call.operand_count() - 1, target);
        }
    }
}

fn attribute_indices(function: Value) -> impl Iterator<Item = u32> {
    (0..=function.parameter_count()).chain([FUNCTION])
}

fn declare_like(module: &Module, original: Value, name: &CStr) -> Value {
    let function = module.add_function(name, original.value_type());
    function.set_convention(original.convention());
    function.copy_attributes(original, attribute_indices(original));
    function
}

struct Mapper<'a> {
    source: &'a Source,
    program: &'a Program,
    constants: Constants<'a>,
    module: &'a Module,
    function: Value,
    /// It has no position, and only folds constants.
    builder: Builder,
    mapped: FxHashMap<Value, Value>,
    declarations: FxHashMap<usize, Value>,
    callees: FxHashMap<Value, Node>,
}

impl Mapper<'_> {
    fn map_instructions(&mut self) -> Result<()> {
        for instruction in self.function.instructions().collect::<Vec<_>>() {
            let is_assembly = matches!(instruction.opcode(), Opcode::LLVMCall | Opcode::LLVMCallBr)
                && instruction.called().kind() == Kind::LLVMInlineAsmValueKind;
            for (index, operand) in (0..).zip(instruction.operands()) {
                let is_real_label = is_assembly
                    && operand.kind() == Kind::LLVMBlockAddressValueKind
                    && operand.labelled_block().function() == self.function;
                if may_name_a_global(operand) && !is_real_label {
                    instruction.set_operand(index, self.map(operand)?);
                }
            }
            if instruction.callee().is_some_and(|to| to.name().starts_with(b"llvm.threadlocal.address")) {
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
            self.module.add_function(&name, value.value_type())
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
            let declared = match original.kind() {
                Kind::LLVMFunctionValueKind => declare_like(self.module, original, &name),
                Kind::LLVMGlobalVariableValueKind => {
                    let variable = self.module.add_variable(&name, original.value_type());
                    variable.set_alignment(original.alignment());
                    variable.set_read_only(original.is_read_only());
                    variable
                }
                _ => self.module.add_variable(&name, self.module.context().integer(8)),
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
            if let Place::Function(id, _) = symbol.place {
                self.callees.insert(declared, id);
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
