//! Finds the placeholder `{}` in a command, and replaces it with a file's path.

use crate::files::named;
use anyhow::{Result, ensure};
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

const PLACEHOLDER: &[u8] = b"{}";
const PRELOAD: &[u8] = b"LD_PRELOAD=";

/// The offsets at which `{}` stands alone, as a shell word. Braces in an expression, as in `d = {}`, do not count.
fn places(word: &[u8]) -> impl Iterator<Item = usize> {
    (0..word.len()).filter(|&at| {
        let (before, Some(after)) = (&word[..at], word[at..].strip_prefix(PLACEHOLDER)) else { return false };
        let separates = |byte: Option<&u8>| byte.is_none_or(|byte| byte.is_ascii_whitespace() || b";&|".contains(byte));
        let in_expression = before.trim_ascii_end().last().is_some_and(|byte| b"=,:()[".contains(byte));
        separates(after.first()) && (separates(before.last()) && !in_expression || before.ends_with(PRELOAD))
    })
}

pub fn is_in(words: &[OsString]) -> bool {
    words.iter().any(|word| places(word.as_bytes()).next().is_some())
}

pub fn substitute(words: &[OsString], path: &Path) -> Result<Vec<OsString>> {
    words.iter().map(|word| substitute_in(word.as_bytes(), path).map(OsString::from_vec)).collect()
}

/// A word that holds more than `{}` is taken for a shell script, in which the path is quoted if it needs that.
fn substitute_in(word: &[u8], path: &Path) -> Result<Vec<u8>> {
    let bytes = path.as_os_str().as_bytes();
    let is_plain =
        bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"/._-+,:@%".contains(byte));
    let is_script = word.strip_prefix(PRELOAD).unwrap_or(word) != PLACEHOLDER;
    let (mut result, mut copied) = (Vec::new(), 0);
    for at in places(word) {
        let is_split = word[..at].ends_with(PRELOAD) && bytes.iter().any(|byte| b" :".contains(byte));
        ensure!(!is_split, "{}: LD_PRELOAD cannot name a path with a space or a colon", named(path));
        result.extend(&word[copied..at]);
        if is_plain || !is_script {
            result.extend(bytes);
        } else {
            let advice = "pass it as an argument, as in sh -c '\"$0\" …' {}";
            ensure!(!is_in_quotes(&word[..at]), "{}: cannot stand for {{}} within quotes; {advice}", named(path));
            let parts: Vec<&[u8]> = bytes.split(|&byte| byte == b'\'').collect();
            result.extend([&b"'"[..], &parts.join(&br"'\''"[..]), b"'"].concat());
        }
        copied = at + PLACEHOLDER.len();
    }
    Ok([&result, &word[copied..]].concat())
}

fn is_in_quotes(script: &[u8]) -> bool {
    let (mut open, mut bytes) = (None, script.iter());
    while let Some(&byte) = bytes.next() {
        match (byte, open) {
            (b'\\', None | Some(b'"')) => _ = bytes.next(),
            (b'"' | b'\'', None) => open = Some(byte),
            _ if open == Some(byte) => open = None,
            _ => {}
        }
    }
    open.is_some()
}

#[cfg(test)]
mod tests {
    fn substitute(word: &str, path: &str) -> Option<String> {
        String::from_utf8(super::substitute_in(word.as_bytes(), path.as_ref()).ok()?).ok()
    }

    #[test]
    fn braces_are_replaced_only_where_they_stand_for_a_file() {
        for (word, expected) in [("{}", "P"), ("{} a; nice {}", "P a; nice P"), ("LD_PRELOAD={}", "LD_PRELOAD=P")] {
            assert_eq!(substitute(word, "P").unwrap(), expected);
        }
        for word in ["d = {}", "d={}; f(a, {})", "'{}'.format(1)", "-I{}", "int main() {}"] {
            assert_eq!(substitute(word, "P").unwrap(), word);
        }
    }

    #[test]
    fn a_path_stays_one_word_or_is_refused() {
        assert_eq!(substitute("{}", "a b").unwrap(), "a b");
        assert_eq!(substitute("echo \"it's\"; {} 5", "a'$b").unwrap(), r#"echo "it's"; 'a'\''$b' 5"#);
        assert_eq!([substitute("sh -c 'nice {} 5'", "a b"), substitute("LD_PRELOAD={}", "a b")], [None, None]);
    }
}
