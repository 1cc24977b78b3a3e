//! Moves one function into a module of its own. Nothing is cloned: the blocks change owner, and
//! their references to globals are pointed at fresh declarations.

use std::ffi::{CStr, CString};

use hotcold_flow::Node;
use rustc_hash::FxHashMap;

use super::constant::{Constants, goto_targets};
use super::move_blocks;
use super::source::Source;
use crate::error::Result;
use crate::llvm::{self, Builder, FUNCTION, Kind, Linkage, Module, Opcode, TypeKind, Value, Visibility};
use crate::program::{Place, Program, SLOTS};
use crate::runtime::thread_locals::ThreadLocals;

/// A module that defines one function.
pub struct Unit {
    pub module: Module,
    pub function: Value,
    /// The declarations of the functions that have slots.
    callees: FxHashMap<Value, Node>,
}

impl Unit {
    pub fn extract(source: &mut Source, program: &Program, id: Node, name: &CStr) -> Result<Self> {
        let original = source.take(program.functions[id as usize])?;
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
        if !function.has_setting(c"target-cpu") && !function.has_setting(c"target-features") {
            let [processor, features] = llvm::host_processor();
            function.add_setting(c"target-cpu", processor);
            function.add_setting(c"target-features", features);
        }
        for (old, new) in original.parameters().zip(function.parameters()) {
            old.replace_uses(new);
        }
        move_blocks(original, function);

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
            thread_block: None,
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
    builder: Builder,
    mapped: FxHashMap<Value, Value>,
    declarations: FxHashMap<usize, Value>,
    callees: FxHashMap<Value, Node>,
    /// The address of this thread's block, once something needs it.
    thread_block: Option<Value>,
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
        } else if value.is_aggregate() {
            self.map_aggregate(value)?
        } else if let Some((symbol, offset)) = self.constants.locate(value)? {
            self.address(symbol, offset)?
        } else if let Some(computed) = self.map_thread_local_arithmetic(value)? {
            computed
        } else {
            let number = self.constants.evaluate(value)?;
            match value.ty().kind() {
                TypeKind::LLVMPointerTypeKind => self.word(number).as_pointer(value.ty()),
                _ => value.ty().number(number),
            }
        };
        self.mapped.insert(value, mapped);
        Ok(mapped)
    }

    fn map_aggregate(&mut self, value: Value) -> Result<Value> {
        let members: Vec<Value> = value.operands().map(|member| self.map(member)).collect::<Result<_>>()?;
        if members.iter().all(Value::is_constant) {
            return Ok(value.ty().aggregate(&members));
        }
        let insert = |whole, (index, &member): (u32, _)| match value.ty().kind() {
            TypeKind::LLVMVectorTypeKind => self.builder.insert_element(whole, member, self.word(index.into())),
            _ => self.builder.insert_value(whole, member, index),
        };
        Ok((0..).zip(&members).fold(value.ty().poison(), insert))
    }

    /// Turns a cast or a sum into instructions if it depends on the thread.
    fn map_thread_local_arithmetic(&mut self, value: Value) -> Result<Option<Value>> {
        if value.kind() != Kind::LLVMConstantExprValueKind || self.constants.evaluate(value).is_ok() {
            return Ok(None);
        }
        let parts: Vec<Value> = value.operands().map(|part| self.map(part)).collect::<Result<_>>()?;
        let is_fixed = parts.iter().all(Value::is_constant);
        Ok(match (value.constant_opcode(), &parts[..]) {
            _ if is_fixed => None,
            (cast, &[operand]) => Some(self.builder.cast(cast, operand, value.ty())),
            (operation @ (Opcode::LLVMAdd | Opcode::LLVMSub | Opcode::LLVMXor), &[left, right]) => {
                Some(self.builder.binary(operation, left, right))
            }
            _ => None,
        })
    }

    fn word(&self, number: u64) -> Value {
        self.module.context().integer(64).number(number)
    }

    fn address(&mut self, index: usize, offset: u64) -> Result<Value> {
        let (symbol, context) = (&self.program.symbols[index], self.module.context());
        let byte = context.integer(8);
        Ok(match symbol.place {
            Place::Missing => return Err(self.constants.missing(symbol)),
            Place::Imported(0) => context.address(offset),
            Place::ThreadLocal(at) => {
                let block = self.thread_block();
                self.builder.index(byte, block, self.word(at.wrapping_add(offset)))
            }
            Place::ImportedThreadLocal(at) => {
                let block = self.thread_block();
                let cell = self.builder.index(byte, block, self.word(at));
                self.builder.index(byte, self.builder.load(context.pointer(), cell), self.word(offset))
            }
            _ => self.declaration(index).offset_by(offset),
        })
    }

    /// Asks for the thread's block on entry, and leaves the builder just after that.
    fn thread_block(&mut self) -> Value {
        *self.thread_block.get_or_insert_with(|| {
            let context = self.module.context();
            let hook = context.address(ThreadLocals::block as *const () as u64);
            let locals = context.address(std::ptr::from_ref(self.program.thread_locals) as u64);
            // An instruction that is certain to stay marks the place.
            let mut entry = self.function.instructions();
            self.builder.before(entry.next().expect("a verified function has an instruction"));
            let anchor = self.builder.alloca(context.integer(8));
            self.builder.before(anchor);
            self.builder.call(context.pointer(), hook, &[locals])
        })
    }

    fn declaration(&mut self, index: usize) -> Value {
        *self.declarations.entry(index).or_insert_with(|| {
            let (symbol, original) = (&self.program.symbols[index], self.source.globals[index]);
            let declared = match original.kind() {
                Kind::LLVMFunctionValueKind => declare_like(self.module, original, &symbol.link_name),
                Kind::LLVMGlobalVariableValueKind => {
                    let variable = self.module.add_variable(&symbol.link_name, original.value_type());
                    variable.set_alignment(original.alignment());
                    variable.set_read_only(original.is_read_only());
                    variable
                }
                _ => self.module.add_variable(&symbol.link_name, self.module.context().integer(8)),
            };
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
