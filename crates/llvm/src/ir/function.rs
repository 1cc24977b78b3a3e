//! Functions.

use std::ffi::{CStr, c_void};
use std::ops::Deref;

use llvm_sys::comdat::{LLVMGetComdat, LLVMSetComdat};
use llvm_sys::core::*;
use llvm_sys::debuginfo::LLVMGetSubprogram;
use llvm_sys::prelude::{LLVMMetadataRef, LLVMValueRef};
use llvm_sys::{LLVMCallConv, LLVMLinkage, LLVMUnnamedAddr};

use super::{Block, Call, Context, Instruction, Module, Type, Value, list, present, shim};

const ENTRY_COUNT: &str = "function_entry_count";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Function(pub(super) Value);

impl Deref for Function {
    type Target = Value;
    fn deref(&self) -> &Value {
        &self.0
    }
}

impl Function {
    pub fn context(self) -> Context {
        Context::of(self.0)
    }

    pub fn module(self) -> Module {
        Module(llvm!(LLVMGetGlobalParent(self.raw())))
    }

    pub fn display_name(self) -> String {
        String::from_utf8_lossy(self.name()).into_owned()
    }

    /// A new internal function of the same module, with no blocks yet. LLVM makes the name unique.
    pub fn new_sibling(self, name: &[u8], result: Type, parameters: &[Type]) -> Function {
        let types = parameters.as_ptr().cast_mut().cast();
        let signature = llvm!(LLVMFunctionType(result.0, types, parameters.len() as u32, 0));
        let raw = llvm!(LLVMAddFunction(self.module().0, c"".as_ptr(), signature));
        llvm!(LLVMSetValueName2(raw, name.as_ptr().cast(), name.len()));
        llvm!(LLVMSetLinkage(raw, LLVMLinkage::LLVMInternalLinkage));
        llvm!(LLVMSetUnnamedAddress(raw, LLVMUnnamedAddr::LLVMGlobalUnnamedAddr));
        llvm!(LLVMSetFunctionCallConv(raw, LLVMCallConv::LLVMFastCallConv as u32));
        Function(Value(raw))
    }

    /// Moves the name, properties and body of `old` here. Its parameters become the first ones.
    pub fn take_over(self, old: Function) {
        llvm!(shim::hotcold_take_identity(self.raw(), old.raw()));
        self.follow_comdat(Some(old));
        old.blocks().for_each(|block| block.move_to_end_of(self));
        old.parameters().zip(self.parameters()).for_each(|(old, new)| old.replace_uses(new));
    }

    pub fn erase(self) {
        assert!(self.users().next().is_none(), "erasing a function that is in use");
        llvm!(LLVMDeleteFunction(self.raw()));
    }

    pub fn blocks(self) -> impl Iterator<Item = Block> {
        list(llvm!(LLVMGetFirstBasicBlock(self.raw())), |at| llvm!(LLVMGetNextBasicBlock(at))).map(Block)
    }

    pub fn instructions(self) -> impl Iterator<Item = Instruction> {
        self.blocks().flat_map(Block::instructions)
    }

    pub fn entry(self) -> Block {
        Block(present(llvm!(LLVMGetFirstBasicBlock(self.raw()))).expect("a function with a body"))
    }

    pub fn append_block(self) -> Block {
        Block(llvm!(LLVMAppendBasicBlockInContext(self.context().0, self.raw(), c"".as_ptr())))
    }

    pub fn remove_dead_blocks(self) -> bool {
        llvm!(shim::hotcold_remove_dead_blocks(self.raw()))
    }

    pub fn parameters(self) -> impl Iterator<Item = Value> {
        (0..llvm!(LLVMCountParams(self.raw()))).map(move |at| Value(llvm!(LLVMGetParam(self.raw(), at))))
    }

    pub fn signature(self) -> Type {
        Type(llvm!(LLVMGlobalGetValueType(self.raw())))
    }

    pub fn result_type(self) -> Type {
        Type(llvm!(LLVMGetReturnType(self.signature().0)))
    }

    pub fn is_variadic(self) -> bool {
        llvm!(LLVMIsFunctionVarArg(self.signature().0)) != 0
    }

    pub fn is_intrinsic(self) -> bool {
        llvm!(LLVMGetIntrinsicID(self.raw())) != 0
    }

    /// The calls of this function; other uses are left out.
    pub fn calls(self) -> impl Iterator<Item = Call> {
        let calls = self.using_instructions().filter_map(Instruction::as_call);
        calls.filter(move |call| call.callee() == Some(self))
    }

    pub fn is_only_called(self) -> bool {
        self.users().all(|user| {
            let call = user.as_instruction().and_then(Instruction::as_call);
            call.is_some_and(|call| call.callee() == Some(self) && call.arguments().all(|value| value != self.0))
        })
    }

    pub(super) fn convention(self) -> u32 {
        llvm!(LLVMGetFunctionCallConv(self.raw()))
    }

    /// Whether it is called in a way that makes no special promise about registers or the stack.
    pub fn has_ordinary_convention(self) -> bool {
        use LLVMCallConv::*;
        [LLVMCCallConv as u32, LLVMFastCallConv as u32, LLVMColdCallConv as u32].contains(&self.convention())
    }

    /// Whether it has a garbage collector, or bytes that are to be placed around its entry.
    pub fn has_runtime_data(self) -> bool {
        !llvm!(LLVMGetGC(self.raw())).is_null()
            || llvm!(LLVMHasPrefixData(self.raw())) != 0
            || llvm!(LLVMHasPrologueData(self.raw())) != 0
    }

    fn linkage(self) -> LLVMLinkage {
        llvm!(LLVMGetLinkage(self.raw()))
    }

    /// Whether this module emits code for it.
    pub fn is_defined_here(self) -> bool {
        llvm!(LLVMIsDeclaration(self.raw())) == 0 && self.linkage() != LLVMLinkage::LLVMAvailableExternallyLinkage
    }

    pub fn is_internal(self) -> bool {
        matches!(self.linkage(), LLVMLinkage::LLVMInternalLinkage | LLVMLinkage::LLVMPrivateLinkage)
    }

    /// Whether other modules may hold equivalent copies, of which the linker keeps one.
    pub fn has_copies(self) -> bool {
        matches!(self.linkage(), LLVMLinkage::LLVMLinkOnceODRLinkage | LLVMLinkage::LLVMWeakODRLinkage)
    }

    /// Whether no other module counts on this definition.
    pub fn is_discardable(self) -> bool {
        self.is_internal() || self.linkage() == LLVMLinkage::LLVMLinkOnceODRLinkage
    }

    /// Whether the linker or the loader may put different code in its place.
    pub fn is_replaceable(self) -> bool {
        llvm!(shim::hotcold_is_interposable(self.raw()))
            || self.has_key("loader-replaceable")
            || !(llvm!(shim::hotcold_is_dso_local(self.raw()))
                || self.has_copies()
                || !self.module().may_be_shared_library())
    }

    pub fn personality(self) -> Option<Value> {
        (llvm!(LLVMHasPersonalityFn(self.raw())) != 0).then(|| Value(llvm!(LLVMGetPersonalityFn(self.raw()))))
    }

    pub fn set_personality(self, personality: Value) {
        llvm!(LLVMSetPersonalityFn(self.raw(), personality.raw()));
    }

    pub fn section<'a>(self) -> Option<&'a CStr> {
        let name = present(llvm!(LLVMGetSection(self.raw())).cast_mut())?;
        Some(llvm!(CStr::from_ptr(name))).filter(|name| !name.is_empty())
    }

    pub fn set_section(self, name: &CStr) {
        llvm!(LLVMSetSection(self.raw(), name.as_ptr()));
    }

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

    pub fn entry_count(self) -> Option<u64> {
        let (context, mut count) = (self.context(), 0);
        let kind = context.metadata_kind(c"prof");
        let entries = llvm!(LLVMGlobalCopyAllMetadata(self.raw(), &mut count));
        let node = (0..count as u32)
            .find(|&index| llvm!(LLVMValueMetadataEntriesGetKind(entries, index)) == kind)
            .map(|index| llvm!(LLVMValueMetadataEntriesGetMetadata(entries, index)));
        llvm!(LLVMDisposeValueMetadataEntries(entries));
        let numbers = Value(llvm!(LLVMMetadataAsValue(context.0, node?))).profile_numbers(ENTRY_COUNT)?;
        // A sampled profile gives all ones for a function that it knows nothing of.
        numbers.first().copied().filter(|&count| count != u64::MAX)
    }

    pub fn set_entry_count(self, count: u64) {
        let number = llvm!(LLVMValueAsMetadata(self.context().integer(64).constant(count).raw()));
        self.set_labelled_metadata(c"prof", ENTRY_COUNT, number);
    }

    /// Sends a function that has no section of its own to `.text.PREFIX`.
    pub fn set_section_prefix(self, prefix: &str) {
        let prefix = self.context().metadata_string(prefix);
        self.set_labelled_metadata(c"section_prefix", "section_prefix", prefix);
    }

    fn set_labelled_metadata(self, kind: &CStr, label: &str, item: LLVMMetadataRef) {
        let context = self.context();
        let mut items = [context.metadata_string(label), item];
        let node = llvm!(LLVMMDNodeInContext2(context.0, items.as_mut_ptr(), items.len()));
        llvm!(LLVMGlobalSetMetadata(self.raw(), context.metadata_kind(kind), node));
    }

    /// LLVM's comparison of two bodies. It overlooks personalities and some metadata.
    pub fn has_same_body(self, other: Function) -> bool {
        llvm!(shim::hotcold_same_body(self.raw(), other.raw()))
    }

    /// Makes the debug information of code that came from `parent` valid in this function.
    pub fn adopt_debug_info(self, parent: Function) {
        if !llvm!(LLVMGetSubprogram(parent.raw())).is_null() {
            llvm!(shim::hotcold_adopt_debug_info(self.raw(), parent.raw()));
        }
    }

    /// Where a source variable is described by a value of another function, uses its `stand_in`, or
    /// else marks the variable as optimized out.
    pub fn rebind_debug_values(self, stand_in: impl Fn(Value) -> Option<Value>) {
        type Map<'a> = &'a dyn Fn(Value) -> Option<Value>;
        extern "C" fn apply(state: *mut c_void, value: LLVMValueRef) -> LLVMValueRef {
            // SAFETY: the shim passes back the pointer to `map` below, while that is in scope.
            let map = unsafe { *state.cast::<Map>() };
            map(Value(value)).map_or(std::ptr::null_mut(), Value::raw)
        }
        let at_home = |value: &Value| value.owner().is_none_or(|owner| owner == self);
        let mut map: Map = &|value| Some(value).filter(at_home).or_else(|| stand_in(value).filter(at_home));
        llvm!(shim::hotcold_map_debug_values(self.raw(), apply, (&raw mut map).cast()));
    }
}
