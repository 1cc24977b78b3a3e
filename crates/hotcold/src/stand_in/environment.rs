//! Programs that take the loader's variables out of the environment.

use rustix::process::geteuid;
use std::ffi::{OsStr, OsString};

/// After one of these, a further command begins.
const PREFIXES: [&str; 7] = ["-c", "-ec", "env", "exec", "nice", "nohup", "time"];

/// The first such program that the command's own words start.
pub fn dropped_by(words: &[OsString]) -> Option<String> {
    first_in(&words.join(OsStr::new(" ")).to_string_lossy(), geteuid().is_root())
}

fn first_in(text: &str, is_root: bool) -> Option<String> {
    text.split([';', '&', '|', '\n']).find_map(|command| {
        let words: Vec<&str> = command.split_whitespace().collect();
        let name = |at: usize| words[at].rsplit('/').next().unwrap_or_default();
        let is_script = |at: usize| !name(at).starts_with('-') || at > 0 && name(at - 1).ends_with("sh");
        let is_prefix = |at: usize| words[at].contains('=') || PREFIXES.contains(&name(at)) && is_script(at);
        let is_program = |&at: &usize| at == 0 || is_prefix(at - 1);
        (0..words.len()).filter(is_program).find_map(|at| match (name(at), &words[at + 1..]) {
            ("env", [option @ ("-" | "-i" | "--ignore-environment"), ..]) => Some(format!("env {option}")),
            // For root it gains no rights, so the loader leaves the variables in.
            ("su", rest) if is_root && !rest.iter().any(|word| ["-", "-l", "--login"].contains(word)) => None,
            (program @ ("sudo" | "doas" | "su" | "systemd-run"), [_, ..]) => Some(program.into()),
            _ => None,
        })
    })
}

#[test]
fn only_a_program_that_is_started_is_named() {
    for (text, is_root, expected) in [
        ("/usr/bin/sudo make", false, Some("sudo")),
        ("sh -c cd x && A=1 nice env -i make", false, Some("env -i")),
        ("bash -c su postgres", false, Some("su")),
        ("su - postgres", true, Some("su")),
        ("su postgres -c psql", true, None),
        ("grep -c su log", false, None),
        ("apt show sudo doas", false, None),
        ("grep env -i log", false, None),
    ] {
        assert_eq!(first_in(text, is_root).as_deref(), expected, "{text}");
    }
}
