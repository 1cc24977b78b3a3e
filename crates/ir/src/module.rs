//! Modules, whoever owns them.

use std::ffi::CStr;
use std::iter::successors;

use llvm_sys::analysis::{LLVMVerifierFailureAction, LLVMVerifyModule};
use llvm_sys::core::*;
use llvm_sys::debuginfo::LLVMStripModuleDebugInfo;
use llvm_sys::prelude::{LLVMModuleRef, LLVMValueRef};
use llvm_sys::target::LLVMGetModuleDataLayout;

use crate::ffi::{Bridge, copy_text, counted, llvm, methods, take_message};
use crate::handles::{Context, Function, Layout, Module, Type, Value};

impl Module {
    methods! {
        pub fn context() -> Context = LLVMGetModuleContext;
        pub fn layout() -> Layout = LLVMGetModuleDataLayout;
        pub fn strip_debug_info() -> bool = LLVMStripModuleDebugInfo;
    }

    /// The name of the source file.
    pub fn name(self) -> String {
        String::from_utf8_lossy(counted(|length| llvm!(LLVMGetSourceFileName(self.0, length)))).into_owned()
    }

    pub fn triple(self) -> String {
        llvm!(copy_text(LLVMGetTarget(self.0)))
    }

    /// Walks one of the module's lists. It reads one item ahead, so the current one may be erased.
    fn list(
        self,
        first: unsafe extern "C" fn(LLVMModuleRef) -> LLVMValueRef,
        next: unsafe extern "C" fn(LLVMValueRef) -> LLVMValueRef,
    ) -> impl Iterator<Item = Value> {
        successors(Bridge::from_raw(llvm!(first(self.0))), move |at: &Value| Bridge::from_raw(llvm!(next(at.0))))
    }

    pub fn functions(self) -> impl Iterator<Item = Function> {
        self.list(LLVMGetFirstFunction, LLVMGetNextFunction).map(Function)
    }

    /// The functions for which this module emits code.
    pub fn definitions(self) -> Vec<Function> {
        self.functions().filter(|function| function.is_defined_here()).collect()
    }

    /// Functions, variables, indirect functions and aliases, in this order.
    pub fn globals(self) -> impl Iterator<Item = Value> {
        (self.functions().map(Function::value))
            .chain(self.list(LLVMGetFirstGlobal, LLVMGetNextGlobal))
            .chain(self.list(LLVMGetFirstGlobalIFunc, LLVMGetNextGlobalIFunc))
            .chain(self.list(LLVMGetFirstGlobalAlias, LLVMGetNextGlobalAlias))
    }

    /// The function or the variable of this name.
    pub fn find(self, name: &[u8]) -> Option<Value> {
        let lookups = [LLVMGetNamedGlobalWithLength, LLVMGetNamedFunctionWithLength];
        lookups.into_iter().find_map(|find| Bridge::from_raw(llvm!(find(self.0, name.as_ptr().cast(), name.len()))))
    }

    pub fn add_function(self, name: &CStr, ty: Type) -> Function {
        Function::from_raw(llvm!(LLVMAddFunction(self.0, name.as_ptr(), ty.0)))
    }

    pub fn add_variable(self, name: &CStr, ty: Type) -> Value {
        Value(llvm!(LLVMAddGlobal(self.0, ty.0, name.as_ptr())))
    }

    /// The assembly outside functions. It lasts until it is set again.
    pub fn assembly<'a>(self) -> &'a [u8] {
        counted(|length| llvm!(LLVMGetModuleInlineAsm(self.0, length)))
    }

    pub fn set_assembly(self, text: &[u8]) {
        llvm!(LLVMSetModuleInlineAsm2(self.0, text.as_ptr().cast(), text.len()));
    }

    pub fn has_flag(self, name: &str) -> bool {
        !llvm!(LLVMGetModuleFlag(self.0, name.as_ptr().cast(), name.len())).is_null()
    }

    pub fn has_debug_info(self) -> bool {
        llvm!(LLVMGetNamedMetadataNumOperands(self.0, c"llvm.dbg.cu".as_ptr())) > 0
    }

    /// Reads a function's body, if the module is lazy. Damaged bitcode is a fatal error.
    pub fn materialize(self, function: Function) {
        // SAFETY: the pass manager lives only here. Running it, even empty, reads the body; the C
        // API has no other way.
        unsafe {
            let passes = LLVMCreateFunctionPassManagerForModule(self.0);
            LLVMRunFunctionPassManager(passes, function.raw());
            LLVMDisposePassManager(passes);
        }
    }

    /// Checks all but the bodies that have not been read.
    pub fn verify(self) -> Result<(), String> {
        let (action, mut message) = (LLVMVerifierFailureAction::LLVMReturnStatusAction, std::ptr::null_mut());
        // SAFETY: the message is ours to free, also on success.
        let (failed, message) = unsafe { (LLVMVerifyModule(self.0, action, &mut message) != 0, take_message(message)) };
        if failed { Err(message) } else { Ok(()) }
    }
}
