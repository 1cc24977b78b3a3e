//! Instructions, and the views of calls and phis.

use llvm_sys::core::*;
use llvm_sys::{LLVMIntPredicate as Predicate, LLVMOpcode as Opcode, LLVMTailCallKind};

use crate::ffi::{array, counted, llvm, methods};
use crate::handles::{Block, Call, Function, Instruction, Phi, Type, Value};

impl Instruction {
    methods! {
        pub fn opcode() -> Opcode = LLVMGetInstructionOpcode;
        pub fn block() -> Block = LLVMGetInstructionParent;
        pub fn next() -> Option<Instruction> = LLVMGetNextInstruction;
        fn allocated_type() -> Type = LLVMGetAllocatedType;
        /// Takes it out of its block, for [`crate::Builder::attach`].
        pub fn detach() = LLVMInstructionRemoveFromParent;
    }

    pub fn value(self) -> Value {
        self.0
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

    pub fn set_operand(self, index: usize, value: Value) {
        assert!(index < self.operand_count());
        llvm!(LLVMSetOperand(self.raw(), index as u32, value.0));
    }

    /// Replaces the operands for which `map` has an answer. It is given their position too.
    pub fn map_operands(self, mut map: impl FnMut(usize, Value) -> Option<Value>) {
        for (index, operand) in self.operands().enumerate() {
            if let Some(value) = map(index, operand) {
                self.set_operand(index, value);
            }
        }
    }

    /// Whether this calls an intrinsic whose name starts with `prefix`, which starts with `llvm.`.
    pub fn calls_intrinsic(self, prefix: &str) -> bool {
        self.as_call().and_then(Call::callee).is_some_and(|callee| callee.name().starts_with(prefix.as_bytes()))
    }

    /// A call of anything but an intrinsic.
    pub fn is_real_call(self) -> bool {
        self.as_call().is_some() && !self.calls_intrinsic("llvm.")
    }

    pub fn is_lifetime_marker(self) -> bool {
        self.calls_intrinsic("llvm.lifetime.")
    }

    /// Whether this asks for the number of a caught type, which each function chooses for itself.
    pub fn is_type_id(self) -> bool {
        self.calls_intrinsic("llvm.eh.typeid.for")
    }

    pub fn is_from_sanitizer(self) -> bool {
        self.has_metadata(c"nosanitize") || self.calls_intrinsic("llvm.ubsantrap")
    }

    /// The text, if this runs inline assembly.
    pub fn called_assembly<'a>(self) -> Option<&'a [u8]> {
        let is_call = self.as_call().is_some() || self.is(Opcode::LLVMCallBr);
        is_call.then(|| Call(self).called().assembly())?
    }

    /// An `alloca` with a fixed place in the frame.
    pub fn is_stack_slot(self) -> bool {
        self.is(Opcode::LLVMAlloca)
            && self.operand(0).as_integer().is_some()
            && self.block() == self.block().function().entry()
    }

    /// The bytes of a stack slot.
    pub fn slot_bytes(self) -> Option<u64> {
        let count = self.is_stack_slot().then(|| self.operand(0).as_integer())??;
        let bits = self.block().function().module().layout().bits(self.allocated_type());
        Some(bits.div_ceil(8).saturating_mul(count as u64))
    }

    /// A pointer plus a constant.
    pub fn is_constant_offset(self) -> bool {
        self.is(Opcode::LLVMGetElementPtr) && self.operands().skip(1).all(Value::is_constant)
    }

    pub fn is_cleanup_pad(self) -> bool {
        self.is(Opcode::LLVMLandingPad) && llvm!(LLVMIsCleanup(self.raw())) != 0
    }

    /// The position that an `extractvalue` reads, if it goes one level deep.
    pub fn extracted_member(self) -> Option<u32> {
        let simple = self.is(Opcode::LLVMExtractValue) && llvm!(LLVMGetNumIndices(self.raw())) == 1;
        simple.then(|| llvm!(*LLVMGetIndices(self.raw())))
    }

    /// What a comparison of integers or pointers tests.
    pub fn predicate(self) -> Option<Predicate> {
        self.is(Opcode::LLVMICmp).then(|| llvm!(LLVMGetICmpPredicate(self.raw())))
    }

    /// `Some(true)` for an integer or pointer `==`, `Some(false)` for `!=`.
    pub fn tests_equality(self) -> Option<bool> {
        match self.predicate()? {
            Predicate::LLVMIntEQ => Some(true),
            Predicate::LLVMIntNE => Some(false),
            _ => None,
        }
    }

    /// The condition of a two-way branch.
    pub fn condition(self) -> Option<Value> {
        (self.is(Opcode::LLVMBr) && self.operand_count() == 3).then(|| self.operand(0))
    }

    /// `None` unless this is a floating-point operation.
    pub fn fast_math_flags(self) -> Option<u32> {
        (llvm!(LLVMCanValueUseFastMathFlags(self.raw())) != 0).then(|| llvm!(LLVMGetFastMathFlags(self.raw())))
    }

    pub fn erase(self) {
        assert!(self.users().next().is_none(), "erasing a value that is in use");
        llvm!(LLVMInstructionEraseFromParent(self.raw()));
    }
}

impl Call {
    methods! {
        pub fn called() -> Value = LLVMGetCalledValue;
        pub fn called_type() -> Type = LLVMGetCalledFunctionType;
        pub(crate) fn set_convention(convention: u32) = LLVMSetInstructionCallConv;
    }

    pub fn callee(self) -> Option<Function> {
        self.called().as_function()
    }

    pub fn set_called(self, target: Value) {
        self.set_operand(self.operand_count() - 1, target);
    }

    pub fn arguments(self) -> impl Iterator<Item = Value> {
        self.operands().take(llvm!(LLVMGetNumArgOperands(self.raw())) as usize)
    }

    /// Whether this calls `function` with its own type and calling convention.
    pub fn matches(self, function: Function) -> bool {
        self.callee() == Some(function)
            && self.called_type() == function.value_type()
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
            let bundle = llvm!(LLVMGetOperandBundleAtIndex(self.raw(), index));
            let special = counted(|length| llvm!(LLVMGetOperandBundleTag(bundle, length))) != b"kcfi";
            llvm!(LLVMDisposeOperandBundle(bundle));
            special
        })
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

    pub fn add_incoming(self, value: Value, from: Block) {
        llvm!(LLVMAddIncoming(self.raw(), array(&[value]), array(&[from]), 1));
    }
}
