//! The handle types. Each has the layout of LLVM's own pointer, so C and C++ can take it as that.

use llvm_sys::prelude::*;
use llvm_sys::target::LLVMTargetDataRef;

use crate::ffi::Bridge;

/// `Name(Inner) = Raw` declares a handle. With `: Inner` it is a narrower view, which has the methods of `Inner` too.
macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident($inner:ty) $(: $viewed:ty)? = $raw:ty;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(transparent)]
        pub struct $name(pub(crate) $inner);

        impl $name {
            pub(crate) fn raw(self) -> $raw {
                self.0.into_raw()
            }
        }

        impl Bridge<$raw> for $name {
            fn from_raw(raw: $raw) -> Self {
                Self(Bridge::from_raw(raw))
            }
            fn into_raw(self) -> $raw {
                self.raw()
            }
        }

        impl Bridge<$raw> for Option<$name> {
            fn from_raw(raw: $raw) -> Self {
                (!raw.is_null()).then(|| Bridge::from_raw(raw))
            }
            fn into_raw(self) -> $raw {
                self.map_or(std::ptr::null_mut(), $name::raw)
            }
        }

        $(impl std::ops::Deref for $name {
            type Target = $viewed;
            fn deref(&self) -> &$viewed {
                &self.0
            }
        })?
    )*};
}

handles! {
    Context(LLVMContextRef) = LLVMContextRef;
    Module(LLVMModuleRef) = LLVMModuleRef;
    /// The sizes and alignments of a target's types.
    Layout(LLVMTargetDataRef) = LLVMTargetDataRef;
    Type(LLVMTypeRef) = LLVMTypeRef;
    Value(LLVMValueRef) = LLVMValueRef;
    /// One operand of one user.
    Use(LLVMUseRef) = LLVMUseRef;
    Function(Value): Value = LLVMValueRef;
    Block(LLVMBasicBlockRef) = LLVMBasicBlockRef;
    Instruction(Value): Value = LLVMValueRef;
    /// A `call` or an `invoke`.
    Call(Instruction): Instruction = LLVMValueRef;
    Phi(Instruction): Instruction = LLVMValueRef;
    Attribute(LLVMAttributeRef) = LLVMAttributeRef;
    Metadata(LLVMMetadataRef) = LLVMMetadataRef;
}
