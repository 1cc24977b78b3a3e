//! Metadata: profile counts, source locations and the rest.

use std::ffi::CStr;
use std::ptr::null_mut;

use llvm_sys::core::*;
use llvm_sys::debuginfo::*;
use llvm_sys::prelude::LLVMValueMetadataEntry;

use crate::ffi::{Bridge, array, counted, llvm, methods};
use crate::handles::{Context, Function, Instruction, Metadata, Value};

/// The kind of `!prof`, as FixedMetadataKinds.def has it.
const PROF: u32 = 2;
const BRANCH_WEIGHTS: &str = "branch_weights";
const ENTRY_COUNT: &str = "function_entry_count";

/// A piece of the metadata of an instruction or a function.
#[derive(PartialEq, Eq, Hash)]
pub struct Attachment {
    pub kind: u32,
    node: Metadata,
}

/// Calls a C function that returns a new list of entries and writes its length.
fn attachments(get: impl FnOnce(&mut usize) -> *mut LLVMValueMetadataEntry) -> Vec<Attachment> {
    let mut count = 0;
    let entries = get(&mut count);
    let attachment = |index| Attachment {
        kind: llvm!(LLVMValueMetadataEntriesGetKind(entries, index)),
        node: Metadata(llvm!(LLVMValueMetadataEntriesGetMetadata(entries, index))),
    };
    let all = (0..count as u32).map(attachment).collect();
    llvm!(LLVMDisposeValueMetadataEntries(entries));
    all
}

impl Context {
    methods! {
        fn as_value(metadata: Metadata) -> Value = LLVMMetadataAsValue;
    }

    pub fn metadata_kind(self, name: &CStr) -> u32 {
        llvm!(LLVMGetMDKindIDInContext(self.0, name.as_ptr(), name.count_bytes() as u32))
    }

    fn metadata_string(self, text: &str) -> Metadata {
        Metadata(llvm!(LLVMMDStringInContext2(self.0, text.as_ptr().cast(), text.len())))
    }

    /// The node `!{!"label", items...}`.
    fn labelled_node(self, label: &str, items: &[Metadata]) -> Metadata {
        let items = [&[self.metadata_string(label)], items].concat();
        Metadata(llvm!(LLVMMDNodeInContext2(self.0, array(&items), items.len())))
    }
}

impl Value {
    methods! {
        pub(crate) fn as_metadata() -> Metadata = LLVMValueAsMetadata;
    }

    /// The numbers in a node, if it has this label.
    fn labelled_numbers(self, label: &str) -> Option<Vec<u64>> {
        let mut items = vec![null_mut(); llvm!(LLVMGetMDNodeNumOperands(self.0)) as usize];
        llvm!(LLVMGetMDNodeOperands(self.0, items.as_mut_ptr()));
        let mut items = items.into_iter().filter_map(Option::<Value>::from_raw);
        let first = items.next()?;
        (counted(|length| llvm!(LLVMGetMDString(first.0, length))) == label.as_bytes())
            .then(|| items.filter(|item| item.as_integer().is_some()).map(Value::unsigned).collect())
    }
}

impl Instruction {
    methods! {
        pub(crate) fn location() -> Option<Metadata> = LLVMInstructionGetDebugLoc;
        pub(crate) fn set_location(location: Option<Metadata>) = LLVMInstructionSetDebugLoc;
        fn has_any_metadata() -> bool = LLVMHasMetadata;
        fn metadata(kind: u32) -> Option<Value> = LLVMGetMetadata;
        fn set_metadata(kind: u32, node: Option<Value>) = LLVMSetMetadata;
    }

    pub fn has_metadata(self, kind: &CStr) -> bool {
        self.has_any_metadata() && self.metadata(self.context().metadata_kind(kind)).is_some()
    }

    /// All metadata. Despite its name, the C function lists the source location too.
    pub fn attachments(self) -> Vec<Attachment> {
        if !self.has_any_metadata() {
            return Vec::new();
        }
        attachments(|count| llvm!(LLVMInstructionGetAllMetadataOtherThanDebugLoc(self.raw(), count)))
    }

    pub fn drop_metadata(self, kinds: &[&CStr]) {
        for kind in kinds.iter().take_while(|_| self.has_any_metadata()) {
            self.set_metadata(self.context().metadata_kind(kind), None);
        }
    }

    pub fn branch_weights(self) -> Option<Vec<u64>> {
        self.metadata(PROF)?.labelled_numbers(BRANCH_WEIGHTS)
    }

    pub fn set_branch_weights(self, weights: [u32; 2]) {
        let context = self.context();
        let weights = weights.map(|weight| context.integer(32).constant(weight.into()).as_metadata());
        self.set_metadata(PROF, Some(context.as_value(context.labelled_node(BRANCH_WEIGHTS, &weights))));
    }

    pub fn has_source_line(self) -> bool {
        llvm!(LLVMGetDebugLocLine(self.raw())) != 0
    }

    pub fn copy_location(self, from: Instruction) {
        self.set_location(from.location());
    }

    /// Gives the instruction the line of its function, if it has no location and that has one.
    pub fn ensure_location(self) {
        if let Some(scope) = self.block().function().subprogram().filter(|_| self.location().is_none()) {
            let line = llvm!(LLVMDISubprogramGetLine(scope.0));
            let location = llvm!(LLVMDIBuilderCreateDebugLocation(self.context().0, line, 0, scope.0, null_mut()));
            self.set_location(Some(Metadata(location)));
        }
    }
}

impl Function {
    methods! {
        /// The function's debug information.
        pub fn subprogram() -> Option<Metadata> = LLVMGetSubprogram;
        pub fn set_subprogram(subprogram: Option<Metadata>) = LLVMSetSubprogram;
        fn set_metadata(kind: u32, node: Metadata) = LLVMGlobalSetMetadata;
    }

    pub fn entry_count(self) -> Option<u64> {
        let all = attachments(|count| llvm!(LLVMGlobalCopyAllMetadata(self.raw(), count)));
        let node = all.into_iter().find(|attachment| attachment.kind == PROF)?.node;
        let numbers = self.context().as_value(node).labelled_numbers(ENTRY_COUNT)?;
        // A sampled profile gives all ones for a function that it knows nothing of.
        numbers.first().copied().filter(|&count| count != u64::MAX)
    }

    pub fn set_entry_count(self, count: u64) {
        let context = self.context();
        self.set_metadata(
            PROF,
            context.labelled_node(ENTRY_COUNT, &[context.integer(64).constant(count).as_metadata()]),
        );
    }

    /// Sends a function that has no section of its own to `.text.PREFIX`.
    pub fn set_section_prefix(self, prefix: &str) {
        let context = self.context();
        let node = context.labelled_node("section_prefix", &[context.metadata_string(prefix)]);
        self.set_metadata(context.metadata_kind(c"section_prefix"), node);
    }
}
