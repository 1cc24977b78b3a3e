//! Modules and contexts.

use std::ffi::CStr;

use llvm_sys::core::*;
use llvm_sys::prelude::{LLVMContextRef, LLVMMetadataRef, LLVMModuleRef};

use super::{Function, Type, Value, list, shim, text};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Module(pub(super) LLVMModuleRef);

#[derive(Clone, Copy)]
pub struct Context(pub(super) LLVMContextRef);

impl Module {
    pub fn name(self) -> String {
        let mut length = 0;
        let start = llvm!(LLVMGetSourceFileName(self.0, &mut length));
        String::from_utf8_lossy(text(start, length)).into_owned()
    }

    pub fn functions(self) -> impl Iterator<Item = Function> {
        list(llvm!(LLVMGetFirstFunction(self.0)), |at| llvm!(LLVMGetNextFunction(at))).map(|raw| Function(Value(raw)))
    }

    /// The functions for which this module emits code.
    pub fn definitions(self) -> Vec<Function> {
        self.functions().filter(|function| function.is_defined_here()).collect()
    }

    pub fn target(self) -> String {
        llvm!(CStr::from_ptr(LLVMGetTarget(self.0))).to_string_lossy().into_owned()
    }

    fn has_flag(self, name: &str) -> bool {
        !llvm!(LLVMGetModuleFlag(self.0, name.as_ptr().cast(), name.len())).is_null()
    }

    pub(super) fn may_be_shared_library(self) -> bool {
        self.has_flag("PIC Level") && !self.has_flag("PIE Level")
    }

    /// If the module has a profile, the greatest count that its summary calls cold.
    pub fn cold_count(self) -> Option<u64> {
        self.has_flag("ProfileSummary").then(|| llvm!(shim::hotcold_cold_count(self.0)))
    }

    /// The sum of the counts in the whole program's profile, or zero.
    pub fn total_count(self) -> u64 {
        llvm!(shim::hotcold_total_count(self.0))
    }

    pub fn wants_remarks(self, pass: &CStr) -> bool {
        llvm!(shim::hotcold_wants_remarks(self.0, pass.as_ptr()))
    }

    /// Has the host report an error, and fail.
    pub fn error(self, message: &CStr) {
        llvm!(shim::hotcold_error(self.0, message.as_ptr()));
    }
}

impl Context {
    pub(super) fn of(value: Value) -> Self {
        Self(llvm!(LLVMGetTypeContext(value.ty().0)))
    }

    pub fn metadata_kind(self, name: &CStr) -> u32 {
        llvm!(LLVMGetMDKindIDInContext(self.0, name.as_ptr(), name.count_bytes() as u32))
    }

    pub(super) fn metadata_string(self, text: &str) -> LLVMMetadataRef {
        llvm!(LLVMMDStringInContext2(self.0, text.as_ptr().cast(), text.len()))
    }

    pub fn void(self) -> Type {
        Type(llvm!(LLVMVoidTypeInContext(self.0)))
    }

    pub fn integer(self, bits: u32) -> Type {
        Type(llvm!(LLVMIntTypeInContext(self.0, bits)))
    }

    pub fn structure(self, members: &[Type]) -> Type {
        let types = members.as_ptr().cast_mut().cast();
        Type(llvm!(LLVMStructTypeInContext(self.0, types, members.len() as u32, 0)))
    }
}
