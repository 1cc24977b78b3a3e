//! What the checker can find wrong.

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("the {0} cannot be read as an x86-64 ELF file")]
    Unreadable(&'static str),
    #[error("the output has no manifest that this version of hotcold wrote")]
    NoManifest,
    #[error("{0}")]
    Structure(&'static str),
    #[error("the original's bytes at {0:#x} were changed without cause")]
    Changed(u64),
    #[error("in the copy of the function at {function:#x}, {new:#x} does not match {old:#x}: {mismatch}")]
    Code { function: u64, old: u64, new: u64, mismatch: Mismatch },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Mismatch {
    #[error("another instruction or operand")]
    Instruction,
    #[error("another successor")]
    Successor,
    #[error("another unwind row")]
    UnwindRow,
    #[error("another landing pad or action")]
    Handler,
    #[error("added code changed flags that are still needed")]
    Flags,
    #[error("added code changed a register that is still needed")]
    Register,
    #[error("a jump table's base or the bound of its index is not proven")]
    TablePremise,
    #[error("an indirect branch would land where the `endbr64` is missing")]
    Marker,
    #[error("control reaches the middle of a forwarding jump")]
    InsideForward,
    #[error("`dladdr` would give another name")]
    Name,
    #[error("added code forms an endless loop")]
    Loop,
}
