//! Programs do under the JIT what their native builds do. A new test is one new source file.

mod common;

use common::{MODES, Scratch, amount, in_crate, preamble};

fn check_folder(folder: &str) {
    let mut sources: Vec<_> = std::fs::read_dir(in_crate(folder)).unwrap().map(|file| file.unwrap().path()).collect();
    sources.sort();
    assert!(!sources.is_empty());
    for source in sources {
        let (scratch, text) = (Scratch::new(), std::fs::read_to_string(&source).unwrap());
        let modules = scratch.build(&source);
        let native = scratch.run(&format!("{} ./prog", preamble(&text)));
        assert!(native.status.is_some_and(|status| status < 126) && !native.out.is_empty(), "{source:?}: {native:?}");
        scratch.expect_in_every_mode(&text, &modules, &native, &source.display().to_string());
    }
}

#[test]
fn programs_that_are_hard_for_a_jit() {
    check_folder("tests/programs");
}

#[test]
fn programs_that_are_hard_for_an_optimizer() {
    check_folder("../../tests/cases/passes");
}

#[test]
fn random_programs() {
    let (wanted, mut checked) = (amount("HOTCOLD_JIT_CSMITH", 6), 0);
    for seed in 1.. {
        let scratch = Scratch::new();
        // Unoptimized programs keep their calls and loops; optimized ones have their values in registers.
        let level = ["-O2", "-O1 -fno-inline", "-O1 -Xclang -disable-llvm-passes"][seed % 3];
        scratch.must(&format!(
            "csmith --seed {seed} -o p.c && clang-22 -w {level} -I/usr/include/csmith -emit-llvm -c p.c \
             && clang-22 p.bc -o prog"
        ));
        // Some of csmith's programs never end.
        let native = scratch.run("timeout 1 ./prog");
        if native.status == Some(0) {
            scratch.expect_in_every_mode("", "p.bc", &native, &format!("csmith's seed {seed}"));
            checked += 1;
        }
        if checked >= wanted {
            break;
        }
    }
}

#[test]
fn threads_race_to_first_calls() {
    let scratch = Scratch::new();
    let modules = scratch.build(&in_crate("tests/programs/race.c"));
    let native = scratch.must("./prog");
    for run in 0..amount("HOTCOLD_JIT_RACES", 50) {
        let (mode, threads) = (MODES[run % MODES.len()], run / MODES.len() % 5);
        let line = format!("rm -rf cache; $JIT --threads {threads} {mode} {modules}");
        assert_eq!(scratch.run(&line), native, "run {run}: {line}");
    }
}
