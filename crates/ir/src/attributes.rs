//! Attributes of functions and calls.

use std::ffi::CStr;

use llvm_sys::core::*;
use llvm_sys::{LLVMAttributeFunctionIndex, LLVMAttributeReturnIndex};

use crate::ffi::{Bridge, counted, llvm, methods};
use crate::handles::{Attribute, Call, Context, Function};

/// What an attribute is attached to.
#[derive(Clone, Copy)]
pub enum Place {
    Function,
    Result,
    Parameter(usize),
}

impl Bridge<u32> for Place {
    fn from_raw(index: u32) -> Self {
        match index {
            index if index == LLVMAttributeFunctionIndex => Place::Function,
            index if index == LLVMAttributeReturnIndex => Place::Result,
            index => Place::Parameter(index as usize - 1),
        }
    }

    fn into_raw(self) -> u32 {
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
        let has_key = llvm!(LLVMIsStringAttribute(self.0)) != 0;
        has_key.then(|| counted(|length| llvm!(LLVMGetStringAttributeKind(self.0, length))))
    }
}

impl Context {
    /// An attribute that has no argument.
    pub fn attribute(self, name: &str) -> Attribute {
        Attribute(llvm!(LLVMCreateEnumAttribute(self.0, kind(name), 0)))
    }
}

impl Function {
    methods! {
        pub fn add_attribute(place: Place, attribute: Attribute) = LLVMAddAttributeAtIndex;
        fn attribute_of_kind(place: Place, kind: u32) -> Option<Attribute> = LLVMGetEnumAttributeAtIndex;
    }

    pub fn attribute(self, place: Place, name: &str) -> Option<Attribute> {
        self.attribute_of_kind(place, kind(name))
    }

    pub fn has(self, name: &str) -> bool {
        self.attribute(Place::Function, name).is_some()
    }

    pub fn any_parameter_has(self, name: &str) -> bool {
        let kind = kind(name);
        (0..self.parameter_count() as usize).any(|at| self.attribute_of_kind(Place::Parameter(at), kind).is_some())
    }

    pub fn attributes(self, place: Place) -> Vec<Attribute> {
        let count = llvm!(LLVMGetAttributeCountAtIndex(self.raw(), place.into_raw()));
        let mut all = vec![Attribute(std::ptr::null_mut()); count as usize];
        llvm!(LLVMGetAttributesAtIndex(self.raw(), place.into_raw(), all.as_mut_ptr().cast()));
        all
    }

    /// The attributes of the result, of the parameters and of the function itself.
    pub fn all_attributes(self) -> impl Iterator<Item = (Place, Attribute)> {
        let places = (0..=self.parameter_count()).map(Place::from_raw).chain([Place::Function]);
        places.flat_map(move |place| self.attributes(place).into_iter().map(move |attribute| (place, attribute)))
    }

    /// Adds a function attribute that has no argument.
    pub fn mark(self, name: &str) {
        self.add_attribute(Place::Function, self.context().attribute(name));
    }

    pub fn unmark(self, name: &str) {
        llvm!(LLVMRemoveEnumAttributeAtIndex(self.raw(), LLVMAttributeFunctionIndex, kind(name)));
    }

    /// The value of a `"key"="value"` attribute, which is empty for a bare `"key"`.
    pub fn setting<'a>(self, key: &CStr) -> Option<&'a [u8]> {
        let length = key.count_bytes() as u32;
        let found = llvm!(LLVMGetStringAttributeAtIndex(self.raw(), LLVMAttributeFunctionIndex, key.as_ptr(), length));
        (!found.is_null()).then(|| counted(|length| llvm!(LLVMGetStringAttributeValue(found, length))))
    }

    pub fn remove_setting(self, key: &CStr) {
        let length = key.count_bytes() as u32;
        llvm!(LLVMRemoveStringAttributeAtIndex(self.raw(), LLVMAttributeFunctionIndex, key.as_ptr(), length));
    }

    pub fn add_setting(self, key: &CStr, value: &CStr) {
        llvm!(LLVMAddTargetDependentFunctionAttr(self.raw(), key.as_ptr(), value.as_ptr()));
    }
}

impl Call {
    methods! {
        pub fn add_attribute(place: Place, attribute: Attribute) = LLVMAddCallSiteAttribute;
        fn attribute_of_kind(place: Place, kind: u32) -> Option<Attribute> = LLVMGetCallSiteEnumAttribute;
    }

    /// Whether the call itself, as opposed to its callee, has the attribute.
    pub fn has_own(self, place: Place, name: &str) -> bool {
        self.attribute_of_kind(place, kind(name)).is_some()
    }

    /// Whether the call or its callee has the attribute.
    pub fn has_at(self, place: Place, name: &str) -> bool {
        let kind = kind(name);
        self.attribute_of_kind(place, kind).or_else(|| self.callee()?.attribute_of_kind(place, kind)).is_some()
    }

    pub fn has(self, name: &str) -> bool {
        self.has_at(Place::Function, name)
    }

    pub fn remove_attribute(self, place: Place, name: &str) {
        llvm!(LLVMRemoveCallSiteEnumAttribute(self.raw(), place.into_raw(), kind(name)));
    }
}
