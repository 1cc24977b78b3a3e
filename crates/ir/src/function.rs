//! Functions.

use std::iter::successors;

use llvm_sys::analysis::{LLVMVerifierFailureAction, LLVMVerifyFunction};
use llvm_sys::core::*;
use llvm_sys::{LLVMCallConv, LLVMLinkage, LLVMUnnamedAddr};

use crate::ffi::{UNNAMED, llvm, methods};
use crate::handles::{Block, Call, Function, Instruction, Type, Value};

impl Function {
    methods! {
        pub fn convention() -> u32 = LLVMGetFunctionCallConv;
        pub fn set_convention(convention: u32) = LLVMSetFunctionCallConv;
        pub fn set_personality(routine: Value) = LLVMSetPersonalityFn;
        pub fn is_invalid() -> bool = LLVMVerifyFunction[LLVMVerifierFailureAction::LLVMReturnStatusAction];
        pub(crate) fn parameter_count() -> u32 = LLVMCountParams;
        fn first_block() -> Option<Block> = LLVMGetFirstBasicBlock;
    }

    pub fn value(self) -> Value {
        self.0
    }

    pub fn display_name(self) -> String {
        String::from_utf8_lossy(self.name()).into_owned()
    }

    /// A new internal function of the same module, with no blocks yet. LLVM makes the name unique.
    pub fn new_sibling(self, name: &[u8], result: Type, parameters: &[Type]) -> Function {
        let sibling = self.module().add_function(c"", result.function(parameters));
        sibling.set_name(name);
        llvm!(LLVMSetUnnamedAddress(sibling.raw(), LLVMUnnamedAddr::LLVMGlobalUnnamedAddr));
        sibling.set_linkage(LLVMLinkage::LLVMInternalLinkage);
        sibling.set_convention(LLVMCallConv::LLVMFastCallConv as u32);
        sibling
    }

    /// Moves all blocks of `other` to the end of this function.
    pub fn take_blocks(self, other: Function) {
        other.blocks().for_each(|block| block.move_to_end_of(self));
    }

    /// Moves the body of `other` here. Its parameters become the first ones of this function.
    pub fn take_body(self, other: Function) {
        other.parameters().zip(self.parameters()).for_each(|(old, new)| old.replace_uses(new));
        self.take_blocks(other);
    }

    pub fn erase(self) {
        assert!(self.users().next().is_none(), "erasing a function that is in use");
        llvm!(LLVMDeleteFunction(self.raw()));
    }

    /// The iterator reads one block ahead, so the current one may be moved or erased.
    pub fn blocks(self) -> impl Iterator<Item = Block> {
        successors(self.first_block(), |block| block.next())
    }

    pub fn instructions(self) -> impl Iterator<Item = Instruction> {
        self.blocks().flat_map(Block::instructions)
    }

    pub fn entry(self) -> Block {
        self.first_block().expect("a function with a body")
    }

    pub fn append_block(self) -> Block {
        Block(llvm!(LLVMAppendBasicBlockInContext(self.context().0, self.raw(), UNNAMED)))
    }

    pub fn parameters(self) -> impl Iterator<Item = Value> {
        (0..self.parameter_count()).map(move |at| Value(llvm!(LLVMGetParam(self.raw(), at))))
    }

    pub fn result_type(self) -> Type {
        self.value_type().result()
    }

    pub fn is_variadic(self) -> bool {
        llvm!(LLVMIsFunctionVarArg(self.value_type().0)) != 0
    }

    /// The calls of this function; other uses are left out.
    pub fn calls(self) -> impl Iterator<Item = Call> {
        let calls = self.using_instructions().filter_map(Instruction::as_call);
        calls.filter(move |call| call.callee() == Some(self))
    }

    pub fn is_only_called(self) -> bool {
        self.users().all(|user| {
            let call = user.as_instruction().and_then(Instruction::as_call);
            call.is_some_and(|call| call.callee() == Some(self) && call.arguments().all(|value| value != self.0))
        })
    }

    /// Whether it is called in a way that makes no special promise about registers or the stack.
    pub fn has_ordinary_convention(self) -> bool {
        use LLVMCallConv::*;
        [LLVMCCallConv as u32, LLVMFastCallConv as u32, LLVMColdCallConv as u32].contains(&self.convention())
    }

    pub fn has_collector(self) -> bool {
        !llvm!(LLVMGetGC(self.raw())).is_null()
    }

    /// Whether it has prefix or prologue data: bytes that are to be placed around its entry.
    pub fn has_entry_data(self) -> bool {
        llvm!(LLVMHasPrefixData(self.raw()) != 0 || LLVMHasPrologueData(self.raw()) != 0)
    }

    pub fn personality(self) -> Option<Value> {
        (llvm!(LLVMHasPersonalityFn(self.raw())) != 0).then(|| Value(llvm!(LLVMGetPersonalityFn(self.raw()))))
    }
}
