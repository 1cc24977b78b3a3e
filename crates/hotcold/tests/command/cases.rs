//! Every program in `tests/cases/rewrite`; `tests/cases/README.md` describes their headers.

use crate::support::{Scratch, repository};
use rayon::prelude::*;
use std::path::Path;

const REWRITES: [&str; 4] =
    ["", "--split-strategy random2", "--split-strategy all", "--all-functions --split-strategy all"];

fn check(source: &Path, stock: bool) {
    let contents = std::fs::read_to_string(source).unwrap();
    let header = |key: &str, default: &str| {
        let lines: Vec<_> = contents.lines().filter_map(|line| line.strip_prefix(&format!("// {key}: "))).collect();
        if lines.is_empty() { default.to_owned() } else { lines.join(" && ") }
    };
    let (target, run) = (header("target", "prog"), header("run", "./prog"));
    let train = header("train", &run);
    let mut scratch = Scratch::new();
    scratch.environment.extend([
        ("SRC", source.display().to_string()),
        ("LDFLAGS", if stock { "" } else { "-Wl,--emit-relocs" }.into()),
    ]);
    // Each line begins with the case's name, so that a failure shows it.
    let must = |line: &str| scratch.must(&format!(": {}; {line}", source.display()));
    must(&header("build", "false"));
    if stock {
        must(&format!("strip {target}"));
    }
    let (trained, ran) = (scratch.behaviour(&train), scratch.behaviour(&run));
    assert!(!ran.1.is_empty() && ran.0 < Some(124), "{source:?} is broken");
    must(&format!("mv {target} original && hotcold instrument original -o {target} --profile p"));
    assert_eq!(scratch.behaviour(&train), trained, "{source:?}, instrumented");
    for options in REWRITES {
        let summary = must(&format!("hotcold rewrite original --profile p -o {target} --json {options}"));
        assert!(!summary.contains("\"functions_rewritten\":0"), "{source:?}: {summary}");
        assert_eq!(scratch.behaviour(&run), ran, "{source:?} {options}");
    }
}

fn check_all(stock: bool) {
    let sources: Vec<_> =
        repository("tests/cases/rewrite").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(sources.len() >= 46);
    sources.par_iter().for_each(|source| check(source, stock));
}

#[test]
fn linked_with_relocations() {
    check_all(false);
}

#[test]
fn stripped_as_distributions_ship_them() {
    check_all(true);
}
