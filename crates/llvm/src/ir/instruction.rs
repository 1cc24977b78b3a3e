//! Instructions, and the views of calls and phis.

use std::ffi::CStr;
use std::ops::Deref;

use llvm_sys::core::*;
use llvm_sys::debuginfo::{LLVMInstructionGetDebugLoc, LLVMInstructionSetDebugLoc};
use llvm_sys::{LLVMIntPredicate, LLVMTailCallKind};

use super::{Block, Context, Function, Value, present, shim, text};

pub use llvm_sys::LLVMOpcode as Opcode;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Instruction(pub(super) Value);

/// A `call` or an `invoke`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Call(pub(super) Instruction);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Phi(pub(super) Instruction);

/// A piece of an instruction's metadata.
#[derive(PartialEq, Eq, Hash)]
pub struct Attachment {
    pub kind: u32,
    node: llvm_sys::prelude::LLVMMetadataRef,
}

impl Deref for Instruction {
    type Target = Value;
    fn deref(&self) -> &Value {
        &self.0
    }
}

impl Deref for Call {
    type Target = Instruction;
    fn deref(&self) -> &Instruction {
        &self.0
    }
}

impl Deref for Phi {
    type Target = Instruction;
    fn deref(&self) -> &Instruction {
        &self.0
    }
}

impl Instruction {
    pub fn value(self) -> Value {
        self.0
    }

    pub fn opcode(self) -> Opcode {
        llvm!(LLVMGetInstructionOpcode(self.raw()))
    }

    pub fn is(self, opcode: Opcode) -> bool {
        self.opcode() == opcode
    }

    pub fn as_call(self) -> Option<Call> {
        matches!(self.opcode(), Opcode::LLVMCall | Opcode::LLVMInvoke).then_some(Call(self))
    }

    pub fn as_phi(self) -> Option<Phi> {
        self.is(Opcode::LLVMPHI).then_some(Phi(self))
    }

    pub fn block(self) -> Block {
        Block(llvm!(LLVMGetInstructionParent(self.raw())))
    }

    pub fn next(self) -> Option<Instruction> {
        present(llvm!(LLVMGetNextInstruction(self.raw()))).map(|raw| Instruction(Value(raw)))
    }

    pub fn operand_count(self) -> usize {
        llvm!(LLVMGetNumOperands(self.raw())) as usize
    }

    pub fn operand(self, index: usize) -> Value {
        assert!(index < self.operand_count());
        Value(llvm!(LLVMGetOperand(self.raw(), index as u32)))
    }

    pub fn operands(self) -> impl Iterator<Item = Value> {
        (0..self.operand_count() as u32).map(move |index| Value(llvm!(LLVMGetOperand(self.raw(), index))))
    }

    /// Replaces the operands for which `map` has an answer. It is given their position too.
    pub fn map_operands(self, mut map: impl FnMut(usize, Value) -> Option<Value>) {
        for (index, operand) in self.operands().enumerate() {
            if let Some(value) = map(index, operand) {
                llvm!(LLVMSetOperand(self.raw(), index as u32, value.raw()));
            }
        }
    }

    /// Whether this calls an intrinsic whose name starts with `prefix`.
    pub fn is_intrinsic(self, prefix: &str) -> bool {
        let callee = self.as_call().and_then(Call::callee);
        callee.is_some_and(|callee| callee.is_intrinsic() && callee.name().starts_with(prefix.as_bytes()))
    }

    /// A call of anything but an intrinsic.
    pub fn is_real_call(self) -> bool {
        self.as_call().is_some() && !self.is_intrinsic("llvm.")
    }

    pub fn is_lifetime_marker(self) -> bool {
        self.is_intrinsic("llvm.lifetime.")
    }

    pub fn is_type_id(self) -> bool {
        self.is_intrinsic("llvm.eh.typeid.for")
    }

    /// An `alloca` with a fixed place in the frame.
    pub fn is_stack_slot(self) -> bool {
        self.is(Opcode::LLVMAlloca)
            && self.operand(0).as_integer().is_some()
            && self.block() == self.block().function().entry()
    }

    pub fn is_swift_error_slot(self) -> bool {
        self.is(Opcode::LLVMAlloca) && llvm!(shim::hotcold_is_swift_error(self.raw()))
    }

    /// A pointer plus a constant.
    pub fn is_constant_offset(self) -> bool {
        self.is(Opcode::LLVMGetElementPtr) && self.operands().skip(1).all(|index| !index.is_local())
    }

    pub fn is_cleanup_pad(self) -> bool {
        self.is(Opcode::LLVMLandingPad) && llvm!(LLVMIsCleanup(self.raw())) != 0
    }

    /// The position that an `extractvalue` reads, if it goes one level deep.
    pub fn extracted_member(self) -> Option<u32> {
        let simple = self.is(Opcode::LLVMExtractValue) && llvm!(LLVMGetNumIndices(self.raw())) == 1;
        simple.then(|| llvm!(*LLVMGetIndices(self.raw())))
    }

    /// `Some(true)` for an integer or pointer `==`, `Some(false)` for `!=`.
    pub fn tests_equality(self) -> Option<bool> {
        match self.is(Opcode::LLVMICmp).then(|| llvm!(LLVMGetICmpPredicate(self.raw())))? {
            LLVMIntPredicate::LLVMIntEQ => Some(true),
            LLVMIntPredicate::LLVMIntNE => Some(false),
            _ => None,
        }
    }

    /// The condition of a two-way branch.
    pub fn condition(self) -> Option<Value> {
        (self.is(Opcode::LLVMBr) && self.operand_count() == 3).then(|| self.operand(0))
    }

    fn has_metadata(self) -> bool {
        llvm!(LLVMHasMetadata(self.raw())) != 0
    }

    fn metadata(self, kind: &CStr) -> Option<Value> {
        if !self.has_metadata() {
            return None;
        }
        let kind = Context::of(self.0).metadata_kind(kind);
        present(llvm!(LLVMGetMetadata(self.raw(), kind))).map(Value)
    }

    /// All metadata. Despite its name, the C function lists the source location too.
    pub fn attachments(self) -> Vec<Attachment> {
        if !self.has_metadata() {
            return Vec::new();
        }
        let mut count = 0;
        let entries = llvm!(LLVMInstructionGetAllMetadataOtherThanDebugLoc(self.raw(), &mut count));
        let attachment = |index| Attachment {
            kind: llvm!(LLVMValueMetadataEntriesGetKind(entries, index)),
            node: llvm!(LLVMValueMetadataEntriesGetMetadata(entries, index)),
        };
        let all = (0..count as u32).map(attachment).collect();
        llvm!(LLVMDisposeValueMetadataEntries(entries));
        all
    }

    pub fn branch_weights(self) -> Option<Vec<u64>> {
        self.metadata(c"prof")?.profile_numbers("branch_weights")
    }

    pub fn is_from_sanitizer(self) -> bool {
        self.metadata(c"nosanitize").is_some() || self.is_intrinsic("llvm.ubsantrap")
    }

    pub fn drop_metadata(self, kinds: &[&CStr]) {
        for kind in kinds.iter().take_while(|_| self.has_metadata()) {
            let kind = Context::of(self.0).metadata_kind(kind);
            llvm!(LLVMSetMetadata(self.raw(), kind, std::ptr::null_mut()));
        }
    }

    pub fn has_source_line(self) -> bool {
        llvm!(LLVMGetDebugLocLine(self.raw())) != 0
    }

    pub fn copy_location(self, from: Instruction) {
        llvm!(LLVMInstructionSetDebugLoc(self.raw(), LLVMInstructionGetDebugLoc(from.raw())));
    }

    /// Gives the instruction the line of its function, if it has no location and that has one.
    pub fn ensure_location(self) {
        use llvm_sys::debuginfo::*;
        let scope = llvm!(LLVMGetSubprogram(self.block().function().raw()));
        if !scope.is_null() && llvm!(LLVMInstructionGetDebugLoc(self.raw())).is_null() {
            let (context, nowhere) = (Context::of(self.0).0, std::ptr::null_mut());
            let line = llvm!(LLVMDISubprogramGetLine(scope));
            let location = llvm!(LLVMDIBuilderCreateDebugLocation(context, line, 0, scope, nowhere));
            llvm!(LLVMInstructionSetDebugLoc(self.raw(), location));
        }
    }

    /// Hands the host an optimization remark about this place.
    pub fn remark(self, pass: &'static CStr, name: &CStr, done: bool, message: &CStr) {
        llvm!(shim::hotcold_remark(pass.as_ptr(), name.as_ptr(), done, self.raw(), message.as_ptr()));
    }

    pub fn erase(self) {
        assert!(self.users().next().is_none(), "erasing a value that is in use");
        llvm!(LLVMInstructionEraseFromParent(self.raw()));
    }
}

impl Call {
    pub fn called(self) -> Value {
        Value(llvm!(LLVMGetCalledValue(self.raw())))
    }

    pub fn callee(self) -> Option<Function> {
        self.called().as_function()
    }

    pub fn arguments(self) -> impl Iterator<Item = Value> {
        self.operands().take(llvm!(LLVMGetNumArgOperands(self.raw())) as usize)
    }

    /// Whether this calls `function` with its own type and calling convention.
    pub fn matches(self, function: Function) -> bool {
        self.callee() == Some(function)
            && llvm!(LLVMGetCalledFunctionType(self.raw())) == function.signature().0
            && llvm!(LLVMGetInstructionCallConv(self.raw())) == function.convention()
    }

    pub fn is_must_tail(self) -> bool {
        self.is(Opcode::LLVMCall)
            && llvm!(LLVMGetTailCallKind(self.raw())) == LLVMTailCallKind::LLVMTailCallKindMustTail
    }

    /// Promises that the callee does not touch the caller's frame.
    pub fn allow_tail_call(self) {
        assert!(self.is(Opcode::LLVMCall));
        llvm!(LLVMSetTailCall(self.raw(), 1));
    }

    /// Whether the call has an operand bundle other than the one for checked indirect calls.
    pub fn has_special_bundle(self) -> bool {
        (0..llvm!(LLVMGetNumOperandBundles(self.raw()))).any(|index| {
            let (bundle, mut length) = (llvm!(LLVMGetOperandBundleAtIndex(self.raw(), index)), 0);
            let tag = llvm!(LLVMGetOperandBundleTag(bundle, &mut length));
            let special = text(tag, length) != b"kcfi";
            llvm!(LLVMDisposeOperandBundle(bundle));
            special
        })
    }

    /// Replaces the call by the callee's code. If that succeeds, the call is erased.
    pub fn inline(self) -> bool {
        llvm!(shim::hotcold_inline(self.raw()))
    }
}

impl Phi {
    pub fn incoming_block(self, index: usize) -> Block {
        assert!(index < self.operand_count());
        Block(llvm!(LLVMGetIncomingBlock(self.raw(), index as u32)))
    }

    pub fn incoming(self) -> impl Iterator<Item = (Value, Block)> {
        let values = self.operands().enumerate();
        values.map(move |(index, value)| (value, self.incoming_block(index)))
    }
}
