//! What functions, variables, aliases and indirect functions have as symbols.

use std::ffi::CStr;

use llvm_sys::comdat::{LLVMGetComdat, LLVMSetComdat};
use llvm_sys::core::*;
use llvm_sys::{LLVMLinkage as Linkage, LLVMThreadLocalMode, LLVMValueKind as Kind, LLVMVisibility};

use crate::ffi::{llvm, methods};
use crate::handles::{Function, Module, Type, Value};

/// For any value.
impl Value {
    pub fn is_global(self) -> bool {
        use Kind::*;
        matches!(
            self.kind(),
            LLVMFunctionValueKind | LLVMGlobalVariableValueKind | LLVMGlobalAliasValueKind | LLVMGlobalIFuncValueKind
        )
    }

    /// Whether this is a global variable.
    pub fn is_variable(self) -> bool {
        self.kind() == Kind::LLVMGlobalVariableValueKind
    }

    pub fn is_variable_named(self, name: &str) -> bool {
        self.is_variable() && self.name() == name.as_bytes()
    }

    /// Whether this is one of LLVM's own functions.
    pub fn is_intrinsic(self) -> bool {
        self.is_function() && self.name().starts_with(b"llvm.")
    }
}

/// For globals.
impl Value {
    methods! {
        pub fn module() -> Module = LLVMGetGlobalParent;
        pub fn is_declaration() -> bool = LLVMIsDeclaration;
        /// The type of what lies at the global's address.
        pub fn value_type() -> Type = LLVMGlobalGetValueType;
        pub fn linkage() -> Linkage = LLVMGetLinkage;
        pub fn set_linkage(linkage: Linkage) = LLVMSetLinkage;
        pub fn visibility() -> LLVMVisibility = LLVMGetVisibility;
        pub fn set_visibility(visibility: LLVMVisibility) = LLVMSetVisibility;
        /// Also for loads and stores.
        pub fn alignment() -> u32 = LLVMGetAlignment;
        pub fn set_alignment(bytes: u32) = LLVMSetAlignment;
        /// Of an alias.
        pub fn aliasee() -> Value = LLVMAliasGetAliasee;
        /// Of an indirect function.
        pub fn resolver() -> Value = LLVMGetGlobalIFuncResolver;
    }

    pub fn section<'a>(self) -> Option<&'a CStr> {
        llvm!(LLVMGetSection(self.0).as_ref().map(|name| CStr::from_ptr(name))).filter(|name| !name.is_empty())
    }

    pub fn set_section(self, name: &CStr) {
        llvm!(LLVMSetSection(self.0, name.as_ptr()));
    }

    /// Whether this module emits it.
    pub fn is_defined_here(self) -> bool {
        !self.is_declaration() && self.linkage() != Linkage::LLVMAvailableExternallyLinkage
    }

    pub fn is_internal(self) -> bool {
        matches!(self.linkage(), Linkage::LLVMInternalLinkage | Linkage::LLVMPrivateLinkage)
    }

    /// Whether other modules may hold equivalent copies, of which the linker keeps one.
    pub fn has_copies(self) -> bool {
        matches!(self.linkage(), Linkage::LLVMLinkOnceODRLinkage | Linkage::LLVMWeakODRLinkage)
    }

    /// Whether no other module counts on this definition.
    pub fn is_discardable(self) -> bool {
        self.is_internal() || self.linkage() == Linkage::LLVMLinkOnceODRLinkage
    }
}

/// For global variables.
impl Value {
    methods! {
        pub fn initializer() -> Option<Value> = LLVMGetInitializer;
        pub fn set_initializer(value: Value) = LLVMSetInitializer;
        pub fn is_thread_local() -> bool = LLVMIsThreadLocal;
        pub fn set_thread_local_mode(mode: LLVMThreadLocalMode) = LLVMSetThreadLocalMode;
        pub fn is_read_only() -> bool = LLVMIsGlobalConstant;
        pub fn set_read_only(read_only: bool) = LLVMSetGlobalConstant;
    }
}

impl Function {
    pub fn is_in_comdat(self) -> bool {
        !llvm!(LLVMGetComdat(self.raw())).is_null()
    }

    pub fn shares_comdat(self, other: Function) -> bool {
        llvm!(LLVMGetComdat(self.raw()) == LLVMGetComdat(other.raw()))
    }

    /// Makes the linker keep or discard this function together with `leader`, or on its own.
    pub fn follow_comdat(self, leader: Option<Function>) {
        let comdat = leader.map_or(std::ptr::null_mut(), |leader| llvm!(LLVMGetComdat(leader.raw())));
        llvm!(LLVMSetComdat(self.raw(), comdat));
    }
}
