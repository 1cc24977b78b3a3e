//! Making instructions. They take the source location of the one that they are put before.

use std::ffi::c_char;

use llvm_sys::LLVMIntPredicate;
use llvm_sys::core::*;
use llvm_sys::prelude::{LLVMBuilderRef, LLVMValueRef};

use super::{Block, Call, Function, Instruction, Place, Type, Value, shim};

const UNNAMED: *const c_char = c"".as_ptr();

pub struct Builder {
    raw: LLVMBuilderRef,
    function: Function,
}

impl Drop for Builder {
    fn drop(&mut self) {
        llvm!(LLVMDisposeBuilder(self.raw));
    }
}

fn instruction(raw: LLVMValueRef) -> Instruction {
    Instruction(Value(raw))
}

impl Builder {
    pub fn at_end(block: Block) -> Self {
        let function = block.function();
        let raw = llvm!(LLVMCreateBuilderInContext(function.context().0));
        llvm!(LLVMPositionBuilderAtEnd(raw, block.0));
        Self { raw, function }
    }

    pub fn before(next: Instruction) -> Self {
        let builder = Self::at_end(next.block());
        llvm!(LLVMPositionBuilder(builder.raw, next.block().0, next.raw()));
        builder
    }

    /// Before everything in `block`, its debug records included, as a phi must be.
    pub fn at_start(block: Block) -> Self {
        let builder = Self::at_end(block);
        if let Some(first) = block.instructions().next() {
            llvm!(LLVMPositionBuilderBeforeDbgRecords(builder.raw, block.0, first.raw()));
        }
        builder
    }

    /// Ends `block` anew: `build` makes the terminator that takes the place of the present one.
    pub fn replace_terminator(block: Block, build: impl FnOnce(&Builder) -> Instruction) {
        let old = block.terminator();
        build(&Self::before(old)).copy_location(old);
        old.erase();
    }

    pub fn copy(&self, original: Instruction) -> Instruction {
        let copy = llvm!(LLVMInstructionClone(original.raw()));
        llvm!(LLVMInsertIntoBuilder(self.raw, copy));
        instruction(copy)
    }

    pub fn take(&self, moved: Instruction) {
        let name = std::ffi::CString::new(moved.name()).unwrap_or_default();
        llvm!(LLVMInstructionRemoveFromParent(moved.raw()));
        llvm!(LLVMInsertIntoBuilderWithName(self.raw, moved.raw(), name.as_ptr()));
    }

    pub fn phi(&self, ty: Type, incoming: &[(Value, Block)]) -> Value {
        let phi = llvm!(LLVMBuildPhi(self.raw, ty.0, UNNAMED));
        for &(mut value, mut block) in incoming {
            llvm!(LLVMAddIncoming(phi, &mut value.0, &mut block.0, 1));
        }
        Value(phi)
    }

    pub fn branch(&self, target: Block) -> Instruction {
        instruction(llvm!(LLVMBuildBr(self.raw, target.0)))
    }

    /// Goes to `targets[index]`. There is at least one target, and `index` is given if there are more.
    pub fn dispatch(&self, index: Option<Value>, targets: &[Block]) -> Instruction {
        let Some(index) = index else {
            return self.branch(targets[0]);
        };
        if index.ty().integer_bits() == Some(1) {
            return instruction(llvm!(LLVMBuildCondBr(self.raw, index.0, targets[1].0, targets[0].0)));
        }
        let switch = llvm!(LLVMBuildSwitch(self.raw, index.0, targets[0].0, targets.len() as u32));
        for (number, target) in targets.iter().enumerate().skip(1) {
            llvm!(LLVMAddCase(switch, index.ty().constant(number as u64).0, target.0));
        }
        instruction(switch)
    }

    pub fn ret(&self, value: Option<Value>) -> Instruction {
        instruction(match value {
            Some(value) => llvm!(LLVMBuildRet(self.raw, value.0)),
            None => llvm!(LLVMBuildRetVoid(self.raw)),
        })
    }

    pub fn unreachable(&self) -> Instruction {
        instruction(llvm!(LLVMBuildUnreachable(self.raw)))
    }

    pub fn call(&self, callee: Function, arguments: &[Value]) -> Call {
        let (values, count) = (arguments.as_ptr().cast_mut().cast(), arguments.len() as u32);
        let call = llvm!(LLVMBuildCall2(self.raw, callee.signature().0, callee.raw(), values, count, UNNAMED));
        llvm!(LLVMSetInstructionCallConv(call, callee.convention()));
        Call(instruction(call))
    }

    /// The number by which this function's selectors name an exception type.
    pub fn type_id(&self, type_info: Value) -> Value {
        const NAME: &str = "llvm.eh.typeid.for";
        let id = llvm!(LLVMLookupIntrinsicID(NAME.as_ptr().cast(), NAME.len()));
        let (module, mut overload) = (self.function.module(), type_info.ty().0);
        let intrinsic = llvm!(LLVMGetIntrinsicDeclaration(module.0, id, &mut overload, 1));
        self.call(Function(Value(intrinsic)), &[type_info]).value()
    }

    pub fn call_unwind_resume(&self, exception: Value) -> Call {
        const NAME: &std::ffi::CStr = c"_Unwind_Resume";
        let (module, mut parameter) = (self.function.module().0, exception.ty().0);
        let signature = llvm!(LLVMFunctionType(self.function.context().void().0, &mut parameter, 1, 0));
        let callee = llvm!(shim::hotcold_declare(module, NAME.as_ptr(), signature));
        let mut argument = exception.0;
        let call = Call(instruction(llvm!(LLVMBuildCall2(self.raw, signature, callee, &mut argument, 1, UNNAMED))));
        call.attach(Place::Function, self.function.context().attribute("noreturn"));
        call
    }

    pub fn extract(&self, aggregate: Value, member: usize) -> Value {
        Value(llvm!(LLVMBuildExtractValue(self.raw, aggregate.0, member as u32, UNNAMED)))
    }

    pub fn insert(&self, aggregate: Value, member: usize, value: Value) -> Value {
        Value(llvm!(LLVMBuildInsertValue(self.raw, aggregate.0, value.0, member as u32, UNNAMED)))
    }

    pub fn equal(&self, left: Value, right: Value) -> Value {
        Value(llvm!(LLVMBuildICmp(self.raw, LLVMIntPredicate::LLVMIntEQ, left.0, right.0, UNNAMED)))
    }

    pub fn select(&self, condition: Value, then: Value, otherwise: Value) -> Value {
        Value(llvm!(LLVMBuildSelect(self.raw, condition.0, then.0, otherwise.0, UNNAMED)))
    }

    /// Whatever a register happens to hold. Unlike poison, a phi does not fold it away.
    pub fn arbitrary(&self, ty: Type) -> Value {
        Value(llvm!(LLVMBuildFreeze(self.raw, ty.poison().0, UNNAMED)))
    }
}
