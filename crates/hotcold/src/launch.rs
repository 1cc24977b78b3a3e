//! Starts the user's command so that it gets other files wherever it opens certain originals.

use crate::files::named;
use crate::overlay::{self, Overlay, Swap};
use anyhow::{Error, Result, anyhow};
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

const PLACEHOLDER: &[u8] = b"{}";
/// Added to an error number of the namespace's set-up, to tell it from one of `exec`.
const NAMESPACE_ERROR: i32 = 1 << 16;

pub struct Launch {
    pub command: Command,
    /// The file that `{}` could have stood for.
    single: Option<PathBuf>,
}

impl From<Command> for Launch {
    fn from(command: Command) -> Self {
        Self { command, single: None }
    }
}

impl Launch {
    pub fn plain(words: &[OsString]) -> Self {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        Self { command, single: None }
    }

    pub fn under(words: &[OsString], overlay: Overlay) -> Self {
        let mut launch = Self::plain(words);
        let enter = move || {
            overlay.enter().map_err(|error| io::Error::from_raw_os_error(NAMESPACE_ERROR + error.raw_os_error()))
        };
        // SAFETY: `enter` only makes system calls, with strings that were prepared before the fork.
        unsafe { launch.command.pre_exec(enter) };
        launch
    }

    /// With one file, the command may name it by `{}`, and then needs no namespace.
    pub fn with_file(words: &[OsString], swap: Swap) -> Result<Self> {
        let substituted: Vec<OsString> =
            words.iter().map(|word| substitute(word.as_bytes(), swap.stand_in.as_os_str().as_bytes())).collect();
        if substituted != words {
            return Ok(Self::plain(&substituted));
        }
        Ok(Self { single: Some(swap.original.into()), ..Self::under(words, Overlay::new([swap])?) })
    }

    /// A command that does next to nothing, to try a way of starting one.
    pub fn idle(overlaid: bool) -> Result<Self> {
        let own = std::env::current_exe()?;
        let words = [own.clone().into(), "--version".into()];
        let mut launch = match overlaid {
            true => Self::under(&words, Overlay::new([Swap { original: &own, stand_in: &own }])?),
            false => Self::plain(&words),
        };
        launch.command.stdin(Stdio::null()).stdout(Stdio::null());
        Ok(launch)
    }

    /// With `--json`, standard output is the summary's alone.
    pub fn keep_off_stdout(mut self, json: bool) -> Self {
        if json {
            self.command.stdout(io::stderr());
        }
        self
    }

    /// It is used up, since it holds the command's end of a pipe open.
    pub fn spawn(mut self) -> Result<Child> {
        self.command.spawn().map_err(|error| self.explain(error))
    }

    /// Becomes the command, and so returns only on failure.
    pub fn exec(mut self) -> Error {
        let error = self.command.exec();
        self.explain(error)
    }

    fn explain(&self, error: io::Error) -> Error {
        let Some(number @ NAMESPACE_ERROR..) = error.raw_os_error() else {
            return anyhow!("cannot run {}: {error}", self.command.get_program().display());
        };
        let other_way =
            self.single.as_ref().map(|file| format!(", or write {{}} in the command where it names {}", named(file)));
        anyhow!(
            "cannot make a private mount namespace ({}); {}{}",
            io::Error::from_raw_os_error(number - NAMESPACE_ERROR),
            overlay::remedy(),
            other_way.unwrap_or_default()
        )
    }
}

pub fn ensure_namespaces_work() -> Result<()> {
    Launch::idle(true)?.spawn()?.wait()?;
    Ok(())
}

/// Replaces `{}` where it stands as a word of a shell would. In a script, as in `d = {}`, it stays.
fn substitute(word: &[u8], path: &[u8]) -> OsString {
    let stands_alone = |at: usize| {
        let (before, after) = (&word[..at], &word[at + PLACEHOLDER.len()..]);
        let separates = |byte: Option<&u8>| byte.is_none_or(|byte| byte.is_ascii_whitespace() || b";&|".contains(byte));
        let in_expression = before.trim_ascii_end().last().is_some_and(|byte| b"=,:()[".contains(byte));
        separates(after.first()) && (separates(before.last()) && !in_expression || before.ends_with(b"LD_PRELOAD="))
    };
    let (mut result, mut copied) = (Vec::new(), 0);
    for at in (0..word.len()).filter(|&at| word[at..].starts_with(PLACEHOLDER) && stands_alone(at)) {
        result.extend(word[copied..at].iter().chain(path));
        copied = at + PLACEHOLDER.len();
    }
    OsString::from_vec([&result, &word[copied..]].concat())
}

#[cfg(test)]
mod tests {
    use super::substitute;

    #[test]
    fn braces_are_replaced_only_where_they_stand_for_a_file() {
        for (word, expected) in [("{}", "P"), ("{} a; nice {}", "P a; nice P"), ("LD_PRELOAD={}", "LD_PRELOAD=P")] {
            assert_eq!(substitute(word.as_bytes(), b"P"), expected);
        }
        for word in ["d = {}", "d={}; f(a, {})", "'{}'.format(1)", "-I{}", "int main() {}"] {
            assert_eq!(substitute(word.as_bytes(), b"P"), word);
        }
    }
}
