//! `doctor`, and what is made of the command line's definition.

use crate::support::Scratch;
use serde_json::Value;

#[test]
fn the_doctor_names_what_is_refused_and_its_fix() {
    let scratch = Scratch::new();
    scratch.must("gcc -O2 $PROGRAMS/refuse.c -o refuse");
    for (refused, name, fix, is_ready) in [
        ("./refuse unshare", "namespaces", "allow user namespaces", true),
        ("./refuse unshare env LD_AUDIT=other.so", "stand-ins", "another module", false),
        ("./refuse perf", "perf events", "perf_event", true),
        ("./refuse perf ./refuse ptrace", "ptrace", "allow ptrace", false),
        ("env PATH= LLVM_SYS_221_PREFIX=/", "LLVM", "llvm-22-dev", true),
    ] {
        let (status, printed) = scratch.behaviour(&format!("{refused} $(command -v hotcold) doctor --json"));
        let summary: Value = serde_json::from_str(&printed).unwrap();
        let check = summary["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap();
        assert!(check["advice"].as_str().unwrap().contains(fix), "{summary}");
        assert_eq!((status == Some(0), &summary["ready"]), (is_ready, &is_ready.into()), "{summary}");
    }
}

#[test]
fn the_manual_and_the_completions_know_every_option() {
    let scratch = Scratch::new();
    let manual = scratch.must("hotcold manual").replace(r"\-", "-");
    let commands = scratch.must("hotcold --help | sed -n '/^Commands/,/^$/s/^  \\([a-z]*\\) .*/\\1/p' | grep -vx help");
    assert!(commands.lines().count() >= 9);
    for command in commands.lines() {
        let section = manual.split(".SS ").find(|section| section.starts_with(&format!("\"hotcold {command}\"")));
        let completed = scratch.must(&format!(
            "source <(hotcold completions bash); COMP_WORDS=(hotcold {command} --); COMP_CWORD=2
             _hotcold hotcold -- {command}; echo ${{COMPREPLY[@]}}"
        ));
        for option in scratch.must(&format!("hotcold {command} --help | grep -oP '^ +(-., )?\\K--[a-z-]+'")).lines() {
            let is_common = ["--json", "--threads", "--help"].contains(&option);
            assert!(is_common || section.unwrap().contains(option), "{command} {option}");
            assert!(completed.split_whitespace().any(|word| word == option), "{command} {option}");
        }
    }
}
