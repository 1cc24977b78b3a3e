//! Estimates of machine code, in bytes of x86-64.

use hotcold_ir::{Block, Function, Instruction, Module, Opcode, Value};

pub const CALL: i64 = 5;
pub const JUMP: i64 = 4;
pub const MOVE: i64 = 3;
/// Loading a constant or the address of a stack slot.
pub const ADDRESS: i64 = 6;
/// A typical FDE, and its row in `.eh_frame_hdr`.
const UNWIND_ENTRY: i64 = 48;
const PROLOGUE_AND_EPILOGUE: i64 = 10;
pub const ARGUMENT_REGISTERS: usize = 6;

/// Intrinsics that emit no code.
const FREE: [&str; 6] = [
    "llvm.lifetime.",
    "llvm.assume",
    "llvm.experimental.noalias",
    "llvm.eh.typeid",
    "llvm.pseudoprobe",
    "llvm.invariant.",
];

pub fn of_argument(value: Value) -> i64 {
    match value.as_instruction() {
        Some(source) if source.is(Opcode::LLVMAlloca) || source.is_constant_offset() => ADDRESS,
        _ if value.is_local() || value.is_null() => MOVE,
        _ => ADDRESS,
    }
}

pub fn of_instruction(instruction: Instruction) -> i64 {
    use Opcode::*;
    if let Some(call) = instruction.as_call() {
        let intrinsic = call.callee().filter(|callee| callee.is_intrinsic()).map(|callee| callee.name());
        return match intrinsic {
            Some(name) if FREE.iter().any(|prefix| name.starts_with(prefix.as_bytes())) => 0,
            Some(name) if name.starts_with(b"llvm.mem") => 3 * ADDRESS,
            Some(_) => 2 * MOVE,
            None => CALL + call.arguments().map(of_argument).sum::<i64>(),
        };
    }
    match instruction.opcode() {
        LLVMAlloca | LLVMUnreachable | LLVMExtractValue | LLVMInsertValue | LLVMTrunc | LLVMBitCast | LLVMPtrToInt
        | LLVMIntToPtr | LLVMFreeze | LLVMLandingPad => 0,
        LLVMGetElementPtr if instruction.is_constant_offset() => 0,
        LLVMPHI | LLVMRet => 1,
        LLVMBr if instruction.condition().is_none() => 2,
        LLVMBr => JUMP,
        LLVMSwitch => 2 * JUMP * instruction.block().successors().count().min(6) as i64,
        LLVMLoad => 4,
        LLVMStore if !instruction.operand(0).is_local() => 8,
        LLVMStore => 5,
        LLVMSelect | LLVMResume => CALL + MOVE,
        _ => MOVE,
    }
}

pub fn of_block(block: Block) -> i64 {
    block.instructions().map(of_instruction).sum()
}

pub fn of_function(function: Function) -> i64 {
    function.blocks().map(of_block).sum()
}

/// What a function takes beyond its instructions, if it is compiled like `model`.
pub fn of_new_function(model: Function) -> i64 {
    PROLOGUE_AND_EPILOGUE + if model.has("uwtable") || !model.has("nounwind") { UNWIND_ENTRY } else { 0 }
}

/// Code and unwind tables.
pub fn of_module(module: Module) -> i64 {
    module.definitions().into_iter().map(|function| of_function(function) + of_new_function(function)).sum()
}

pub fn thousandths(size: i64, share: u64) -> i64 {
    size.saturating_mul(i64::try_from(share).unwrap_or(i64::MAX)) / 1000
}
