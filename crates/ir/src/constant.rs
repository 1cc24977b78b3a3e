//! Constants.

use llvm_sys::core::*;
use llvm_sys::prelude::LLVMValueRef;
use llvm_sys::{LLVMOpcode as Opcode, LLVMValueKind as Kind};

use crate::ffi::{array, counted, llvm, methods};
use crate::handles::{Block, Type, Value};

/// For any value.
impl Value {
    methods! {
        pub fn is_null() -> bool = LLVMIsNull;
    }

    /// The value of an integer constant of up to 64 bits.
    pub fn as_integer(self) -> Option<i64> {
        let fits = self.kind() == Kind::LLVMConstantIntValueKind && self.ty().integer_bits()? <= 64;
        fits.then(|| llvm!(LLVMConstIntGetSExtValue(self.0)))
    }

    /// The bytes of a constant global that holds a string.
    pub fn as_string<'a>(self) -> Option<&'a [u8]> {
        let data = (self.is_variable() && self.is_read_only()).then(|| self.initializer())??;
        let is_string = data.kind() == Kind::LLVMConstantDataArrayValueKind && llvm!(LLVMIsConstantString(data.0)) != 0;
        is_string.then(|| data.raw_data())
    }

    /// Whether this is a constant array, structure or vector whose members are its operands.
    pub fn is_aggregate(self) -> bool {
        matches!(
            self.kind(),
            Kind::LLVMConstantArrayValueKind | Kind::LLVMConstantStructValueKind | Kind::LLVMConstantVectorValueKind
        )
    }

    /// Whether this is `dso_local_equivalent` or `no_cfi`, for which the C API has no kind.
    pub fn is_function_wrapper(self) -> bool {
        self.kind() == Kind::LLVMInstructionValueKind && self.is_constant()
    }
}

/// For constants.
impl Value {
    methods! {
        /// Of an integer of up to 64 bits.
        pub fn unsigned() -> u64 = LLVMConstIntGetZExtValue;
        pub fn element(index: u32) -> Option<Value> = LLVMGetAggregateElement;
        /// Of a constant expression.
        pub fn constant_opcode() -> Opcode = LLVMGetConstOpcode;
        /// Of a `getelementptr`.
        pub fn indexed_type() -> Type = LLVMGetGEPSourceElementType;
        pub fn bit_cast(to: Type) -> Value = LLVMConstBitCast;
        pub fn to_pointer(ty: Type) -> Value = LLVMConstIntToPtr;
        /// Of a `blockaddress`.
        pub fn labelled_block() -> Block = LLVMGetBlockAddressBasicBlock;
    }

    /// The bytes of a data array or a data vector.
    pub fn raw_data<'a>(self) -> &'a [u8] {
        // llvm-sys declares the length by value, but Core.h has a pointer.
        unsafe extern "C" {
            fn LLVMGetRawDataValues(constant: LLVMValueRef, length: *mut usize) -> *const std::ffi::c_char;
        }
        counted(|length| llvm!(LLVMGetRawDataValues(self.0, length)))
    }

    /// A constant `getelementptr` from this pointer.
    pub fn indexed(self, ty: Type, indices: &[Value]) -> Value {
        Value(llvm!(LLVMConstGEP2(ty.0, self.0, array(indices), indices.len() as u32)))
    }

    /// A constant pointer, `offset` bytes further.
    pub fn offset_by(self, offset: u64) -> Value {
        self.indexed(self.context().integer(8), &[self.context().integer(64).constant(offset)])
    }
}
