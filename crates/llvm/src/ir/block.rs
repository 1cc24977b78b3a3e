//! Basic blocks.

use llvm_sys::core::*;
use llvm_sys::prelude::LLVMBasicBlockRef;

use super::{Function, Instruction, Opcode, Phi, Value, list, shim};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Block(pub(super) LLVMBasicBlockRef);

impl Block {
    pub fn function(self) -> Function {
        Function(Value(llvm!(LLVMGetBasicBlockParent(self.0))))
    }

    pub fn instructions(self) -> impl Iterator<Item = Instruction> {
        list(llvm!(LLVMGetFirstInstruction(self.0)), |at| llvm!(LLVMGetNextInstruction(at)))
            .map(|raw| Instruction(Value(raw)))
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
        Instruction(Value(raw))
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

    fn value(self) -> Value {
        Value(llvm!(LLVMBasicBlockAsValue(self.0)))
    }

    /// Whether a `blockaddress` names this block. Such constants do not show among its users.
    pub fn is_address_taken(self) -> bool {
        llvm!(shim::hotcold_is_address_taken(self.0))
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

    /// Makes the phis of this block name `to` where they name `from`.
    pub fn rename_incoming(self, from: Block, to: Block) {
        llvm!(shim::hotcold_rename_incoming(self.0, from.0, to.0));
    }

    /// A new, empty block, laid out before this one.
    pub fn new_before(self) -> Block {
        let context = self.function().context();
        Block(llvm!(LLVMInsertBasicBlockInContext(context.0, self.0, c"".as_ptr())))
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
