//! Values, blocks and types.

use std::ffi::{CStr, CString};
use std::iter::successors;

use llvm_sys::analysis::{LLVMVerifierFailureAction, LLVMVerifyFunction};
use llvm_sys::core::*;
use llvm_sys::prelude::*;

use super::{Bridge, Kind, Linkage, Opcode, Predicate, TailCall, ThreadLocalMode, TypeKind, Visibility};
use super::{counted, counted_narrowly, handle, methods};

handle!(Value, LLVMValueRef);
handle!(Block, LLVMBasicBlockRef);
handle!(Type, LLVMTypeRef);
handle!(Attribute, LLVMAttributeRef);
handle!(Use, LLVMUseRef);

/// The attribute index of a function as a whole. 0 is its result, and parameters count from 1.
pub const FUNCTION: u32 = llvm_sys::LLVMAttributeFunctionIndex;

/// The kind of `!prof` metadata, as FixedMetadataKinds.def has it.
const PROF: u32 = 2;

fn attribute_kind(name: &str) -> u32 {
    // SAFETY: the pointer and the length are those of one string.
    unsafe { LLVMGetEnumAttributeKindForName(name.as_ptr().cast(), name.len()) }
}

/// Any value.
impl Value {
    methods! {
        kind() -> Kind = LLVMGetValueKind;
        ty() -> Type = LLVMTypeOf;
        is_constant() -> bool = LLVMIsConstant;
        replace_uses(with: Value) = LLVMReplaceAllUsesWith;
        first_use() -> Option<Use> = LLVMGetFirstUse;
    }

    pub fn name(&self) -> &[u8] {
        // SAFETY: nothing in this crate renames a value while it holds the name.
        unsafe { counted(|length| LLVMGetValueName2(self.0, length)) }
    }

    /// One item for each use. Not for constants without operands, which keep no list.
    pub fn users(self) -> impl Iterator<Item = Value> {
        successors(self.first_use(), Use::next).map(|edge| edge.user())
    }

    /// Each user, with the index of its operand.
    pub fn uses(self) -> impl Iterator<Item = (Value, u32)> {
        successors(self.first_use(), Use::next).map(|edge| {
            let user = edge.user();
            // A user's operands are one array, so a use's address gives its index.
            let address = |index| user.operand_use(index).0 as usize;
            let index = match edge.0 as usize - address(0) {
                0 => 0,
                distance => distance / (address(1) - address(0)),
            };
            (user, index as u32)
        })
    }

    pub fn is_global(self) -> bool {
        matches!(
            self.kind(),
            Kind::LLVMFunctionValueKind
                | Kind::LLVMGlobalVariableValueKind
                | Kind::LLVMGlobalAliasValueKind
                | Kind::LLVMGlobalIFuncValueKind
        )
    }

    pub fn is_function(self) -> bool {
        self.kind() == Kind::LLVMFunctionValueKind
    }

    pub fn is_aggregate(self) -> bool {
        matches!(
            self.kind(),
            Kind::LLVMConstantArrayValueKind | Kind::LLVMConstantStructValueKind | Kind::LLVMConstantVectorValueKind
        )
    }

    pub fn is_instruction(self) -> bool {
        self.kind() == Kind::LLVMInstructionValueKind && !self.is_constant()
    }

    /// `dso_local_equivalent` or `no_cfi`, which the C API reports as instructions.
    pub fn is_function_wrapper(self) -> bool {
        self.kind() == Kind::LLVMInstructionValueKind && self.is_constant()
    }

    /// The text of inline assembly.
    pub fn assembly(&self) -> Option<&[u8]> {
        let is_assembly = self.kind() == Kind::LLVMInlineAsmValueKind;
        // SAFETY: the value is of this kind, and its text never changes.
        is_assembly.then(|| unsafe { counted(|length| LLVMGetInlineAsmAsmString(self.0, length)) })
    }

    pub fn is_intrinsic(self) -> bool {
        self.is_function() && self.name().starts_with(b"llvm.")
    }
}

/// Constants.
impl Value {
    methods! {
        is_null() -> bool = LLVMIsNull;
        unsigned() -> u64 = LLVMConstIntGetZExtValue;
        element(index: u32) -> Option<Value> = LLVMGetAggregateElement;
        constant_opcode() -> Opcode = LLVMGetConstOpcode;
        indexed_type() -> Type = LLVMGetGEPSourceElementType;
        bit_cast(to: Type) -> Value = LLVMConstBitCast;
        as_pointer(to: Type) -> Value = LLVMConstIntToPtr;
        labelled_block() -> Block = LLVMGetBlockAddressBasicBlock;
    }

    /// The bytes of a data array or data vector.
    pub fn raw_data(&self) -> &[u8] {
        // llvm-sys declares the length by value, but Core.h has a pointer.
        unsafe extern "C" {
            fn LLVMGetRawDataValues(constant: LLVMValueRef, length: *mut usize) -> *const std::ffi::c_char;
        }
        // SAFETY: constants live as long as their context.
        unsafe { counted(|length| LLVMGetRawDataValues(self.0, length)) }
    }

    /// A constant `getelementptr` from this pointer.
    pub fn indexed(self, ty: Type, indices: &[Value]) -> Value {
        // SAFETY: LLVM only reads the slice.
        Value(unsafe { LLVMConstGEP2(ty.0, self.0, indices.as_ptr().cast_mut().cast(), indices.len() as u32) })
    }

    /// A constant pointer, `offset` bytes further.
    pub fn offset_by(self, offset: u64) -> Value {
        // SAFETY: one index is passed, and its count.
        unsafe {
            let context = LLVMGetValueContext(self.0);
            let mut index = LLVMConstInt(LLVMInt64TypeInContext(context), offset, 0);
            let byte = LLVMInt8TypeInContext(context);
            Value(LLVMConstGEP2(byte, self.0, &mut index, 1))
        }
    }
}

/// Globals.
impl Value {
    methods! {
        is_declaration() -> bool = LLVMIsDeclaration;
        value_type() -> Type = LLVMGlobalGetValueType;
        linkage() -> Linkage = LLVMGetLinkage;
        set_linkage(linkage: Linkage) = LLVMSetLinkage;
        visibility() -> Visibility = LLVMGetVisibility;
        set_visibility(visibility: Visibility) = LLVMSetVisibility;
        alignment() -> u32 = LLVMGetAlignment;
        set_alignment(bytes: u32) = LLVMSetAlignment;
        initializer() -> Option<Value> = LLVMGetInitializer;
        set_initializer(value: Value) = LLVMSetInitializer;
        is_thread_local() -> bool = LLVMIsThreadLocal;
        set_thread_local_mode(mode: ThreadLocalMode) = LLVMSetThreadLocalMode;
        is_read_only() -> bool = LLVMIsGlobalConstant;
        set_read_only(read_only: bool) = LLVMSetGlobalConstant;
        aliasee() -> Value = LLVMAliasGetAliasee;
        resolver() -> Value = LLVMGetGlobalIFuncResolver;
        next_function() -> Option<Value> = LLVMGetNextFunction;
        next_variable() -> Option<Value> = LLVMGetNextGlobal;
        next_alias() -> Option<Value> = LLVMGetNextGlobalAlias;
        next_ifunc() -> Option<Value> = LLVMGetNextGlobalIFunc;
    }

    pub fn section(self) -> Option<CString> {
        // SAFETY: the result is null or a C string.
        let name = unsafe { LLVMGetSection(self.0).as_ref().map(|name| CStr::from_ptr(name)) };
        name.filter(|name| !name.is_empty()).map(CStr::to_owned)
    }

    pub fn set_section(self, name: &CStr) {
        // SAFETY: LLVM copies the C string.
        unsafe { LLVMSetSection(self.0, name.as_ptr()) }
    }
}

/// Functions.
impl Value {
    methods! {
        first_block() -> Option<Block> = LLVMGetFirstBasicBlock;
        append_block(block: Block) = LLVMAppendExistingBasicBlock;
        parameter_count() -> u32 = LLVMCountParams;
        parameter(index: u32) -> Value = LLVMGetParam;
        convention() -> u32 = LLVMGetFunctionCallConv;
        set_convention(convention: u32) = LLVMSetFunctionCallConv;
        has_personality() -> bool = LLVMHasPersonalityFn;
        personality() -> Value = LLVMGetPersonalityFn;
        set_personality(routine: Value) = LLVMSetPersonalityFn;
        has_prefix_data() -> bool = LLVMHasPrefixData;
        has_prologue_data() -> bool = LLVMHasPrologueData;
        delete_function() = LLVMDeleteFunction;
        is_invalid() -> bool = LLVMVerifyFunction[LLVMVerifierFailureAction::LLVMReturnStatusAction];
        add_attribute(index: u32, attribute: Attribute) = LLVMAddAttributeAtIndex;
        find_attribute(index: u32, kind: u32) -> Option<Attribute> = LLVMGetEnumAttributeAtIndex;
    }

    pub fn blocks(self) -> impl Iterator<Item = Block> {
        successors(self.first_block(), Block::next)
    }

    pub fn instructions(self) -> impl Iterator<Item = Value> {
        self.blocks().flat_map(Block::instructions)
    }

    pub fn has_collector(self) -> bool {
        // SAFETY: the name is only compared with null.
        !unsafe { LLVMGetGC(self.0) }.is_null()
    }

    pub fn parameters(self) -> impl Iterator<Item = Value> {
        (0..self.parameter_count()).map(move |index| self.parameter(index))
    }

    pub fn attributes(self, index: u32) -> Vec<Attribute> {
        // SAFETY: the vector has room for the number of attributes that LLVM reports.
        unsafe {
            let count = LLVMGetAttributeCountAtIndex(self.0, index) as usize;
            let mut all = vec![Attribute(std::ptr::null_mut()); count];
            LLVMGetAttributesAtIndex(self.0, index, all.as_mut_ptr().cast());
            all
        }
    }

    pub fn copy_attributes(self, from: Value, indices: impl IntoIterator<Item = u32>) {
        for index in indices {
            for attribute in from.attributes(index) {
                self.add_attribute(index, attribute);
            }
        }
    }

    pub fn has_attribute(self, name: &str) -> bool {
        self.find_attribute(FUNCTION, attribute_kind(name)).is_some()
    }

    /// The value of a `"key"="value"` attribute.
    pub fn setting(&self, key: &CStr) -> Option<&[u8]> {
        // SAFETY: the pointer and the length are those of one string. Attributes live as long as
        // their context.
        unsafe {
            let found = LLVMGetStringAttributeAtIndex(self.0, FUNCTION, key.as_ptr(), key.count_bytes() as u32);
            (!found.is_null()).then(|| counted_narrowly(|length| LLVMGetStringAttributeValue(found, length)))
        }
    }

    pub fn add_setting(self, key: &CStr, value: &CStr) {
        // SAFETY: LLVM copies both C strings.
        unsafe { LLVMAddTargetDependentFunctionAttr(self.0, key.as_ptr(), value.as_ptr()) }
    }
}

/// Instructions. Operands are also those of constant expressions and aggregates.
impl Value {
    methods! {
        opcode() -> Opcode = LLVMGetInstructionOpcode;
        block() -> Block = LLVMGetInstructionParent;
        next() -> Option<Value> = LLVMGetNextInstruction;
        detach() = LLVMInstructionRemoveFromParent;
        duplicate() -> Value = LLVMInstructionClone;
        erase() = LLVMInstructionEraseFromParent;
        signed_operand_count() -> i32 = LLVMGetNumOperands;
        operand(index: u32) -> Value = LLVMGetOperand;
        operand_use(index: u32) -> Use = LLVMGetOperandUse;
        set_operand(index: u32, value: Value) = LLVMSetOperand;
        successor_count() -> u32 = LLVMGetNumSuccessors;
        successor(index: u32) -> Block = LLVMGetSuccessor;
        incoming_block(index: u32) -> Block = LLVMGetIncomingBlock;
        condition() -> Value = LLVMGetCondition;
        predicate() -> Predicate = LLVMGetICmpPredicate;
        tail_call() -> TailCall = LLVMGetTailCallKind;
        can_have_fast_math() -> bool = LLVMCanValueUseFastMathFlags;
        fast_math_flags() -> u32 = LLVMGetFastMathFlags;
        called() -> Value = LLVMGetCalledValue;
        called_type() -> Type = LLVMGetCalledFunctionType;
        add_call_attribute(index: u32, attribute: Attribute) = LLVMAddCallSiteAttribute;
        find_call_attribute(index: u32, kind: u32) -> Option<Attribute> = LLVMGetCallSiteEnumAttribute;
        metadata(kind: u32) -> Option<Value> = LLVMGetMetadata;
    }

    pub fn operand_count(self) -> u32 {
        self.signed_operand_count() as u32
    }

    pub fn operands(self) -> impl Iterator<Item = Value> {
        (0..self.operand_count()).map(move |index| self.operand(index))
    }

    pub fn is_phi(self) -> bool {
        self.opcode() == Opcode::LLVMPHI
    }

    /// What a call or an invoke calls; it is the last operand.
    pub fn callee(self) -> Option<Value> {
        matches!(self.opcode(), Opcode::LLVMCall | Opcode::LLVMInvoke).then(|| self.called())
    }

    /// Whether a call or its callee has the attribute.
    pub fn call_has_attribute(self, name: &str) -> bool {
        let callee = self.called();
        self.find_call_attribute(FUNCTION, attribute_kind(name)).is_some()
            || callee.is_function() && callee.has_attribute(name)
    }

    pub fn add_incoming(self, mut value: Value, mut from: Block) {
        // SAFETY: one value and one block are passed, and their count.
        unsafe { LLVMAddIncoming(self.0, &mut value.0, &mut from.0, 1) }
    }

    pub fn set_branch_weights(self, weights: [u32; 2]) {
        let tag = "branch_weights";
        // SAFETY: each pointer is passed with its length.
        unsafe {
            let context = LLVMGetValueContext(self.0);
            let int = Type(LLVMInt32TypeInContext(context));
            let [then, otherwise] = weights.map(|weight| LLVMValueAsMetadata(int.number(weight.into()).0));
            let mut fields = [LLVMMDStringInContext2(context, tag.as_ptr().cast(), tag.len()), then, otherwise];
            let node = LLVMMDNodeInContext2(context, fields.as_mut_ptr(), fields.len());
            LLVMSetMetadata(self.0, PROF, LLVMMetadataAsValue(context, node));
        }
    }

    /// The numbers in a terminator's `!prof` node.
    pub fn branch_weights(self) -> Vec<u64> {
        let Some(node) = self.metadata(PROF) else {
            return Vec::new();
        };
        let fields = (0..node.operand_count()).filter_map(|index| {
            // SAFETY: the index is in range. A metadata node's field may be null.
            Option::<Value>::from_raw(unsafe { LLVMGetOperand(node.0, index) })
        });
        fields
            .filter(|field| field.kind() == Kind::LLVMConstantIntValueKind && field.ty().bits() <= 64)
            .map(|field| field.unsigned())
            .collect()
    }
}

impl Use {
    methods! {
        next() -> Option<Use> = LLVMGetNextUse;
        user() -> Value = LLVMGetUser;
    }
}

impl Block {
    methods! {
        next() -> Option<Block> = LLVMGetNextBasicBlock;
        function() -> Value = LLVMGetBasicBlockParent;
        first() -> Option<Value> = LLVMGetFirstInstruction;
        terminator() -> Value = LLVMGetBasicBlockTerminator;
        value() -> Value = LLVMBasicBlockAsValue;
        detach() = LLVMRemoveBasicBlockFromParent;
        move_before(other: Block) = LLVMMoveBasicBlockBefore;
    }

    pub fn instructions(self) -> impl Iterator<Item = Value> {
        successors(self.first(), Value::next)
    }

    pub fn phis(self) -> impl Iterator<Item = Value> {
        self.instructions().take_while(|value| value.is_phi())
    }

    pub fn successors(self) -> impl Iterator<Item = Block> {
        let end = self.terminator();
        (0..end.successor_count()).map(move |index| end.successor(index))
    }

    pub fn is_landing_pad(self) -> bool {
        let first = self.instructions().find(|value| !value.is_phi());
        first.is_some_and(|value| value.opcode() == Opcode::LLVMLandingPad)
    }

    /// The first instruction before which others may be put.
    pub fn start(self) -> Value {
        self.instructions()
            .find(|value| !matches!(value.opcode(), Opcode::LLVMPHI | Opcode::LLVMLandingPad))
            .unwrap_or_else(|| self.terminator())
    }

    /// The constant that stands for this block's address.
    pub fn address(self) -> Value {
        // SAFETY: the function is the block's own.
        Value(unsafe { LLVMBlockAddress(self.function().0, self.0) })
    }
}

impl Type {
    methods! {
        kind() -> TypeKind = LLVMGetTypeKind;
        is_sized() -> bool = LLVMTypeIsSized;
        bits() -> u32 = LLVMGetIntTypeWidth;
        result() -> Type = LLVMGetReturnType;
        element() -> Type = LLVMGetElementType;
        field(index: u32) -> Type = LLVMStructGetTypeAtIndex;
        array(length: u64) -> Type = LLVMArrayType2;
        number(value: u64) -> Value = LLVMConstInt[0];
        null() -> Value = LLVMConstNull;
        poison() -> Value = LLVMGetPoison;
    }

    /// The type of a function with this result.
    pub fn function(self, parameters: &[Type]) -> Type {
        let (start, count) = (parameters.as_ptr().cast_mut().cast(), parameters.len());
        // SAFETY: LLVM only reads the slice.
        Type(unsafe { LLVMFunctionType(self.0, start, count as u32, 0) })
    }

    /// A constant of this struct, array or vector type.
    pub fn aggregate(self, members: &[Value]) -> Value {
        let (start, count) = (members.as_ptr().cast_mut().cast(), members.len());
        // SAFETY: LLVM only reads the slice.
        Value(unsafe {
            match self.kind() {
                TypeKind::LLVMStructTypeKind => LLVMConstNamedStruct(self.0, start, count as u32),
                TypeKind::LLVMArrayTypeKind => LLVMConstArray2(self.element().0, start, count as u64),
                _ => LLVMConstVector(start, count as u32),
            }
        })
    }
}
