//! Values and types.

use llvm_sys::core::*;
use llvm_sys::prelude::{LLVMTypeRef, LLVMValueRef};
use llvm_sys::{LLVMTypeKind, LLVMValueKind};

use super::{Function, Instruction, list, present, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Value(pub(super) LLVMValueRef);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Type(pub(super) LLVMTypeRef);

impl Value {
    pub(super) fn raw(self) -> LLVMValueRef {
        self.0
    }

    fn kind(self) -> LLVMValueKind {
        llvm!(LLVMGetValueKind(self.0))
    }

    pub fn ty(self) -> Type {
        Type(llvm!(LLVMTypeOf(self.0)))
    }

    pub fn name<'a>(self) -> &'a [u8] {
        let mut length = 0;
        let start = llvm!(LLVMGetValueName2(self.0, &mut length));
        text(start, length)
    }

    pub fn as_instruction(self) -> Option<Instruction> {
        (self.kind() == LLVMValueKind::LLVMInstructionValueKind).then_some(Instruction(self))
    }

    pub fn as_function(self) -> Option<Function> {
        (self.kind() == LLVMValueKind::LLVMFunctionValueKind).then_some(Function(self))
    }

    /// The value of an integer constant of up to 64 bits.
    pub fn as_integer(self) -> Option<i64> {
        let fits = self.kind() == LLVMValueKind::LLVMConstantIntValueKind
            && self.ty().integer_bits().is_some_and(|bits| bits <= 64);
        fits.then(|| llvm!(LLVMConstIntGetSExtValue(self.0)))
    }

    pub fn is_argument(self) -> bool {
        self.kind() == LLVMValueKind::LLVMArgumentValueKind
    }

    /// Whether the value exists in one function only.
    pub fn is_local(self) -> bool {
        self.as_instruction().is_some() || self.is_argument()
    }

    /// The function of an instruction or an argument.
    pub fn owner(self) -> Option<Function> {
        match self.as_instruction() {
            Some(instruction) => Some(instruction.block().function()),
            None => self.is_argument().then(|| Function(Value(llvm!(LLVMGetParamParent(self.0))))),
        }
    }

    pub fn is_global_named(self, name: &str) -> bool {
        self.kind() == LLVMValueKind::LLVMGlobalVariableValueKind && self.name() == name.as_bytes()
    }

    /// The bytes of a constant global that holds a string.
    pub fn as_string<'a>(self) -> Option<&'a [u8]> {
        let is_constant =
            self.kind() == LLVMValueKind::LLVMGlobalVariableValueKind && llvm!(LLVMIsGlobalConstant(self.0)) != 0;
        let data = present(is_constant.then(|| llvm!(LLVMGetInitializer(self.0)))?)?;
        let is_string = Value(data).kind() == LLVMValueKind::LLVMConstantDataArrayValueKind
            && llvm!(LLVMIsConstantString(data)) != 0;
        is_string.then(|| {
            let mut length = 0;
            let start = llvm!(LLVMGetAsString(data, &mut length));
            text(start, length)
        })
    }

    pub fn is_constant(self) -> bool {
        llvm!(LLVMIsConstant(self.0)) != 0
    }

    pub fn is_null(self) -> bool {
        llvm!(LLVMIsNull(self.0)) != 0
    }

    pub fn is_inline_assembly(self) -> bool {
        self.kind() == LLVMValueKind::LLVMInlineAsmValueKind
    }

    /// One entry for each use.
    pub fn users(self) -> impl Iterator<Item = Value> {
        list(llvm!(LLVMGetFirstUse(self.0)), |at| llvm!(LLVMGetNextUse(at))).map(|at| Value(llvm!(LLVMGetUser(at))))
    }

    /// The users of a local value, which are all instructions.
    pub fn using_instructions(self) -> impl Iterator<Item = Instruction> {
        self.users().filter_map(Value::as_instruction)
    }

    pub fn replace_uses(self, with: Value) {
        llvm!(LLVMReplaceAllUsesWith(self.0, with.0));
    }

    /// The items of a metadata node.
    pub(super) fn metadata_items(self) -> Vec<Option<Value>> {
        let mut items = vec![std::ptr::null_mut(); llvm!(LLVMGetMDNodeNumOperands(self.0)) as usize];
        llvm!(LLVMGetMDNodeOperands(self.0, items.as_mut_ptr()));
        items.into_iter().map(|item| present(item).map(Value)).collect()
    }

    /// The numbers of a profile node, if it is of the named kind.
    pub(super) fn profile_numbers(self, kind: &str) -> Option<Vec<u64>> {
        let mut items = self.metadata_items().into_iter().flatten();
        let (label, mut length) = (items.next()?, 0);
        let start = llvm!(LLVMGetMDString(label.0, &mut length));
        (text(start, length as usize) == kind.as_bytes()).then(|| {
            let numbers = items.filter(|item| item.as_integer().is_some());
            numbers.map(|item| llvm!(LLVMConstIntGetZExtValue(item.0))).collect()
        })
    }
}

impl Type {
    fn kind(self) -> LLVMTypeKind {
        llvm!(LLVMGetTypeKind(self.0))
    }

    pub fn integer_bits(self) -> Option<u32> {
        (self.kind() == LLVMTypeKind::LLVMIntegerTypeKind).then(|| llvm!(LLVMGetIntTypeWidth(self.0)))
    }

    pub fn is_pointer(self) -> bool {
        self.kind() == LLVMTypeKind::LLVMPointerTypeKind
    }

    pub fn is_real(self) -> bool {
        use LLVMTypeKind::*;
        matches!(self.kind(), LLVMFloatTypeKind | LLVMDoubleTypeKind | LLVMX86_FP80TypeKind | LLVMFP128TypeKind)
    }

    /// Whether values of this type may be arguments and members of a result.
    pub fn can_cross_calls(self) -> bool {
        use LLVMTypeKind::*;
        !matches!(
            self.kind(),
            LLVMTokenTypeKind | LLVMX86_AMXTypeKind | LLVMTargetExtTypeKind | LLVMScalableVectorTypeKind
        )
    }

    pub fn holds_vector(self) -> bool {
        match self.kind() {
            LLVMTypeKind::LLVMVectorTypeKind => true,
            LLVMTypeKind::LLVMArrayTypeKind => Type(llvm!(LLVMGetElementType(self.0))).holds_vector(),
            LLVMTypeKind::LLVMStructTypeKind => (0..llvm!(LLVMCountStructElementTypes(self.0)))
                .any(|index| Type(llvm!(LLVMStructGetTypeAtIndex(self.0, index))).holds_vector()),
            _ => false,
        }
    }

    pub fn constant(self, number: u64) -> Value {
        assert!(self.integer_bits().is_some());
        Value(llvm!(LLVMConstInt(self.0, number, 0)))
    }

    pub fn poison(self) -> Value {
        Value(llvm!(LLVMGetPoison(self.0)))
    }
}
