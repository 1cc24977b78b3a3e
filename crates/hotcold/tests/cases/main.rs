//! Two tests for each program in `tests/cases/rewrite`; `tests/cases/README.md` describes their headers.

mod functions;
mod header;
#[allow(dead_code, reason = "the tests in `command` use the rest")]
#[path = "../command/support.rs"]
mod support;

use functions::Expected;
use header::{Header, Refusal};
use libtest_mimic::{Arguments, Trial};
use std::path::Path;
use std::process::{ExitCode, Output};
use support::{Scratch, repository, text};

const STRESS: &str = "--all-functions --split-strategy all";
const REWRITES: [&str; 4] = ["", "--split-strategy random2", "--split-strategy all", STRESS];

#[derive(Clone, Copy, PartialEq)]
enum Build {
    WithRelocations,
    /// As distributions ship their files.
    Stripped,
}

/// Runs `hotcold STEP` on the original. Returns nothing if it refused the file, and the header lets it.
fn transform(scratch: &Scratch, header: &Header, step: &str) -> Option<Output> {
    let target = &header.target;
    let output = scratch.run(&format!("rm -f {target} && hotcold {step} original --profile p -o {target}"));
    if output.status.success() {
        return Some(output);
    }
    let message = text(&output.stderr);
    let cause = message.split_once("cannot be rewritten safely: ").filter(|_| output.status.code() == Some(1));
    let is_right = cause.is_some_and(|(_, cause)| match &header.refusal {
        Refusal::Forbidden => false,
        Refusal::Allowed => true,
        Refusal::Required(words) => cause.contains(words),
    });
    assert!(is_right, "`{step}` failed: {}: {message}", output.status);
    assert!(!scratch.path(target).exists(), "`{step}` refused the file, and wrote its output");
    None
}

fn check(source: &Path, build: Build) {
    let header = Header::read(source);
    let installer = std::fs::read_to_string(repository("tests/run")).unwrap();
    for package in &header.needs {
        assert!(installer.split_whitespace().any(|word| word == package), "tests/run does not install {package}");
    }
    let mut scratch = Scratch::new();
    let flags = if build == Build::Stripped { "" } else { "-Wl,--emit-relocs" };
    scratch.environment.extend([("SRC", source.display().to_string()), ("LDFLAGS", flags.into())]);
    let Header { target, train, run, refusal, .. } = &header;
    scratch.must(&header.build);
    let expected = Expected::find(&header, &scratch.read(target));
    if build == Build::Stripped {
        scratch.must(&format!("strip {target}"));
    }
    let (trained, ran) = (scratch.behaviour(train), scratch.behaviour(run));
    assert!(!ran.1.is_empty() && ran.0.is_some_and(|status| status < 124), "the case itself is broken: {ran:?}");
    scratch.must(&format!("mv {target} original"));

    if transform(&scratch, &header, "instrument").is_none() {
        return;
    }
    // Training may be what shows that a file has to be refused, and then its own result is not promised.
    let instrumented = scratch.behaviour(train);
    let mut faults = Vec::new();
    for options in REWRITES {
        let step = format!("rewrite --json --print-split {options}");
        let Some(output) = transform(&scratch, &header, &step) else { return };
        assert!(!matches!(refusal, Refusal::Required(_)), "the file was not refused");
        assert_eq!(instrumented, trained, "instrumented");
        assert_eq!(scratch.behaviour(run), ran, "rewritten with `{options}`");
        faults.extend(expected.faults(&output, options == STRESS, build == Build::Stripped));
    }
    faults.sort();
    faults.dedup();
    assert!(faults.is_empty(), "{}", faults.join("; "));
}

fn main() -> ExitCode {
    let mut sources: Vec<_> =
        repository("tests/cases/rewrite").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!sources.is_empty());
    sources.sort();
    let mut trials = Vec::new();
    for source in sources {
        for (suffix, build) in [("with_relocations", Build::WithRelocations), ("stripped", Build::Stripped)] {
            let (name, source) = (format!("{}::{suffix}", source.file_stem().unwrap().display()), source.clone());
            trials.push(Trial::test(name, move || {
                check(&source, build);
                Ok(())
            }));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
