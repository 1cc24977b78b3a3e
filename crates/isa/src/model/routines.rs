//! The routines that an instrumented program calls. Each architecture has them as finished bytes.

use super::fixup::Fixup;

/// Each keeps every register, and takes the number of a word of the profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Routine {
    /// Adds one to the word, where the flags must be kept.
    Count,
    /// Notes the target of an indirect call or jump.
    Record,
    /// Maps the profile if need be, and notes when a function first ran.
    FirstRun,
    /// Notes if `mprotect` is about to make the file's code writable.
    Watch,
    /// Takes a counter's `SIGBUS` away from the program's own handler.
    Rescue,
    /// These three keep hotcold's handler of `SIGBUS` working when the program sets actions or masks.
    BeforeAction,
    AfterAction,
    AfterMask,
    /// Stands in for `DT_INIT`. It comes last, takes nothing, and has no unwind row.
    Init,
}

/// An address or a number that differs from file to file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placeholder {
    /// The addresses of the profile's words, and of the process's own page behind them.
    Words,
    OwnPage,
    /// The address zero, to which the loader adds the file's base.
    Base,
    /// The input's own `DT_INIT`.
    Init,
    /// The address of the blank profile, if the program carries one.
    Carried,
    CodeStart,
    CodeEnd,
    /// The end of the code whose bytes can be read.
    WatchedEnd,
    /// Offsets and sizes in the profile's file.
    LastBytes,
    WordsBytes,
    WordsOffset,
    DescriptionBytes,
    TrailerBytes,
    /// The flags with which the profile is opened: whether it may be created.
    OpenFlags,
}

/// The routines expect to be followed by the profile's checksums and its path.
pub struct Routines {
    pub code: &'static [u8],
    pub fixups: Vec<Fixup<Placeholder>>,
    /// The values of [`Placeholder::OpenFlags`] that open the profile, and that also create it.
    pub open_flags: [u32; 2],
}
