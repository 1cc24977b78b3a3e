//! Types, their sizes, and the constants that they make.

use llvm_sys::LLVMTypeKind::{self, *};
use llvm_sys::core::*;
use llvm_sys::target::*;

use crate::ffi::{array, llvm, methods};
use crate::handles::{Context, Layout, Type, Value};

impl Context {
    methods! {
        pub fn void() -> Type = LLVMVoidTypeInContext;
        pub fn integer(bits: u32) -> Type = LLVMIntTypeInContext;
        pub fn pointer() -> Type = LLVMPointerTypeInContext[0];
    }

    pub fn structure(self, members: &[Type]) -> Type {
        Type(llvm!(LLVMStructTypeInContext(self.0, array(members), members.len() as u32, 0)))
    }

    /// A pointer constant.
    pub fn address(self, address: u64) -> Value {
        self.integer(64).constant(address).to_pointer(self.pointer())
    }
}

impl Type {
    methods! {
        pub fn kind() -> LLVMTypeKind = LLVMGetTypeKind;
        pub fn is_sized() -> bool = LLVMTypeIsSized;
        /// Of a function type.
        pub fn result() -> Type = LLVMGetReturnType;
        /// Of an array or a vector.
        pub fn element() -> Type = LLVMGetElementType;
        /// Of a structure.
        pub fn field(index: u32) -> Type = LLVMStructGetTypeAtIndex;
        fn field_count() -> u32 = LLVMCountStructElementTypes;
        pub fn array(length: u64) -> Type = LLVMArrayType2;
        pub fn null() -> Value = LLVMConstNull;
        pub fn poison() -> Value = LLVMGetPoison;
    }

    pub fn integer_bits(self) -> Option<u32> {
        (self.kind() == LLVMIntegerTypeKind).then(|| llvm!(LLVMGetIntTypeWidth(self.0)))
    }

    pub fn is_pointer(self) -> bool {
        self.kind() == LLVMPointerTypeKind
    }

    pub fn is_real(self) -> bool {
        matches!(self.kind(), LLVMFloatTypeKind | LLVMDoubleTypeKind | LLVMX86_FP80TypeKind | LLVMFP128TypeKind)
    }

    /// Whether values of this type may be arguments and members of a result.
    pub fn can_cross_calls(self) -> bool {
        !matches!(
            self.kind(),
            LLVMTokenTypeKind | LLVMX86_AMXTypeKind | LLVMTargetExtTypeKind | LLVMScalableVectorTypeKind
        )
    }

    pub fn holds_vector(self) -> bool {
        match self.kind() {
            LLVMVectorTypeKind => true,
            LLVMArrayTypeKind => self.element().holds_vector(),
            LLVMStructTypeKind => (0..self.field_count()).any(|index| self.field(index).holds_vector()),
            _ => false,
        }
    }

    /// The type of a function with this result.
    pub fn function(self, parameters: &[Type]) -> Type {
        Type(llvm!(LLVMFunctionType(self.0, array(parameters), parameters.len() as u32, 0)))
    }

    /// A constant of this integer type.
    pub fn constant(self, number: u64) -> Value {
        assert!(self.integer_bits().is_some());
        Value(llvm!(LLVMConstInt(self.0, number, 0)))
    }

    /// A constant of this structure, array or vector type.
    pub fn aggregate(self, members: &[Value]) -> Value {
        let (start, count) = (array(members), members.len());
        Value(match self.kind() {
            LLVMStructTypeKind => llvm!(LLVMConstNamedStruct(self.0, start, count as u32)),
            LLVMArrayTypeKind => llvm!(LLVMConstArray2(self.element().0, start, count as u64)),
            _ => llvm!(LLVMConstVector(start, count as u32)),
        })
    }
}

impl Layout {
    methods! {
        pub fn size(ty: Type) -> u64 = LLVMABISizeOfType;
        pub fn bits(ty: Type) -> u64 = LLVMSizeOfTypeInBits;
        pub fn field_offset(ty: Type, index: u32) -> u64 = LLVMOffsetOfElement;
        pub fn alignment(variable: Value) -> u32 = LLVMPreferredAlignmentOfGlobal;
    }
}
