//! Tells the formats apart.

use crate::format::{Error, MAGIC, SHORT};
use crate::profile::Profile;
use crate::{live, stored};

impl Profile {
    /// Whether a file that begins so claims to be a profile.
    pub fn has_magic(start: &[u8]) -> bool {
        start.starts_with(MAGIC)
    }

    /// Reads any format.
    pub fn parse(file: &[u8]) -> Result<Self, Error> {
        let version = file.strip_prefix(MAGIC).ok_or(Error::NotAProfile)?.first_chunk().ok_or(SHORT)?;
        match u32::from_le_bytes(*version) {
            live::FIRST_VERSION | live::VERSION => live::parse(file),
            stored::VERSION => stored::parse(file),
            version => Err(Error::Version(version)),
        }
    }
}
