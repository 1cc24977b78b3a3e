//! Runs the user's command so that it gets the instrumented file wherever it opens the original.

use crate::files::named;
use anyhow::{Context, Result, anyhow};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{MountPropagationFlags, mount_bind, mount_change};
use rustix::process::{Pid, Signal, getegid, geteuid, getpgrp, kill_process};
use rustix::thread::{UnshareFlags, unshare_unsafe};
use signal_hook::consts::{SIGCHLD, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use std::ffi::{CStr, CString, OsString};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

const PLACEHOLDER: &[u8] = b"{}";
/// Added to an error number of the namespace's set-up, to tell it from one of `exec`.
const NAMESPACE_ERROR: i32 = 1 << 16;

pub enum Ending {
    Succeeded,
    /// By Ctrl-C, which is how a server's training ends.
    Interrupted,
    Failed(ExitStatus),
    Terminated,
}

/// With `quiet_stdout`, what the command prints goes to standard error.
pub fn run(words: &[OsString], original: &Path, instrumented: &Path, quiet_stdout: bool) -> Result<Ending> {
    let substituted: Vec<OsString> =
        words.iter().map(|word| substitute(word.as_bytes(), instrumented.as_os_str().as_bytes())).collect();
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGCHLD])?;
    let start = |words: &[OsString], overlay: Option<Overlay>| {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        if quiet_stdout {
            command.stdout(io::stderr());
        }
        if let Some(overlay) = overlay {
            // SAFETY: `enter` only makes system calls, with strings that were prepared before the fork.
            unsafe {
                command.pre_exec(move || {
                    overlay
                        .enter()
                        .map_err(|error| io::Error::from_raw_os_error(NAMESPACE_ERROR + error.raw_os_error()))
                })
            };
        }
        command.spawn()
    };
    let overlay = Some(Overlay::new(original, instrumented)?);
    let started = if substituted == words { start(words, overlay) } else { start(&substituted, None) };
    let mut child = started.map_err(|error| match error.raw_os_error() {
        Some(number @ NAMESPACE_ERROR..) => anyhow!(
            "cannot make a private mount namespace ({}); allow user namespaces, or write {{}} in the command where it names {}",
            io::Error::from_raw_os_error(number - NAMESPACE_ERROR),
            named(original)
        ),
        _ => anyhow!("cannot run {}: {error}", words[0].display()),
    })?;
    let ending = wait(&mut child, &mut signals);
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, Arc::new(AtomicBool::new(true)))?;
    }
    ending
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

fn wait(child: &mut Child, signals: &mut Signals) -> Result<Ending> {
    let mut ending = None;
    loop {
        let status = child.try_wait().context("cannot wait for the command")?;
        for signal in if status.is_some() { signals.pending() } else { signals.wait() } {
            let (cause, signal) = match signal {
                SIGINT => (Ending::Interrupted, Signal::INT),
                SIGTERM => (Ending::Terminated, Signal::TERM),
                _ => continue,
            };
            ending = Some(cause);
            // A terminal has sent Ctrl-C to the command already.
            if status.is_none() && (signal == Signal::TERM || !is_in_foreground()) {
                kill_process(Pid::from_child(child), signal).context("cannot signal the command")?;
            }
        }
        if let Some(status) = status {
            return Ok(ending.unwrap_or(if status.success() { Ending::Succeeded } else { Ending::Failed(status) }));
        }
    }
}

fn is_in_foreground() -> bool {
    std::fs::File::open("/dev/tty").is_ok_and(|terminal| rustix::termios::tcgetpgrp(terminal) == Ok(getpgrp()))
}

/// One file bound over another, for a process and its children alone.
struct Overlay {
    original: CString,
    instrumented: CString,
    user_map: String,
    group_map: String,
}

impl Overlay {
    fn new(original: &Path, instrumented: &Path) -> Result<Self> {
        let absolute = |path: &Path| -> Result<CString> {
            Ok(CString::new(path.canonicalize().with_context(|| named(path))?.into_os_string().into_vec())?)
        };
        let identity = |id: u32| format!("{id} {id} 1");
        Ok(Self {
            original: absolute(original)?,
            instrumented: absolute(instrumented)?,
            user_map: identity(geteuid().as_raw()),
            group_map: identity(getegid().as_raw()),
        })
    }

    fn enter(&self) -> Result<(), Errno> {
        // SAFETY: only sharing the table of file descriptors makes `unshare` unsafe, and that is not asked for.
        let unshare = |flags| unsafe { unshare_unsafe(flags) };
        if unshare(UnshareFlags::NEWNS).is_err() {
            // The user keeps their own ids, and loses the namespace's privileges at `exec`.
            unshare(UnshareFlags::NEWNS | UnshareFlags::NEWUSER)?;
            let write = |path: &CStr, text: &str| {
                rustix::io::write(
                    rustix::fs::open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?,
                    text.as_bytes(),
                )
            };
            write(c"/proc/self/setgroups", "deny")?;
            write(c"/proc/self/uid_map", &self.user_map)?;
            write(c"/proc/self/gid_map", &self.group_map)?;
        }
        mount_change(c"/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
        mount_bind(self.instrumented.as_c_str(), self.original.as_c_str())
    }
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
