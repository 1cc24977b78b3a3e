//! What every value has: a kind, a type, a name, operands and users.

use std::iter::successors;

use llvm_sys::LLVMValueKind as Kind;
use llvm_sys::core::*;

use crate::ffi::{counted, llvm, methods};
use crate::handles::{Context, Function, Instruction, Type, Use, Value};

impl Value {
    methods! {
        pub fn kind() -> Kind = LLVMGetValueKind;
        pub fn ty() -> Type = LLVMTypeOf;
        pub fn context() -> Context = LLVMGetValueContext;
        pub fn is_constant() -> bool = LLVMIsConstant;
        /// Use this, and not [`Value::kind`], which also calls some constants instructions.
        pub fn as_instruction() -> Option<Instruction> = LLVMIsAInstruction;
        pub fn as_function() -> Option<Function> = LLVMIsAFunction;
        pub fn replace_uses(with: Value) = LLVMReplaceAllUsesWith;
        fn first_use() -> Option<Use> = LLVMGetFirstUse;
        fn function_of_argument() -> Function = LLVMGetParamParent;
    }

    /// It lasts until the value is renamed or erased.
    pub fn name<'a>(self) -> &'a [u8] {
        counted(|length| llvm!(LLVMGetValueName2(self.0, length)))
    }

    /// LLVM makes the name unique.
    pub fn set_name(self, name: &[u8]) {
        llvm!(LLVMSetValueName2(self.0, name.as_ptr().cast(), name.len()));
    }

    pub fn is_function(self) -> bool {
        self.as_function().is_some()
    }

    pub fn is_argument(self) -> bool {
        self.kind() == Kind::LLVMArgumentValueKind
    }

    /// Whether the value exists in one function only.
    pub fn is_local(self) -> bool {
        self.as_instruction().is_some() || self.is_argument()
    }

    /// The function of an instruction or an argument.
    pub fn owner(self) -> Option<Function> {
        match self.as_instruction() {
            Some(instruction) => Some(instruction.block().function()),
            None => self.is_argument().then(|| self.function_of_argument()),
        }
    }

    /// The text, if this is inline assembly.
    pub fn assembly<'a>(self) -> Option<&'a [u8]> {
        self.is_inline_assembly().then(|| counted(|length| llvm!(LLVMGetInlineAsmAsmString(self.0, length))))
    }

    pub fn is_inline_assembly(self) -> bool {
        self.kind() == Kind::LLVMInlineAsmValueKind
    }

    /// One item for each use. Constants without operands keep no list of their uses.
    pub fn users(self) -> impl Iterator<Item = Value> {
        successors(self.first_use(), |edge| edge.next()).map(Use::user)
    }

    /// The users of a local value, which are all instructions.
    pub fn using_instructions(self) -> impl Iterator<Item = Instruction> {
        self.users().filter_map(Value::as_instruction)
    }

    /// Each user of a local value, with the position of the operand.
    pub fn uses(self) -> impl Iterator<Item = (Instruction, usize)> {
        successors(self.first_use(), |edge| edge.next()).map(|edge| {
            let user = edge.user();
            // A user's operands are one array, so a use's address gives its position.
            let address = |index| llvm!(LLVMGetOperandUse(user.0, index)) as usize;
            let index = match edge.0 as usize - address(0) {
                0 => 0,
                distance => distance / (address(1) - address(0)),
            };
            (Instruction(user), index)
        })
    }
}

/// For instructions, constant expressions and aggregates.
impl Value {
    pub fn operand_count(self) -> usize {
        llvm!(LLVMGetNumOperands(self.0)) as usize
    }

    pub fn operand(self, index: usize) -> Value {
        assert!(index < self.operand_count());
        Value(llvm!(LLVMGetOperand(self.0, index as u32)))
    }

    pub fn operands(self) -> impl Iterator<Item = Value> {
        (0..self.operand_count() as u32).map(move |index| Value(llvm!(LLVMGetOperand(self.0, index))))
    }
}

impl Use {
    methods! {
        fn next() -> Option<Use> = LLVMGetNextUse;
        fn user() -> Value = LLVMGetUser;
    }
}
