//! Why a file is refused, and why a function is left alone.

use hotcold_ids::InputAddr;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("not an ELF file")]
    NotElf,
    #[error("made for {0}; only 64-bit x86-64 is supported")]
    Architecture(String),
    #[error("the file is truncated or damaged: {0}")]
    Damaged(&'static str),
    #[error("cannot be rewritten safely: {0}")]
    Refused(&'static str),
    #[error("past a limit: {0}")]
    Limit(&'static str),
    #[error("hotcold wrote this file; give it the original")]
    OwnOutput,
    #[error("the profile was made for another file or another build")]
    ForeignProfile,
    #[error("no function is named `{0}`")]
    UnknownFunction(String),
    #[error("out of memory for the output")]
    OutOfMemory,
    #[error("nothing was written, as {0}. Please report this")]
    Internal(String),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SkipReason {
    #[error("the bytes at {0:#x} are not a known instruction")]
    Undecodable(InputAddr),
    #[error("the instruction at {0:#x} cannot be moved")]
    Immovable(InputAddr),
    #[error("control reaches {0:#x}, in the middle of an instruction")]
    InsideInstruction(InputAddr),
    #[error("the call at {0:#x} uses its return address as data")]
    UsesReturnAddress(InputAddr),
    #[error("the code at {0:#x} is read as data")]
    ReadAsData(InputAddr),
    #[error("the address {0:#x} inside it is used as a value")]
    LabelIsValue(InputAddr),
    #[error("a signal handler may compare the program counter with {0:#x}")]
    KnownToHandler(InputAddr),
    #[error("a run-time table lists its address {0:#x}")]
    Listed(InputAddr),
    #[error("it holds a restartable sequence")]
    Restartable,
    #[error("it lies in a section whose bounds the program can test")]
    BoundedSection,
    #[error("it lies between two functions that give their addresses as bounds")]
    BetweenMarkers,
    #[error("it belongs to V8's embedded builtins")]
    EmbeddedBuiltin,
    #[error("its address may be compared with where an unwinder says that it starts")]
    StartIsLookedUp,
    #[error("a debugger may have a breakpoint of its own on it, as a hook")]
    DebuggerHook,
    #[error("it is a signal restorer, which unwinders know by its bytes")]
    SignalRestorer,
    #[error("nothing mentions it or its code at {0:#x}, so a run-time table must know both")]
    KnownByOffset(InputAddr),
    #[error("its copy failed its check")]
    FailedCheck,
    #[error("it tells the loader where its own segments end")]
    LoaderEnd,
    #[error("its unwind data cannot be copied: {0}")]
    Unwind(&'static str),
    #[error("a copy would be no faster")]
    NoGain,
    #[error("it has no room for a jump to a copy, so its calls through pointers cannot be counted")]
    NoRoom,
    #[error("the training did not count it")]
    NotCounted,
    #[error("the output has no copy of it, as happens with other options or another profile")]
    NotInOutput,
    #[error("left out by an option")]
    Excluded,
}
