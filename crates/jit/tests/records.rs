//! The record of first calls, and the files that outputs must not replace.

mod common;

use common::{CHAIN, Scratch, expect_message};

const RECORD: &str = "# hotcold-jit record 2\nmain\nfirst\nsecond\n";

#[test]
fn both_versions_are_read_with_any_line_ends() {
    let scratch = Scratch::with(&[("p.ll", CHAIN)]);
    for header in ["", "# hotcold-jit record 2\n", "\u{feff}", "\u{feff}\n# Hotcold-JIT record 2 \n\n"] {
        for end in ["\n", "\r\n", "\r"] {
            std::fs::write(scratch.path("record"), format!("{header}main\n first \n\nsecond").replace('\n', end))
                .unwrap();
            assert_eq!(hotcold_jit::read_record(&scratch.path("record")).unwrap(), ["main", "first", "second"]);
            scratch.must("$JIT --replay record --record record p.ll");
            assert_eq!(scratch.read("record"), RECORD);
        }
    }
}

#[test]
fn a_stale_record_costs_only_time() {
    let scratch = Scratch::with(&[("p.ll", CHAIN), ("stale", "\u{feff}gone\r\n\r\nunused \r\nsecond\nsecond\n\0\n")]);
    for name in ["stale", "new"] {
        scratch.must(&format!("$JIT --threads 1 --replay {name} --record {name} p.ll"));
        assert_eq!(scratch.read(name), RECORD);
    }
}

#[test]
fn a_private_record_stays_private() {
    let scratch = Scratch::with(&[("p.ll", CHAIN), ("record", RECORD)]);
    assert_eq!(
        scratch.must("umask 22; chmod 600 record && $JIT --record record p.ll && stat -c %a record").out,
        "600\n"
    );
}

#[test]
fn no_other_file_is_replaced() {
    let future = "# hotcold-jit record 3\nmain\n";
    let files =
        [("p.ll", CHAIN), ("empty.ll", ""), ("branches", "main\nnext\n"), ("future", future), ("data.json", "{}")];
    let scratch = Scratch::with(&files);
    scratch.must("ln -s p.ll soft && ln p.ll hard && ln -s nothing dangling && llvm-as-22 p.ll && cp p.bc copy.bc");
    for option in ["--record", "--trace"] {
        for name in ["p.ll", "soft", "hard", "empty.ll", "branches", "future", "data.json", "p.bc", "dangling", "."] {
            expect_message(&scratch, &format!("{option} {name} --extra-module empty.ll p.ll"), &["cannot write", name]);
        }
    }
    expect_message(&scratch, "--record both --trace ./both p.ll", &["both the record and the trace"]);
    expect_message(&scratch, "--replay future p.ll", &["future", "version 3"]);
    expect_message(&scratch, "--replay p.bc p.ll", &["p.bc", "not a record"]);
    files.iter().for_each(|(name, text)| assert_eq!(scratch.read(name), *text));
    scratch.must("cmp p.bc copy.bc && : > blank && $JIT --record blank --trace trace p.ll && $JIT --trace trace p.ll");
    assert_eq!(scratch.read("blank"), RECORD);
}

#[test]
fn what_the_program_writes_is_not_replaced() {
    let scratch =
        Scratch::with(&[("p.c", r#"int system(char *); int main() { return system("echo result | tee out"); }"#)]);
    let outcome = scratch.must("clang-22 -c -emit-llvm p.c && $JIT --record out p.bc");
    assert!(outcome.err.contains("cannot write out") && scratch.read("out") == "result\n", "{outcome:?}");
    scratch.must("$JIT --record /dev/stdout p.bc > log");
    assert_eq!(scratch.read("log"), "result\n# hotcold-jit record 2\nmain\n");

    let scratch = Scratch::with(&[("p.c", r#"int puts(const char *); int main() { puts("buffered"); }"#)]);
    scratch.must("clang-22 -c -emit-llvm p.c && $JIT --record /dev/stdout p.bc > log");
    assert_eq!(scratch.read("log"), "# hotcold-jit record 2\nmain\nbuffered\n");
}
