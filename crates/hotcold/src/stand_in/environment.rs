//! Spots programs in a command line that remove `LD_AUDIT` from the environment, such as `env -i` and
//! `sudo`. What they start gets the originals. A script that the command runs is not read.

use rustix::process::geteuid;
use std::ffi::{OsStr, OsString};

/// Programs that start the command which follows their own options.
const WRAPPERS: &str = "env exec nice nohup time timeout setsid stdbuf taskset ionice chrt numactl xargs command";

/// Names the first such program that the command line starts.
pub fn dropped_by(words: &[OsString]) -> Option<String> {
    first_in(&words.join(OsStr::new(" ")).to_string_lossy(), geteuid().is_root())
}

fn first_in(text: &str, is_root: bool) -> Option<String> {
    text.split([';', '&', '|', '\n', '(', '`']).find_map(|command| {
        let words: Vec<&str> = command.split_whitespace().collect();
        let name = |at: usize| words[at].rsplit('/').next().unwrap_or_default();
        // Whether the next word may be a program: after a wrapper, its options and numbers, or a shell's `-c`.
        let mut expects_program = true;
        (0..words.len()).find_map(|at| {
            let (word, is_program) = (words[at], expects_program);
            let is_argument = word.starts_with(|first: char| first == '-' || first.is_ascii_digit());
            let is_wrapper = WRAPPERS.split(' ').any(|wrapper| wrapper == name(at));
            let opens_script = word.starts_with('-') && word.ends_with('c') && at > 0 && name(at - 1).ends_with("sh");
            expects_program = opens_script || is_wrapper || word.contains('=') || is_program && is_argument;
            is_program.then(|| dropping(name(at), &words[at + 1..], is_root))?
        })
    })
}

/// How to name `program` in a warning, if it drops the variables when given these arguments.
fn dropping(program: &str, arguments: &[&str], is_root: bool) -> Option<String> {
    match (program, arguments) {
        ("env", [option @ ("-" | "-i" | "--ignore-environment" | "-uLD_AUDIT" | "--unset=LD_AUDIT"), ..])
        | ("exec", [option @ "-c", ..])
        | ("unset", [option @ "LD_AUDIT", ..]) => Some(format!("{program} {option}")),
        ("env", [option @ ("-u" | "--unset"), "LD_AUDIT", ..]) => Some(format!("env {option} LD_AUDIT")),
        // `su` gains no rights when root runs it, so its loader does not clear the variables.
        ("su", rest) if is_root && !rest.iter().any(|word| ["-", "-l", "--login"].contains(word)) => None,
        ("sudo" | "doas" | "su" | "pkexec" | "systemd-run", [_, ..]) => Some(program.into()),
        _ => None,
    }
}

#[test]
fn only_a_program_that_is_started_is_named() {
    for (text, is_root, expected) in [
        ("/usr/bin/sudo make", false, Some("sudo")),
        ("sh -c cd x && A=1 nice env -i make", false, Some("env -i")),
        ("bash -c su postgres", false, Some("su")),
        ("timeout -k 1 5 taskset -c 0 env -i make", false, Some("env -i")),
        ("bash -lc (env -u LD_AUDIT make)", false, Some("env -u LD_AUDIT")),
        ("su - postgres", true, Some("su")),
        ("su postgres -c psql", true, None),
        ("grep -c su log", false, None),
        ("apt show sudo doas", false, None),
        ("grep env -i log", false, None),
    ] {
        assert_eq!(first_in(text, is_root).as_deref(), expected, "{text}");
    }
}
