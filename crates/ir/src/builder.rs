//! Making instructions. They take the source location of the one that they are put before.

use llvm_sys::core::*;
use llvm_sys::prelude::LLVMBuilderRef;
use llvm_sys::{LLVMIntPredicate as Predicate, LLVMOpcode as Opcode};

use crate::ffi::{Bridge, UNNAMED, array, llvm, methods};
use crate::handles::{Block, Call, Context, Function, Instruction, Phi, Type, Value};

pub struct Builder(LLVMBuilderRef);

impl Drop for Builder {
    fn drop(&mut self) {
        // SAFETY: the builder is ours.
        unsafe { LLVMDisposeBuilder(self.0) }
    }
}

impl Builder {
    /// It has no position yet. Given only constants, it folds them and needs none.
    pub fn new(context: Context) -> Self {
        Self(llvm!(LLVMCreateBuilderInContext(context.0)))
    }

    pub fn at_end(block: Block) -> Self {
        let builder = Self::new(block.value().context());
        builder.move_to_end(block);
        builder
    }

    pub fn before(next: Instruction) -> Self {
        let builder = Self::new(next.context());
        builder.move_before(next);
        builder
    }

    /// Before everything in `block`, its debug records included, as a phi must be.
    pub fn at_start(block: Block) -> Self {
        let builder = Self::at_end(block);
        if let Some(first) = block.instructions().next() {
            llvm!(LLVMPositionBuilderBeforeDbgRecords(builder.0, block.0, first.raw()));
        }
        builder
    }

    /// Ends `block` anew: `build` makes the terminator that takes the place of the present one.
    pub fn replace_terminator(block: Block, build: impl FnOnce(&Builder) -> Instruction) {
        let old = block.terminator();
        build(&Self::before(old)).copy_location(old);
        old.erase();
    }

    fn raw(&self) -> LLVMBuilderRef {
        self.0
    }

    methods! { for &Self:
        pub fn move_to_end(block: Block) = LLVMPositionBuilderAtEnd;
        pub fn move_before(next: Instruction) = LLVMPositionBuilderBefore;
        /// Inserts an instruction that is in no block.
        pub fn attach(detached: Instruction) = LLVMInsertIntoBuilder;
        pub fn alloca(ty: Type) -> Value = LLVMBuildAlloca[UNNAMED];
        pub fn load(ty: Type, from: Value) -> Value = LLVMBuildLoad2[UNNAMED];
        pub fn store(value: Value, to: Value) -> Instruction = LLVMBuildStore;
        pub fn binary(operation: Opcode, left: Value, right: Value) -> Value = LLVMBuildBinOp[UNNAMED];
        pub fn cast(operation: Opcode, value: Value, to: Type) -> Value = LLVMBuildCast[UNNAMED];
        pub fn select(condition: Value, then: Value, otherwise: Value) -> Value = LLVMBuildSelect[UNNAMED];
        pub fn jump(to: Block) -> Instruction = LLVMBuildBr;
        pub fn branch(condition: Value, then: Block, otherwise: Block) -> Instruction = LLVMBuildCondBr;
        pub fn ret(value: Option<Value>) -> Instruction = LLVMBuildRet;
        pub fn unreachable() -> Instruction = LLVMBuildUnreachable;
        fn block() -> Block = LLVMGetInsertBlock;
    }

    pub fn copy(&self, original: Instruction) -> Instruction {
        let copy = Instruction::from_raw(llvm!(LLVMInstructionClone(original.raw())));
        self.attach(copy);
        copy
    }

    /// Moves an instruction here, with its name.
    pub fn take(&self, moved: Instruction) {
        let name = std::ffi::CString::new(moved.name()).unwrap_or_default();
        moved.detach();
        llvm!(LLVMInsertIntoBuilderWithName(self.0, moved.raw(), name.as_ptr()));
    }

    pub fn phi(&self, ty: Type, incoming: &[(Value, Block)]) -> Phi {
        let phi = Phi::from_raw(llvm!(LLVMBuildPhi(self.0, ty.0, UNNAMED)));
        incoming.iter().for_each(|&(value, from)| phi.add_incoming(value, from));
        phi
    }

    /// Goes to `targets[index]`. There is at least one target, and `index` is given if there are more.
    pub fn dispatch(&self, index: Option<Value>, targets: &[Block]) -> Instruction {
        let Some(index) = index else {
            return self.jump(targets[0]);
        };
        if index.ty().integer_bits() == Some(1) {
            return self.branch(index, targets[1], targets[0]);
        }
        let switch = llvm!(LLVMBuildSwitch(self.0, index.0, targets[0].0, targets.len() as u32));
        for (number, target) in targets.iter().enumerate().skip(1) {
            llvm!(LLVMAddCase(switch, index.ty().constant(number as u64).0, target.0));
        }
        Instruction::from_raw(switch)
    }

    pub fn call(&self, callee: Function, arguments: &[Value]) -> Call {
        let call = self.call_address(callee.value_type(), callee.value(), arguments);
        call.set_convention(callee.convention());
        call
    }

    /// A call with C's convention.
    pub fn call_address(&self, signature: Type, callee: Value, arguments: &[Value]) -> Call {
        let count = arguments.len() as u32;
        Call::from_raw(llvm!(LLVMBuildCall2(self.0, signature.0, callee.0, array(arguments), count, UNNAMED)))
    }

    /// The number by which this function's selectors name an exception type.
    pub fn type_id(&self, type_info: Value) -> Value {
        const NAME: &str = "llvm.eh.typeid.for";
        let id = llvm!(LLVMLookupIntrinsicID(NAME.as_ptr().cast(), NAME.len()));
        let module = self.block().function().module();
        let intrinsic = llvm!(LLVMGetIntrinsicDeclaration(module.0, id, array(&[type_info.ty()]), 1));
        self.call(Function::from_raw(intrinsic), &[type_info]).value()
    }

    /// The address of element `index` in an array of `element` at `base`.
    pub fn index(&self, element: Type, base: Value, index: Value) -> Value {
        Value(llvm!(LLVMBuildGEP2(self.0, element.0, base.0, array(&[index]), 1, UNNAMED)))
    }

    pub fn extract(&self, aggregate: Value, member: usize) -> Value {
        Value(llvm!(LLVMBuildExtractValue(self.0, aggregate.0, member as u32, UNNAMED)))
    }

    pub fn insert(&self, aggregate: Value, member: usize, value: Value) -> Value {
        Value(llvm!(LLVMBuildInsertValue(self.0, aggregate.0, value.0, member as u32, UNNAMED)))
    }

    pub fn equal(&self, left: Value, right: Value) -> Value {
        Value(llvm!(LLVMBuildICmp(self.0, Predicate::LLVMIntEQ, left.0, right.0, UNNAMED)))
    }

    /// Whatever a register happens to hold. Unlike poison, a phi does not fold it away.
    pub fn arbitrary(&self, ty: Type) -> Value {
        Value(llvm!(LLVMBuildFreeze(self.0, ty.poison().0, UNNAMED)))
    }
}
