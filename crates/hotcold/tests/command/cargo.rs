//! `cargo hotcold` on a workspace with several binaries.

use crate::support::{Scratch, text};
use serde_json::Value;

const FILES: [(&str, &str); 9] = [
    (
        "Cargo.toml",
        "[workspace]\nresolver = '3'\nmembers = ['engine', 'tools']\n[profile.small]\ninherits = 'release'\nstrip = true\n",
    ),
    (
        "engine/Cargo.toml",
        "[package]\nname = 'engine'\nedition = '2024'\n[lib]\ncrate-type = ['lib', 'cdylib', 'staticlib']\ntest = false\ndoctest = false\nbench = false\n[features]\nmock = []\nextra = []\n",
    ),
    (
        "engine/src/lib.rs",
        r#"#![allow(unexpected_cfgs)]
        #[unsafe(no_mangle)]
        #[inline(never)]
        pub extern "C" fn steps(mut n: u64) -> u64 {
            let mut steps = 0;
            while n > 1 { n = if n % 2 == 0 { n / 2 } else { 3 * n + 1 }; steps += 1; }
            steps
        }
        pub fn settings() -> String {
            let all = [("mock", cfg!(feature = "mock")), ("extra", cfg!(feature = "extra")), ("flag", cfg!(flag))];
            all.iter().filter(|setting| setting.1).map(|setting| setting.0).collect()
        }"#,
    ),
    (
        "tools/Cargo.toml",
        "[package]\nname = 'tools'\nedition = '2024'\n[features]\nextra = ['engine/extra']\n[dependencies]\nengine.path = '../engine'\n\
         [dev-dependencies]\nengine = { path = '../engine', features = ['mock'] }\n[[bench]]\nname = 'speed'\nharness = false\n",
    ),
    (
        "tools/src/bin/count.rs",
        r#"fn main() {
            let last: u64 = std::env::args().nth(1).unwrap().parse().unwrap();
            println!("{} {}", (0..last).map(|n| engine::steps(n)).sum::<u64>(), engine::settings());
        }"#,
    ),
    ("tools/src/bin/greet.rs", r#"fn main() { println!("hello"); }"#),
    (
        "tools/tests/cli.rs",
        r#"#[test]
        fn counts() { assert!(std::process::Command::new(env!("CARGO_BIN_EXE_count")).arg("700").status().unwrap().success()); }"#,
    ),
    ("tools/benches/speed.rs", "fn main() { for n in 0..9000 { std::hint::black_box(engine::steps(n)); } }"),
    ("user.c", "unsigned long steps(unsigned long); int main() { return steps(27) != 111; }"),
];

fn workspace() -> Scratch {
    let mut scratch = Scratch::new();
    for (name, contents) in FILES {
        std::fs::create_dir_all(scratch.path(name).parent().unwrap()).unwrap();
        scratch.write(name, contents);
    }
    // Cargo looks for a subcommand in its home first, and takes its settings from there.
    scratch.environment.push(("CARGO_HOME", scratch.path("home").display().to_string()));
    scratch.environment.push(("CARGO_TARGET_DIR", scratch.path("target").display().to_string()));
    scratch
}

fn written(outcome: &Value) -> Vec<&str> {
    let outputs = outcome["files"].as_array().unwrap().iter().map(|file| file["output"].as_str().unwrap());
    outputs.map(|output| output.split_once("target/hotcold/").unwrap().1).collect()
}

/// How often the profile of an optimized file says that `steps` was called.
fn calls(scratch: &Scratch, output: &str) -> u64 {
    let report = scratch.json(&format!("hotcold report target/hotcold/{output}{{.original,}} --json"));
    let steps = report["functions"].as_array().unwrap().iter().find(|function| function["name"] == "steps");
    steps.unwrap()["entries"].as_u64().unwrap()
}

#[test]
fn each_kind_of_training_optimizes_what_it_runs() {
    let scratch = workspace();
    let outcome = scratch.json("cargo hotcold run --bin count --json -- 500");
    assert_eq!((written(&outcome), calls(&scratch, "release/count")), (vec!["release/count"], 500));
    let expected = "59431 \n";
    assert_eq!(scratch.must("target/hotcold/release/count 1000"), expected);
    assert!(!scratch.path("target/release").exists());
    assert_eq!(outcome["untrained"], Value::from(["greet", "libengine.so"]));
    assert_eq!(scratch.must("cd target/hotcold/release && test -f libengine.a && ./greet"), "hello\n");

    let outcome = scratch.json("cargo hotcold test --json --test cli");
    assert_eq!((written(&outcome), calls(&scratch, "release/count")), (vec!["release/count"], 700));
    // The tests' own build has the feature `mock`.
    assert_eq!(scratch.must("target/hotcold/release/count 1000"), expected);

    let outcome = scratch.json("cargo hotcold bench --json --bench speed");
    assert_eq!((&outcome["untrained"], calls(&scratch, "release/count")), (&["greet"].into(), 9000));
    assert_eq!(scratch.must("target/hotcold/release/count 1000"), expected);

    scratch.must("gcc user.c -Ltarget/hotcold/build/plain/release -lengine -o user");
    let outcome = scratch.json("cargo hotcold build --json -- sh -c 'count 30 && greet && ./user'");
    assert_eq!(written(&outcome), ["release/count", "release/greet", "release/libengine.so"]);
    assert_eq!((calls(&scratch, "release/count"), calls(&scratch, "release/libengine.so")), (30, 1));
    assert_eq!(scratch.must("cd target/hotcold/release && ./greet && LD_LIBRARY_PATH=. ../../../user"), "hello\n");

    // An output stays while it is of today's source, and no longer.
    scratch.must("cargo hotcold build -- count 1 && hotcold report target/hotcold/release/greet{.original,}");
    scratch.must("sed -i s/hello/bye/ tools/src/bin/greet.rs && cargo hotcold build -- count 1");
    assert_eq!(scratch.must("cd target/hotcold/release && cmp greet greet.original && ./greet"), "bye\n");
}

#[test]
fn the_users_flags_are_kept_from_every_source() {
    let scratch = workspace();
    scratch.write("note", "#!/bin/sh\necho \"$@\" >> \"$0.log\"\nexec \"$@\"\n");
    scratch.must("chmod +x note && mkdir .cargo");
    for (configuration, environment, options, settings, stripped) in [
        ("", "RUSTFLAGS='--cfg flag -C link-arg=-s'", "", "flag", true),
        (
            "",
            r"CARGO_ENCODED_RUSTFLAGS=$'--cfg\x1fflag' RUSTC_WORKSPACE_WRAPPER=$PWD/note",
            "-F extra",
            "extraflag",
            false,
        ),
        ("build.rustflags = '--cfg flag'\nbuild.build-dir = 'apart'", "", "--profile small", "flag", true),
        (
            "target.x86_64-unknown-linux-gnu.rustflags = ['--cfg', 'flag']",
            "",
            "--target x86_64-unknown-linux-gnu",
            "flag",
            false,
        ),
    ] {
        scratch.write(".cargo/config.toml", configuration);
        let outcome =
            scratch.json(&format!("{environment} cargo hotcold run -p tools --bin count {options} --json 50"));
        let output = format!("target/hotcold/{}", written(&outcome)[0]);
        assert_eq!(
            scratch.must(&format!("{output} 1000")),
            format!("59431 {settings}\n"),
            "{configuration} {environment}"
        );
        assert_eq!(
            !scratch.must(&format!("readelf -SW {output}")).contains(".symtab"),
            stripped,
            "{configuration} {environment}"
        );
        scratch.must(&format!(
            "readelf -SW {output}.original | grep rela.text && hotcold report {output}.original {output}"
        ));
    }
    assert!(text(&scratch.read("note.log")).contains("--emit-relocs") && !scratch.path("apart").exists());
}

#[test]
fn failures_name_their_cause_and_leave_nothing_behind() {
    let scratch = workspace();
    let fails = |line: &str, cause: &str| {
        let output = scratch.run(line);
        let message = text(&output.stderr);
        assert!(
            output.status.code() == Some(1) && message.lines().last().unwrap().contains(cause),
            "{line}: {message}"
        );
        assert!(!scratch.path("target/hotcold/release/count").exists());
    };
    fails("cargo hotcold run --bin absent", "`cargo build` failed");
    fails("cargo hotcold run --bin count -- word", "the command failed");
    fails("cargo hotcold build --bin count -- true", "never ran count");
    fails("cargo hotcold run --bin count --plugin absent.so", "absent.so");
    // The linker is told to load it, and that is no fault of the relocations.
    let refused = scratch.run("cargo hotcold run --bin count --plugin user.c");
    assert!(!refused.status.success() && text(&refused.stderr).contains("Could not load library"), "{refused:?}");
    scratch.write("tools/build.rs", r#"fn main() { println!("cargo::rerun-if-changed=absent"); }"#);
    fails("cargo hotcold run --bin count -- 5", "cargo hotcold build");
    scratch.must("rm tools/build.rs");
    // The instrumented file is still in Cargo's folder after this.
    scratch.run("TMPDIR=$PWD cargo hotcold build --bin count -- sh -c 'kill -9 $PPID'");
    scratch.must("cargo hotcold run --bin count -- 20");
    assert_eq!(calls(&scratch, "release/count"), 20);
    // The counts of the training that failed were moved aside.
    assert!(scratch.path("target/hotcold/release/count.profile.1").exists());

    scratch.write("linker", "#!/bin/sh\ncase \"$*\" in *--emit-relocs*) exit 1;; esac\nexec cc \"$@\"\n");
    scratch.must("chmod +x linker && RUSTFLAGS=-Clinker=$PWD/linker cargo hotcold run --bin count -- 30");
    assert_eq!(calls(&scratch, "release/count"), 30);
}
