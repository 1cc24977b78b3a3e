//! What the formats share. Each begins with eight magic bytes and a version in four, and each can be damaged.

pub const MAGIC: &[u8; 8] = b"HOTCOLD\0";
/// The highest version of any format.
pub const NEWEST_VERSION: u32 = 3;
pub const SHORT: Error = Error::Damaged("it is cut short");

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("not a hotcold profile")]
    NotAProfile,
    #[error("the profile has format version {0}, and this hotcold reads up to {NEWEST_VERSION}")]
    Version(u32),
    #[error("the profile is damaged: {0}")]
    Damaged(&'static str),
    #[error("the profiles were made for different files or builds")]
    DifferentInputs,
    #[error("the program changed its own code during the training, so it cannot be rewritten safely")]
    ChangedOwnCode,
}
