//! BOLT's lists of functions: patterns for whole names, in a flag or a file.

use super::flags::Flags;
use crate::files::{Input, named};
use anyhow::{Context, Result, anyhow};
use hotcold_counts::fdata;
use regex_lite::Regex;
use std::collections::{HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Patterns are looked up by at most so many of their first bytes, as a list may hold thousands.
const KEY_BYTES: usize = 24;

#[derive(Default)]
struct List {
    names: HashSet<Vec<u8>>,
    /// Patterns with the literal prefix of their matches, keyed by the start of that prefix.
    patterns: HashMap<Vec<u8>, Vec<(String, Regex)>>,
}

impl List {
    fn add(&mut self, entry: &[u8], is_pattern: bool) -> Result<()> {
        let text = str::from_utf8(entry).ok().filter(|text| !text.contains(char::is_control));
        let text = text.context("this is not a line of UTF-8 text")?;
        // Rust's symbols are full of `$`, so an entry also stands for itself.
        self.names.insert(entry.into());
        if let Some(special) = text.find(|letter| r".*+?|([{\^$".contains(letter)).filter(|_| is_pattern) {
            let pattern = Regex::new(&format!("^(?:{text})$"));
            let pattern = pattern.map_err(|error| anyhow!("`{text}` is not a regular expression: {error}"))?;
            let mut start = if text.contains('|') { String::new() } else { text[..special].to_owned() };
            if text[special..].starts_with(['*', '?', '{']) {
                start.pop();
            }
            self.patterns.entry(start.bytes().take(KEY_BYTES).collect()).or_default().push((start, pattern));
        }
        Ok(())
    }

    fn contains(&self, name: &[u8]) -> bool {
        let keys = (0..=name.len().min(KEY_BYTES)).map(|length| &name[..length]);
        let mut patterns = keys.filter_map(|key| self.patterns.get(key)).flatten();
        self.names.contains(name)
            || patterns.any(|(start, pattern)| {
                name.starts_with(start.as_bytes()) && pattern.is_match(&String::from_utf8_lossy(name))
            })
    }
}

/// The addresses of the functions that `-FLAG` and `-FLAG-file` list, or `None` if they list nothing.
pub fn find(flags: &Flags, flag: &str, input: &Input) -> Result<Option<Vec<String>>> {
    let mut list = List::default();
    for (suffix, is_pattern) in [("", true), ("-no-regex", false)] {
        let name = format!("{flag}{suffix}");
        let entries = flags.values(&name).flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
        for entry in entries.map(<[u8]>::trim_ascii).filter(|entry| !entry.is_empty()) {
            list.add(entry, is_pattern).with_context(|| format!("-{name}"))?;
        }
        for path in flags.values(&format!("{flag}-file{suffix}")).map(Path::new) {
            for (number, line) in fdata::lines(&Input::open(path)?.bytes) {
                list.add(line, is_pattern).with_context(|| format!("{}: line {number}", named(path)))?;
            }
        }
    }
    if list.names.is_empty() {
        return Ok(None);
    }
    let found = fdata::functions_named(&input.bytes, |name| list.contains(name)).with_context(|| named(&input.path))?;
    Ok(Some(found.into_iter().map(|address| format!("{address:#x}")).collect()))
}
