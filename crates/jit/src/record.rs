//! The record of first calls: a header with the version, and then one name on each line.
//!
//! Version 1 had no header.

use std::path::Path;

use crate::error::{Error, Result};

const HEADER: &str = "# hotcold-jit record ";
const VERSION: &str = "2";

pub(crate) fn text(names: &[String]) -> String {
    names.iter().fold(format!("{HEADER}{VERSION}\n"), |text, name| text + name + "\n")
}

/// The names in a record of any version, for [`crate::Options::replay`].
pub fn read(path: &Path) -> Result<Vec<String>> {
    let unreadable = |cause| Error::Unreadable { path: path.to_owned(), cause };
    let bytes = std::fs::read(path).map_err(|error| unreadable(error.to_string()))?;
    let (_, names) = parse(&bytes).map_err(unreadable)?;
    Ok(names.into_iter().map(String::from).collect())
}

/// Whether it has a header, and the names.
fn parse(bytes: &[u8]) -> Result<(bool, Vec<&str>), String> {
    let text = str::from_utf8(bytes).map_err(|_| "it is not a record, which is UTF-8 text")?;
    let lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']).map(str::trim);
    let mut lines = lines.filter(|line| !line.is_empty()).peekable();
    let header = lines.next_if(|line| line.get(..HEADER.len()).is_some_and(|start| start.eq_ignore_ascii_case(HEADER)));
    match header.map(|header| header[HEADER.len()..].trim()) {
        Some(VERSION) | None => Ok((header.is_some(), lines.collect())),
        Some(other) => Err(format!("it is a record of version {other}, and this hotcold-jit reads up to {VERSION}")),
    }
}

/// Says why a new record must not replace these bytes, if so. Without a header, only its names tell
/// a record from other text: most of them must be functions of the program.
pub(crate) fn check_replaceable(bytes: &[u8], is_function: impl Fn(&str) -> bool) -> Result<(), String> {
    let (has_header, names) = parse(bytes)?;
    if has_header || 2 * names.iter().filter(|name| is_function(name)).count() > names.len() {
        return Ok(());
    }
    Err("it is not a record of this program".into())
}
