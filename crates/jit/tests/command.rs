//! The command's options, outputs and messages.

mod common;

use common::{MODES, Outcome, Scratch};

/// `main` calls `first` and then `second`. Nothing calls `unused`.
const CHAIN: &str = "
define i32 @unused() { ret i32 1 }
define i32 @second() { ret i32 0 }
define i32 @first() { %r = call i32 @second()  ret i32 %r }
define i32 @main() { %r = call i32 @first()  ret i32 %r }";

/// `main` waits until all compile threads sleep, and only then makes its calls.
const PATIENT: &str = r#"
#include <stdlib.h>
#define CALLED __attribute__((noinline))
volatile int cell;
CALLED void deep(void) { cell = 1; }
CALLED void late(void) { deep(); cell = 2; }
CALLED void in_table(void) { cell = 3; }
CALLED void other_in_table(void) { cell = 4; }
void (*table[])(void) = {in_table, other_in_table};
CALLED __attribute__((cold)) void rare(void) { cell = 5; }
int main(int argc, char **argv) {
  system("for i in 1 2 3; do while grep -qs '^State:.[RD]' /proc/$PPID/task/*/status; do sleep 0.01; done; done");
  late();
  if (argc > 5) rare();
  table[argc - 1]();
}"#;

fn figure(outcome: &Outcome, name: &str) -> f64 {
    let line = outcome.err.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    line.unwrap().trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap()
}

fn expect_message(scratch: &Scratch, arguments: &str, parts: &[&str]) {
    let outcome = scratch.run(&format!("$JIT {arguments}"));
    assert_eq!(outcome.status, Some(1), "{arguments}: {outcome:?}");
    assert!(outcome.err.starts_with("hotcold-jit: "), "{arguments}: {outcome:?}");
    for part in parts {
        assert!(outcome.err.contains(part), "{arguments}: no {part:?} in {outcome:?}");
    }
}

#[test]
fn passes_on_arguments_streams_and_status() {
    let scratch = Scratch::with(&[(
        "p.c",
        r#"#include <stdio.h>
        int main(int argc, char **argv, char **environment) {
          while (*argv) printf("[%s]", *argv++);
          fprintf(stderr, "%c %d", getchar(), *environment != 0);
          return 40 + argc;
        }"#,
    )]);
    scratch.must("clang-22 -g -S -emit-llvm p.c");
    let outcome = scratch.run("echo x | $JIT p.ll --stats '' -O1 'a b' --");
    let (out, err) = ("[p.ll][--stats][][-O1][a b][--]".into(), "x 1".into());
    assert_eq!(outcome, Outcome { status: Some(46), out, err });
}

#[test]
fn links_modules_and_libraries() {
    let scratch = Scratch::with(&[
        (
            "main.c",
            "int other(void), shared(void); static int own = 1; int main() { return own + other() + shared(); }",
        ),
        ("other.c", "extern _Thread_local int local; static int own = 2; int other(void) { local += 8; return own; }"),
        ("shared.c", "_Thread_local int local = 4; int shared(void) { return local; }"),
    ]);
    scratch.must(
        "clang-22 -c -emit-llvm main.c && clang-22 -S -emit-llvm other.c && clang-22 -shared -fPIC shared.c -o s.so",
    );
    assert_eq!(scratch.run("$JIT --extra-module other.ll --dlopen ./s.so main.bc").status, Some(15));
    expect_message(&scratch, "--extra-module other.ll main.bc", &["`main`", "`shared`"]);
    expect_message(&scratch, "--extra-module main.bc main.bc", &["cannot link main.bc", "main"]);
    expect_message(&scratch, "--dlopen ./absent.so main.bc", &["absent.so"]);
}

#[test]
fn explains_bad_input() {
    let undominated = "define i32 @main() { %a = add i32 %b, 1  %b = add i32 1, 1  ret i32 %a }";
    let scratch = Scratch::with(&[
        ("chain.ll", CHAIN),
        ("syntax.ll", "\ndefine i32 @main( {"),
        ("undominated.ll", undominated),
        ("empty.ll", ""),
        ("variable.ll", "@main = global i32 0"),
        ("data.ll", "@gone = external global i8  @user = global ptr @gone  define void @main() { ret void }"),
        ("arm.ll", "target triple = \"aarch64-unknown-linux-gnu\""),
        ("assembly.ll", "define void @main() { call void asm \"nonsense\", \"\"()  ret void }"),
    ]);
    scratch.must("llvm-as-22 -disable-verify undominated.ll && llvm-as-22 chain.ll && head -c 200 chain.bc > cut.bc");
    for (arguments, parts) in [
        ("absent.bc", ["cannot read absent.bc", "No such file"]),
        ("syntax.ll", ["not valid LLVM IR", "syntax.ll:2:"]),
        ("undominated.ll", ["undominated.ll is not valid", "does not dominate"]),
        ("undominated.bc", ["undominated.bc is not valid", "does not dominate"]),
        ("cut.bc", ["cut.bc", "not valid LLVM IR"]),
        ("empty.ll", ["empty.ll", "does not define `main`"]),
        ("variable.ll", ["variable.ll", "does not define `main`"]),
        ("data.ll", ["`user`", "`gone`"]),
        ("arm.ll", ["arm.ll", "aarch64"]),
        ("assembly.ll", ["cannot compile `main`", "nonsense"]),
        ("--replay absent chain.ll", ["cannot read absent", "No such file"]),
        ("--trace absent/trace chain.ll", ["cannot write absent/trace", "No such file"]),
    ] {
        expect_message(&scratch, arguments, &parts);
    }
}

#[test]
fn a_function_that_cannot_be_compiled_matters_only_when_called() {
    let scratch = Scratch::with(&[(
        "p.ll",
        r#"declare void @absent()
        declare i32 @usleep(i32)
        declare i32 @llvm.aarch64.crc32b(i32, i32)
        define void @unresolved() { call void @absent()  ret void }
        define i32 @fatal(i32 %x) { %r = call i32 @llvm.aarch64.crc32b(i32 %x, i32 1)  ret i32 %r }
        define i32 @fine() { ret i32 9 }
        define i32 @main(i32 %count) {
          call i32 @usleep(i32 50000)
          switch i32 %count, label %end [ i32 2, label %two  i32 3, label %three ]
        two:
          call void @unresolved()
          br label %end
        three:
          call i32 @fatal(i32 %count)
          br label %end
        end:
          %r = call i32 @fine()
          ret i32 %r
        }"#,
    )]);
    let silent = Outcome { status: Some(9), out: String::new(), err: String::new() };
    scratch.expect_in_every_mode("", "p.ll", &silent, "p.ll");
    for mode in &MODES[1..5] {
        expect_message(&scratch, &format!("--threads 1 {mode} p.ll 2"), &["`unresolved`", "`absent`"]);
        expect_message(&scratch, &format!("--threads 1 {mode} p.ll 2 3"), &["cannot compile `fatal`", "Cannot select"]);
    }
}

#[test]
fn counts_what_lazy_compilation_does() {
    let outcome = Scratch::with(&[("p.ll", CHAIN)]).must("$JIT --speculate none --stats p.ll");
    let names = ["functions defined", "functions compiled", "functions run", "stalls", "recall"];
    assert_eq!(names.map(|name| figure(&outcome, name)), [4.0, 3.0, 3.0, 3.0, 0.0]);
}

#[test]
fn each_predictor_spares_the_stalls_that_it_should() {
    let scratch = Scratch::with(&[("p.c", PATIENT)]);
    scratch.must("clang-22 -O1 -c -emit-llvm p.c && $JIT --record record p.bc");
    assert_eq!(scratch.read("record"), "main\nlate\ndeep\nin_table\n");
    let jobs = |mode: &str| {
        scratch.must(&format!("$JIT --threads 1 --trace trace {mode} p.bc"));
        let trace: serde_json::Value = serde_json::from_str(&scratch.read("trace")).unwrap();
        ["stall", "guess"].map(|category| {
            let events = trace["traceEvents"].as_array().unwrap().iter();
            let names = events.filter(|event| event["cat"] == category).map(|event| event["name"].as_str().unwrap());
            // `main` is a guess or not, as the race goes.
            let mut names: Vec<_> = names.filter(|&name| name != "main").collect();
            names.sort_unstable();
            names.join(" ")
        })
    };
    assert_eq!(jobs("--speculate none"), ["deep in_table late", ""]);
    assert_eq!(jobs("--speculate none --replay record"), ["", "deep in_table late"]);
    assert_eq!(jobs("--speculate ranked"), ["", "deep in_table late other_in_table"]);
    assert_eq!(jobs("--speculate all"), ["", "deep in_table late other_in_table rare"]);
    for mode in ["--speculate sequence", "--speculate block-frequency"] {
        let [stalls, guesses] = jobs(mode);
        assert!(!stalls.contains("late") && stalls.contains("in_table"), "{mode}: {stalls}");
        assert!(guesses.contains("late"), "{mode}: {guesses}");
    }
}

#[test]
fn a_stale_record_costs_only_time() {
    let scratch = Scratch::with(&[("p.ll", CHAIN), ("stale", "\u{feff}gone\r\n\r\nunused \r\nsecond\nsecond\n\0\n")]);
    scratch.must("$JIT --threads 1 --replay stale --record stale p.ll");
    assert_eq!(scratch.read("stale"), "main\nfirst\nsecond\n");
    scratch.must("$JIT --replay new --record new p.ll");
    assert_eq!(scratch.read("new"), "main\nfirst\nsecond\n");
}

#[test]
fn hot_functions_and_loops_are_optimized() {
    let scratch = Scratch::with(&[(
        "p.c",
        "#define CALLED __attribute__((noinline))
        CALLED static void *place(void) { return __builtin_return_address(0); }
        CALLED static void *called(void) { void *volatile at = place(); return at; }
        CALLED static void until_moved(void *(*volatile function)(void)) {
          for (void *first = function(); function() == first;) {}
        }
        int main(void) {
          until_moved(called);
          void *volatile first = 0;
          for (void *at; at = ({ void *ip; __asm__ volatile(\"lea (%%rip), %0\" : \"=r\"(ip)); ip; }), !first || at == first;) first = at;
        }",
    )]);
    // The program ends only when it has seen both a function and a running loop move.
    let outcome = scratch.must("clang-22 -O1 -Xclang -disable-llvm-passes -c -emit-llvm p.c && $JIT --stats p.bc");
    assert!(figure(&outcome, "functions optimized") >= 1.0 && figure(&outcome, "loops optimized") >= 1.0);
}

#[test]
fn threads_link_functions_that_share_new_symbols() {
    let mut text = String::new();
    for group in 0..100 {
        let names = (0..40).map(|variable| format!("@v{group}.{variable}"));
        let stores: String = names.clone().map(|name| format!("store i8 1, ptr {name}\n")).collect();
        text.extend(names.map(|name| format!("{name} = global i8 0\n")));
        text.extend((0..8).map(|member| format!("define void @f{}() {{ {stores} ret void }}\n", 8 * group + member)));
    }
    let calls: String = (0..800).map(|function| format!("call void @f{function}()\n")).collect();
    text += &format!("define i32 @main() {{ {calls} ret i32 0 }}");
    // At this level, a link that failed is not tried again.
    let line = "for run in $(seq 10); do $JIT --threads 8 --speculate all -O0 p.ll || exit; done";
    Scratch::with(&[("p.ll", &text)]).must(line);
}
