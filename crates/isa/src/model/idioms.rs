//! What is found by recognizing the sequences that compilers and run times write.

use super::registers::Register;
use hotcold_ids::InputAddr;
use std::ops::Range;

/// Why an instruction needs more than copying.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Peculiarity {
    /// It holds a distance that no copy could keep.
    Immovable,
    /// The instruction at this address belongs to `-fsplit-stack`, which computes with return addresses.
    SplitStack(InputAddr),
    /// The system call `rt_sigreturn`.
    SignalReturn,
    /// The system call `mprotect`, or its variant with a key.
    Protect,
}

/// How much a function looks like a user of `__builtin_setjmp`. That stores three words in a row: the frame
/// pointer, the label at which `__builtin_longjmp` resumes, and the stack pointer.
#[derive(Clone, Copy)]
pub struct SetjmpSigns {
    pub takes_stack_pointer: bool,
    pub fills_buffer: bool,
}

/// A guess at how deep the stack is, from a function's instructions in the order of their addresses.
#[derive(Default)]
pub struct StackGuess {
    pub(crate) depth: i64,
    /// The depth at which the function's body runs.
    pub(crate) settled: i64,
    pub(crate) has_frame_pointer: bool,
}

/// At most so many instructions lie between a comparison that uses a [`FreeRegister`] and its branch.
pub const MOST_CROSSED: usize = 4;

/// A register that is overwritten shortly before a call, and is therefore free before that.
pub struct FreeRegister {
    pub register: Register,
    /// The instructions from the one that overwrites it up to the call. If one only clears a register but changes
    /// the flags in doing so, that register is given too.
    pub crossed: Vec<(Range<InputAddr>, Option<Register>)>,
}

/// Hashes of some code that leave out what changes from build to build. The first has registers and offsets. The
/// second has only what is done, with which constants and fields, in any order. The third has only what is done.
pub type Signature = [u64; 3];
