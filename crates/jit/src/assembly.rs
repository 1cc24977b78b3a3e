//! What the assembly outside functions means for the rest of the program.
//!
//! A native build assembles a module as one file, so its macros, its named numbers and its `.symver`
//! lines hold in every function. Here each function is assembled alone, and must be told of them.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// Whether assembly may take in files, so that the IR alone does not say what it yields.
pub fn reads_files(assembly: &[u8]) -> bool {
    words(assembly).any(|word| word == b".incbin" || word == b".include")
}

/// For each line `.symver ALIAS, NAME@VERSION`, the alias and what it stands for.
pub fn versioned_names(assembly: &[u8]) -> FxHashMap<Vec<u8>, Vec<u8>> {
    let pair = |statement: Vec<u8>| {
        let mut parts = statement.split(|letter| b" \t,\"".contains(letter)).filter(|part| !part.is_empty());
        parts.next().filter(|directive| directive.eq_ignore_ascii_case(b".symver"))?;
        Some((parts.next()?.to_vec(), parts.next()?.to_vec()))
    };
    statements(assembly).into_iter().filter_map(pair).collect()
}

/// Definitions to put before the inline assembly of a function.
#[derive(Default, Serialize, Deserialize)]
pub struct Prelude {
    text: Vec<u8>,
    /// What the text defines, in lower case.
    names: Vec<Vec<u8>>,
    /// The macros of which only the assembler knows whether, or how, they end up defined.
    doubtful: Vec<Vec<u8>>,
}

impl Prelude {
    /// `numbers` are the absolute symbols that assembling has given.
    pub fn new(assembly: &[u8], numbers: impl Iterator<Item = (impl AsRef<str>, u64)>) -> Self {
        let mut prelude = Self::default();
        for (name, definition) in macros(assembly) {
            prelude.text.extend(definition.iter().flatten());
            if definition.is_some() { &mut prelude.names } else { &mut prelude.doubtful }.push(name);
        }
        for (name, number) in numbers {
            prelude.text.extend(format!(".set \"{}\", {}\n", name.as_ref(), number as i64).bytes());
            prelude.names.push(name.as_ref().to_ascii_lowercase().into());
        }
        prelude
    }

    /// What a function with these pieces of inline assembly needs, which is mostly nothing.
    pub fn for_function<'a>(&self, pieces: impl Iterator<Item = &'a [u8]>) -> Result<&[u8], String> {
        if self.names.is_empty() && self.doubtful.is_empty() {
            return Ok(&[]);
        }
        let used: Vec<Vec<u8>> = pieces.flat_map(words).collect();
        let text = if used.iter().any(|word| self.names.contains(word)) { &self.text[..] } else { &[] };
        match used.into_iter().chain(words(text)).find(|word| self.doubtful.contains(word)) {
            Some(name) => Err(format!(
                "the assembler macro `{}` is not supported, because it is defined conditionally or more than once",
                name.escape_ascii()
            )),
            None => Ok(text),
        }
    }
}

/// The definition of each macro, or `None` where the text alone does not settle it.
fn macros(assembly: &[u8]) -> BTreeMap<Vec<u8>, Option<Vec<u8>>> {
    let mut found = BTreeMap::new();
    // For each open `.if` or repetition, whether it only guards against a second inclusion.
    let mut conditions: Vec<bool> = Vec::new();
    let (mut depth, mut name, mut definition) = (0, Vec::new(), Vec::new());
    for statement in statements(assembly) {
        let mut words = words(&statement);
        let (directive, operand) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        if depth > 0 || directive == b".macro" {
            definition.extend(statement.iter().chain(b"\n"));
        }
        match (&directive[..], depth) {
            (b".macro", 0) => (depth, name) = (1, operand),
            (b".macro", _) => depth += 1,
            (b".endm" | b".endmacro", 1) => {
                depth = 0;
                let own = Some(std::mem::take(&mut definition)).filter(|_| !conditions.contains(&false));
                let known = found.entry(name.clone()).or_insert(own.clone());
                known.take_if(|known| Some(&*known) != own.as_ref());
            }
            (b".endm" | b".endmacro", 2..) => depth -= 1,
            (b".purgem", 0) => _ = found.insert(operand, None),
            (b".ifndef", 0) => conditions.push(true),
            (b".rept" | b".irp" | b".irpc" | [b'.', b'i', b'f', ..], 0) => conditions.push(false),
            (b".else" | b".elseif", 0) => conditions.last_mut().into_iter().for_each(|is_guard| *is_guard = false),
            (b".endif" | b".endr", 0) => _ = conditions.pop(),
            _ => {}
        }
    }
    found
}

/// The names and directives in a text, in lower case.
fn words(text: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let words = text.split(|letter| !letter.is_ascii_alphanumeric() && !b"._".contains(letter));
    words.filter(|word| !word.is_empty()).map(<[u8]>::to_ascii_lowercase)
}

/// Splits at line ends and semicolons, and drops comments.
fn statements(mut text: &[u8]) -> Vec<Vec<u8>> {
    let (mut all, mut current, mut is_quoted) = (Vec::new(), Vec::new(), false);
    let find = |text: &[u8], end: &[u8]| memchr::memmem::find(text, end).unwrap_or(text.len());
    while !text.is_empty() {
        let (length, is_kept) = match (text, is_quoted) {
            ([b'\\', _, ..], true) => (2, true),
            ([b'\'', _, b'\'', ..], false) => (3, true),
            ([b'"', ..], _) => {
                is_quoted = !is_quoted;
                (1, true)
            }
            ([b'\n' | b';', ..], false) => {
                all.push(std::mem::take(&mut current));
                (1, false)
            }
            ([b'#', ..] | [b'/', b'/', ..], false) => (find(text, b"\n"), false),
            ([b'/', b'*', rest @ ..], false) => (text.len().min(find(rest, b"*/") + 4), false),
            _ => (1, true),
        };
        current.extend(text[..length].iter().filter(|_| is_kept));
        text = &text[length..];
    }
    all.push(current);
    all
}
