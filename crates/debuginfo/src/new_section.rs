//! What this crate hands to its caller.

use std::borrow::Cow;

/// A section that is not loaded. It replaces the one of its name.
pub struct NewSection<'a> {
    pub name: &'static str,
    /// Its contents, one after the other. Without any, the section is removed.
    pub parts: Vec<Cow<'a, [u8]>>,
    pub is_compressed: bool,
}

impl NewSection<'_> {
    pub fn plain(name: &'static str, contents: Option<Vec<u8>>) -> Self {
        Self { name, parts: contents.into_iter().map(Cow::Owned).collect(), is_compressed: false }
    }
}
