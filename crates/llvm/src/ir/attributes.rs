//! Attributes of functions and calls.

use llvm_sys::core::*;
use llvm_sys::prelude::LLVMAttributeRef;
use llvm_sys::{LLVMAttributeFunctionIndex, LLVMAttributeReturnIndex};

use super::{Call, Context, Function, Opcode, present, shim, text};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Attribute(LLVMAttributeRef);

/// What an attribute is attached to.
#[derive(Clone, Copy)]
pub enum Place {
    Function,
    Result,
    Parameter(usize),
}

impl Place {
    fn index(self) -> u32 {
        match self {
            Place::Function => LLVMAttributeFunctionIndex,
            Place::Result => LLVMAttributeReturnIndex,
            Place::Parameter(position) => position as u32 + 1,
        }
    }
}

fn kind(name: &str) -> u32 {
    let kind = llvm!(LLVMGetEnumAttributeKindForName(name.as_ptr().cast(), name.len()));
    assert!(kind != 0, "LLVM has no attribute `{name}`");
    kind
}

impl Attribute {
    /// The key of a `"key"="value"` attribute.
    pub fn key<'a>(self) -> Option<&'a [u8]> {
        (llvm!(LLVMIsStringAttribute(self.0)) != 0).then(|| {
            let mut length = 0;
            let start = llvm!(LLVMGetStringAttributeKind(self.0, &mut length));
            text(start, length as usize)
        })
    }
}

impl Context {
    pub(super) fn attribute(self, name: &str) -> Attribute {
        Attribute(llvm!(LLVMCreateEnumAttribute(self.0, kind(name), 0)))
    }
}

impl Function {
    pub fn attribute(self, place: Place, name: &str) -> Option<Attribute> {
        present(llvm!(LLVMGetEnumAttributeAtIndex(self.raw(), place.index(), kind(name)))).map(Attribute)
    }

    pub fn has(self, name: &str) -> bool {
        self.attribute(Place::Function, name).is_some()
    }

    /// Whether it has a `"key"` or `"key"="value"` attribute.
    pub fn has_key(self, key: &str) -> bool {
        let (index, length) = (Place::Function.index(), key.len() as u32);
        !llvm!(LLVMGetStringAttributeAtIndex(self.raw(), index, key.as_ptr().cast(), length)).is_null()
    }

    pub fn any_parameter_has(self, name: &str) -> bool {
        (0..self.parameters().count()).any(|at| self.attribute(Place::Parameter(at), name).is_some())
    }

    pub fn attributes(self) -> Vec<Attribute> {
        let index = Place::Function.index();
        let count = llvm!(LLVMGetAttributeCountAtIndex(self.raw(), index));
        let mut all = vec![Attribute(std::ptr::null_mut()); count as usize];
        llvm!(LLVMGetAttributesAtIndex(self.raw(), index, all.as_mut_ptr().cast()));
        all
    }

    pub fn attach(self, place: Place, attribute: Attribute) {
        llvm!(LLVMAddAttributeAtIndex(self.raw(), place.index(), attribute.0));
    }

    /// Adds a function attribute that has no argument.
    pub fn mark(self, name: &str) {
        self.attach(Place::Function, self.context().attribute(name));
    }

    pub fn set_key(self, key: &std::ffi::CStr, value: &std::ffi::CStr) {
        llvm!(LLVMAddTargetDependentFunctionAttr(self.raw(), key.as_ptr(), value.as_ptr()));
    }

    pub fn unmark(self, name: &str) {
        llvm!(LLVMRemoveEnumAttributeAtIndex(self.raw(), Place::Function.index(), kind(name)));
    }
}

impl Call {
    /// Whether the call itself, as opposed to its callee, has the attribute.
    pub fn has_own(self, place: Place, name: &str) -> bool {
        !llvm!(LLVMGetCallSiteEnumAttribute(self.raw(), place.index(), kind(name))).is_null()
    }

    pub fn has_at(self, place: Place, name: &str) -> bool {
        self.has_own(place, name) || self.callee().is_some_and(|callee| callee.attribute(place, name).is_some())
    }

    pub fn has(self, name: &str) -> bool {
        self.has_at(Place::Function, name)
    }

    pub fn detach(self, place: Place, name: &str) {
        llvm!(LLVMRemoveCallSiteEnumAttribute(self.raw(), place.index(), kind(name)));
    }

    /// From one `call` instruction to another, the permission for a tail call included.
    pub fn copy_attributes(self, from: Call) {
        assert!(self.is(Opcode::LLVMCall) && from.is(Opcode::LLVMCall));
        llvm!(shim::hotcold_copy_call_attributes(self.raw(), from.raw()));
        llvm!(LLVMSetTailCallKind(self.raw(), LLVMGetTailCallKind(from.raw())));
    }

    pub fn attach(self, place: Place, attribute: Attribute) {
        llvm!(LLVMAddCallSiteAttribute(self.raw(), place.index(), attribute.0));
    }
}
