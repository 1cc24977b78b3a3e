//! What may leave the function that it was written in.

use hotcold_ir::{Block, Call, Cfg, Function, Instruction, Opcode, Place};

use crate::shim;

/// Why a whole function is not touched.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Untouchable {
    #[error("it is marked {0}")]
    Marked(&'static str),
    #[error("a parameter is marked {0}")]
    Parameter(&'static str),
    #[error("it has a special calling convention or run-time data")]
    Convention,
    #[error("it has a swifterror slot")]
    SwiftError,
    #[error("it uses Windows funclets")]
    Funclets,
    #[error("it calls a function that returns twice")]
    ReturnsTwice,
    #[error("it is checked by the undefined-behavior sanitizer")]
    Sanitized,
    #[error("a call demands that it be inlined")]
    ToBeInlined,
    #[error("a very large loop is best left as it is")]
    Interpreter,
    #[error("the program spends its time in this loop, whose registers are best left as they are")]
    Kernel,
}

const MARKS: [&str; 14] = [
    "optnone",
    "naked",
    "alwaysinline",
    "presplitcoroutine",
    "returns_twice",
    "sanitize_address",
    "sanitize_hwaddress",
    "sanitize_memory",
    "sanitize_memtag",
    "sanitize_numerical_stability",
    "sanitize_realtime",
    "sanitize_realtime_blocking",
    "sanitize_thread",
    "sanitize_type",
];
const SPECIAL_KEYS: [&str; 5] = ["interrupt", "thunk", "no_caller_saved_registers", "aarch64_", "cmse_"];
const SPECIAL_PARAMETERS: [&str; 4] = ["inalloca", "preallocated", "swifterror", "swiftasync"];

/// Marks of a call that must stay one call at one place. Keeping a `nomerge` call out of our own
/// merging would not do: the linker folds equal parts whose parents it could not have folded.
const BOUND_TO_SITE: [&str; 3] = ["convergent", "noduplicate", "nomerge"];

/// Intrinsics that speak of the frame, the function or the place that they are in.
const BOUND_TO_FRAME: [&str; 22] = [
    "llvm.addressofreturnaddress",
    "llvm.call.preallocated",
    "llvm.coro.",
    "llvm.eh.",
    "llvm.experimental.deoptimize",
    "llvm.experimental.gc.",
    "llvm.experimental.guard",
    "llvm.experimental.patchpoint",
    "llvm.experimental.stackmap",
    "llvm.frameaddress",
    "llvm.get.dynamic.area",
    "llvm.icall.branch.funnel",
    "llvm.local",
    "llvm.objc.",
    "llvm.read_",
    "llvm.returnaddress",
    "llvm.seh.",
    "llvm.sponentry",
    "llvm.stack",
    "llvm.swift.",
    "llvm.va_start",
    "llvm.write_register",
];

pub fn check_function(function: Function) -> Result<(), Untouchable> {
    if let Some(mark) = MARKS.into_iter().find(|mark| function.has(mark)) {
        return Err(Untouchable::Marked(mark));
    }
    if function.setting(c"nooutline").is_some() {
        return Err(Untouchable::Marked("nooutline"));
    }
    if let Some(mark) = SPECIAL_PARAMETERS.into_iter().find(|mark| function.any_parameter_has(mark)) {
        return Err(Untouchable::Parameter(mark));
    }
    let is_special = |key: &[u8]| SPECIAL_KEYS.iter().any(|prefix| key.starts_with(prefix.as_bytes()));
    if !function.has_ordinary_convention()
        || function.has_collector()
        || function.has_entry_data()
        || function.attributes(Place::Function).iter().filter_map(|attribute| attribute.key()).any(is_special)
    {
        return Err(Untouchable::Convention);
    }
    if function.calls().any(|call| call.has_own(Place::Function, "alwaysinline")) {
        return Err(Untouchable::ToBeInlined);
    }
    for instruction in function.instructions() {
        if matches!(instruction.opcode(), Opcode::LLVMCatchSwitch | Opcode::LLVMCleanupPad) {
            return Err(Untouchable::Funclets);
        }
        if instruction.is(Opcode::LLVMAlloca) && shim::is_swift_error(*instruction) {
            return Err(Untouchable::SwiftError);
        }
        let Some(call) = instruction.as_call() else {
            continue;
        };
        if call.has("returns_twice") || call.calls_intrinsic("llvm.eh.sjlj.setjmp") {
            return Err(Untouchable::ReturnsTwice);
        }
        // This sanitizer marks no functions.
        if call.called().name().starts_with(b"__ubsan_handle_") {
            return Err(Untouchable::Sanitized);
        }
    }
    Ok(())
}

/// Whether a function has a loop so large that any change to it upsets the register allocator, by
/// more than a guess can be expected to gain.
pub fn is_interpreter(cfg: &Cfg) -> bool {
    const BLOCKS: usize = 512;
    if cfg.blocks.len() <= BLOCKS {
        return false;
    }
    let loops = cfg.loops();
    cfg.graph.nodes().any(|node| loops.body(node).len() > BLOCKS)
}

/// Whether the block means the same in another function.
pub fn can_move(block: Block) -> bool {
    !shim::is_address_taken(block)
        && block.predecessors().all(|before| has_plain_edges(before.terminator()))
        && block.instructions().all(can_move_instruction)
}

/// Whether a block may be put on each edge of this terminator.
fn has_plain_edges(terminator: Instruction) -> bool {
    !matches!(terminator.opcode(), Opcode::LLVMIndirectBr | Opcode::LLVMCallBr)
}

pub fn can_move_instruction(instruction: Instruction) -> bool {
    let passable =
        instruction.ty().can_cross_calls() && instruction.operands().all(|operand| operand.ty().can_cross_calls());
    if !passable || instruction.is(Opcode::LLVMAlloca) || !has_plain_edges(instruction) {
        return false;
    }
    let Some(call) = instruction.as_call() else {
        return true;
    };
    if call.is_must_tail() || call.called().is_inline_assembly() || is_bound_to_site(call) {
        return false;
    }
    match call.callee().filter(|callee| callee.is_intrinsic()).map(|callee| callee.name()) {
        Some(name) => call.is_type_id() || !BOUND_TO_FRAME.iter().any(|prefix| name.starts_with(prefix.as_bytes())),
        None => !call.has_special_bundle(),
    }
}

pub fn is_bound_to_site(call: Call) -> bool {
    BOUND_TO_SITE.iter().any(|mark| call.has(mark))
}

/// Whether a `resume` in this function is a call of `_Unwind_Resume`, as in the Itanium ABI.
pub fn has_itanium_unwinding(function: Function) -> bool {
    const PERSONALITIES: [&[u8]; 3] = [b"__gxx_personality_v0", b"__gcc_personality_v0", b"rust_eh_personality"];
    const PROCESSORS: [&str; 9] =
        ["x86_64", "i386", "i686", "aarch64", "arm64", "riscv", "powerpc", "s390x", "loongarch"];
    function.personality().is_none_or(|personality| {
        let target = function.module().triple();
        PERSONALITIES.contains(&personality.name())
            && (target.is_empty() || PROCESSORS.iter().any(|processor| target.starts_with(processor)))
            && !target.contains("windows")
    })
}

/// Whether the block raises into, enters, dispatches or continues exception handling.
pub fn handles_exceptions(block: Block) -> bool {
    use Opcode::*;
    block.instructions().any(|at| matches!(at.opcode(), LLVMInvoke | LLVMLandingPad | LLVMResume) || at.is_type_id())
}
