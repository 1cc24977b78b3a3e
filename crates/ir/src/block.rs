//! Basic blocks.

use std::iter::successors;

use llvm_sys::LLVMOpcode as Opcode;
use llvm_sys::core::*;

use crate::ffi::{Bridge, UNNAMED, llvm, methods};
use crate::handles::{Block, Function, Instruction, Phi, Value};

impl Block {
    methods! {
        pub fn function() -> Function = LLVMGetBasicBlockParent;
        pub fn value() -> Value = LLVMBasicBlockAsValue;
        pub fn move_before(other: Block) = LLVMMoveBasicBlockBefore;
        pub(crate) fn next() -> Option<Block> = LLVMGetNextBasicBlock;
        fn first() -> Option<Instruction> = LLVMGetFirstInstruction;
    }

    /// The iterator reads one instruction ahead, so the current one may be moved or erased.
    pub fn instructions(self) -> impl Iterator<Item = Instruction> {
        successors(self.first(), |at| at.next())
    }

    pub fn phis(self) -> impl Iterator<Item = Phi> {
        self.instructions().map_while(Instruction::as_phi)
    }

    /// The instructions after the phis.
    pub fn body(self) -> impl Iterator<Item = Instruction> {
        self.instructions().skip_while(|instruction| instruction.is(Opcode::LLVMPHI))
    }

    pub fn landing_pad(self) -> Option<Instruction> {
        self.body().next().filter(|first| first.is(Opcode::LLVMLandingPad))
    }

    pub fn terminator(self) -> Instruction {
        let raw = llvm!(LLVMGetBasicBlockTerminator(self.0));
        assert!(!raw.is_null(), "a block without a terminator");
        Instruction::from_raw(raw)
    }

    /// The first instruction before which others may be put.
    pub fn start(self) -> Instruction {
        self.body().find(|at| !at.is(Opcode::LLVMLandingPad)).unwrap_or_else(|| self.terminator())
    }

    pub fn returns(self) -> bool {
        self.terminator().is(Opcode::LLVMRet)
    }

    /// One entry for each edge. An `invoke` has its normal destination first.
    pub fn successors(self) -> impl Iterator<Item = Block> {
        let terminator = self.terminator().raw();
        (0..llvm!(LLVMGetNumSuccessors(terminator))).map(move |index| Block(llvm!(LLVMGetSuccessor(terminator, index))))
    }

    /// One entry for each edge.
    pub fn predecessors(self) -> impl Iterator<Item = Block> {
        self.value().using_instructions().map(Instruction::block)
    }

    /// The constant that stands for this block's address.
    pub fn address(self) -> Value {
        Value(llvm!(LLVMBlockAddress(self.function().raw(), self.0)))
    }

    /// Points the edges into this block elsewhere, by their source. Phis are not touched.
    pub fn redirect_predecessors(self, target: impl Fn(Block) -> Option<Block>) {
        let mut seen = rustc_hash::FxHashSet::default();
        let sources: Vec<Block> = self.predecessors().filter(|&source| seen.insert(source)).collect();
        for source in sources {
            if let Some(target) = target(source) {
                let edge = |_, operand| (operand == self.value()).then(|| target.value());
                source.terminator().map_operands(edge);
            }
        }
    }

    /// A new, empty block, laid out before this one.
    pub fn new_before(self) -> Block {
        let context = self.function().context();
        Block(llvm!(LLVMInsertBasicBlockInContext(context.0, self.0, UNNAMED)))
    }

    pub fn move_to_end_of(self, function: Function) {
        llvm!(LLVMRemoveBasicBlockFromParent(self.0));
        llvm!(LLVMAppendExistingBasicBlock(function.raw(), self.0));
    }

    /// The instruction that best stands for this block in a message or a backtrace.
    pub fn landmark(self) -> Instruction {
        let located = self.body().find(|instruction| instruction.has_source_line());
        located.unwrap_or_else(|| self.terminator())
    }
}
