//! The plugin inside clang, lld and Rust's linker, with options, profiles and debug information.

mod common;

use common::{Scratch, assert_contains};

const RUST: &str = r#"
struct Loud(String);
impl Drop for Loud {
    fn drop(&mut self) { println!("dropped {} {}", self.0, std::thread::panicking()); }
}
#[inline(never)]
fn work(n: usize) -> usize {
    let first = Loud(format!("first {n}"));
    let list: Vec<Loud> = (0..3).map(|i| Loud(i.to_string())).collect();
    assert!(n != 1, "{} is refused", first.0);
    let last = Loud(list[n].0.clone());
    last.0.len() + first.0.len()
}
fn main() {
    std::panic::set_hook(Box::new(|info| println!("{:?}", info.payload_as_str())));
    for n in 0..5 {
        println!("{:?}", std::panic::catch_unwind(|| work(std::hint::black_box(n))).ok());
    }
}
"#;

/// Nothing but a profile tells that the first branch is rare, and that the second is not.
const PROFILED: &str = r#"#include <stdio.h>
__attribute__((noinline)) void on_failure(int n) { __asm__ volatile("" : : "r"(n)); }
__attribute__((noinline)) int work(int n) {
  if (n < 0) {
    printf("a %d\n", n); printf("b %d\n", n * 3); printf("c %d\n", n * 5); printf("d %d\n", n * 7);
  }
  on_failure(n);
  return n + 1;
}
int main(int argc, char **argv) {
  long sum = 0;
  for (int n = 1 - argc; n < 100000; n++) sum += work(n);
  printf("%ld\n", sum);
}
"#;

#[test]
fn link_time_optimization() {
    let scratch = Scratch::new();
    let expected = scratch.run("clang++-22 -O2 $CASES/nested_try.cpp && ./a.out");
    for kind in ["thin", "full"] {
        let log = scratch.run(&format!(
            "HOTCOLD_OPTIONS=stats clang++-22 -O2 -g -flto={kind} -fuse-ld=lld -fpass-plugin=$PLUGIN \
             -Wl,--load-pass-plugin=$PLUGIN $CASES/nested_try.cpp && nm a.out"
        ));
        assert_contains(&log, "_ZL6handlei.cold.1");
        assert_eq!(log.matches("hotcold-split:").count(), 1, "{log}");
        assert_eq!(scratch.run("./a.out"), expected);
    }
}

#[test]
fn rust_on_the_stable_toolchain() {
    let scratch = Scratch::new();
    scratch.write("main.rs", RUST);
    let expected = scratch.run("rustc -O main.rs && ./main");
    for options in ["stats", "stats,force,stress=2"] {
        let build = "rustc -O -g -Clinker-plugin-lto -Clink-arg=-Wl,--load-pass-plugin=$PLUGIN main.rs && nm main";
        let symbols = scratch.run_with(build, &[("HOTCOLD_OPTIONS", options)]);
        assert!(symbols.lines().any(|line| line.contains("4main4work") && line.contains(".cold.")), "{symbols}");
        // A cleanup ends by resuming.
        scratch.run("objdump -d main | awk -v RS= '/^[^\\n]*4main4work[^\\n]*[.]cold[.]/' | grep _Unwind_Resume");
        assert_eq!(scratch.run("./main"), expected);
    }
}

/// The host is made to claim another version.
#[test]
fn another_llvm_gets_a_message() {
    let scratch = Scratch::new();
    scratch.write("old.c", "void LLVMGetVersion(int *major, int *minor, int *patch) { *major = 19; *minor = 1; }");
    scratch.run("clang-22 -shared -fPIC old.c -o old.so");
    let output = scratch.attempt("LD_PRELOAD=./old.so clang-22 -O2 -fpass-plugin=$PLUGIN -c old.c", &[]);
    assert_eq!(output.status.code(), Some(1));
    assert_contains(&String::from_utf8_lossy(&output.stderr), "needs LLVM 22, but was loaded into LLVM 19.1");
}

#[test]
fn profiles() {
    let scratch = Scratch::new();
    scratch.write("work.c", PROFILED);
    scratch.write("sampled", "work:300000:100000\n 1: 100000\n 2: 0\n 4: 100000\n 5: 100000\n");
    let expected = scratch.run("clang-22 -O2 work.c && ./a.out negative");
    scratch.run("clang-22 -O2 -fprofile-generate work.c && LLVM_PROFILE_FILE=raw ./a.out && llvm-profdata-22 merge raw -o counted");
    for (flags, outlined) in
        [("", false), ("-fprofile-use=counted", true), ("-gline-tables-only -fprofile-sample-use=sampled", true)]
    {
        let log = scratch.run(&format!("clang-22 -O2 -fpass-plugin=$PLUGIN -Rpass=hotcold {flags} work.c"));
        assert_eq!(log.contains("work.cold.1 is outlined"), outlined, "{flags}: {log}");
        assert_eq!(scratch.run("./a.out negative"), expected);
    }
}

#[test]
fn sections() {
    let scratch = Scratch::new();
    for (options, section) in [("", ".text.unlikely."), ("section=.rare", ".rare")] {
        for case in ["many_exits.c", "inline_in_two_units.cpp"] {
            let command = format!(
                "clang-22 -O2 -fpass-plugin=$PLUGIN -c $CASES/{case} -o o && objdump -t o | grep ' F .*cold.1$'"
            );
            assert_contains(&scratch.run_with(&command, &[("HOTCOLD_OPTIONS", options)]), section);
        }
    }
}

#[test]
fn output_is_the_same_on_every_run_and_with_debug_information() {
    let scratch = Scratch::new();
    let compile = "clang++-22 -O2 -fpass-plugin=$PLUGIN -c $CASES/nested_try.cpp";
    scratch.run(&format!(
        "{compile} -g -o first.o; {compile} -g -o second.o; cmp first.o second.o; llvm-dwarfdump-22 --verify first.o
         {compile} -o bare.o; objdump -d first.o | tail -n +4 > first; objdump -d bare.o | tail -n +4 | cmp - first"
    ));
}

#[test]
fn moved_code_keeps_its_lines_and_variables() {
    let dump = Scratch::new().run(
        "clang-22 -O2 -g -fpass-plugin=$PLUGIN $CASES/debug_info.c
         llvm-dwarfdump-22 --name=normalize.cold.1 --show-children a.out",
    );
    for wanted in
        ["DW_TAG_inlined_subroutine", "\"normalize\"", "\"swapped\"", "\"shrink\"", "\"step\"", "DW_AT_location"]
    {
        assert_contains(&dump, wanted);
    }
}

#[test]
fn sanitized_and_unoptimized_code_is_left_alone() {
    let sanitized = ["address", "thread", "memory", "undefined"].map(|name| format!("-O2 -fsanitize={name}"));
    for flags in sanitized.iter().map(String::as_str).chain(["-O0"]) {
        let code = Scratch::new().run(&format!("clang-22 {flags} -fpass-plugin=$PLUGIN -S -o - $CASES/many_exits.c"));
        assert!(code.contains("scan:") && !code.contains(".cold."), "{flags}");
    }
}

#[test]
fn options_may_be_untidy_but_not_wrong() {
    let scratch = Scratch::new();
    let compile = "clang-22 -O2 -fpass-plugin=$PLUGIN -c $CASES/many_exits.c";
    let log = scratch.run_with(compile, &[("HOTCOLD_OPTIONS", " stats \r\n\r\n threshold = 9999 ,")]);
    assert!(log.contains("TooSmall=") && !log.contains("Outlined="), "{log}");
    for (options, message) in [
        ("treshold=1", "`treshold=1` in HOTCOLD_OPTIONS: there is no such option"),
        ("threshold=1.5", "expected a whole number of bytes"),
        ("guard-blocks=-1", "expected a whole number, zero or more"),
        ("eh=maybe", "expected on or off"),
        ("section=", "expected the name of a section"),
    ] {
        let output = scratch.attempt(compile, &[("HOTCOLD_OPTIONS", options)]);
        assert_eq!(output.status.code(), Some(1));
        assert_contains(&String::from_utf8_lossy(&output.stderr), message);
    }
}

#[test]
fn remarks_reach_the_optimization_record() {
    let record = Scratch::new().run(
        "clang-22 -O2 -fpass-plugin=$PLUGIN -fsave-optimization-record -foptimization-record-passes=hotcold \
         -c $CASES/many_exits.c && cat many_exits.opt.yaml",
    );
    assert_contains(&record, "hotcold-split\nName:            Outlined");
}
