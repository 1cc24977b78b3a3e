//! Why a text profile cannot be read or merged.

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The program is at fault, not the profile.
    #[error(transparent)]
    Program(#[from] hotcold_binary::Error),
    #[error(transparent)]
    Profile(#[from] hotcold_profile::Error),
    #[error("line {0}: {1}")]
    Line(usize, String),
    #[error("BOLT's YAML profiles are not read; give the .fdata or perf.data that it was made from")]
    Yaml,
    #[error("it cannot be merged with the files before it, as only some are no_lbr")]
    Mixed,
    #[error("it does not name its functions; `hotcold convert` makes .fdata of it")]
    Nameless,
    #[error("none of its counts fit the program; it was made for another file or another build")]
    Foreign,
}
