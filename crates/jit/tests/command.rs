//! The command's options, outputs and messages.

mod common;

use common::{CHAIN, COMPILER, MODES, Outcome, Scratch, amount, expect_message, figure};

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
  system("for at in $(sh compiler.sh); do for i in 1 2 3; do"
         " while grep -qs '^State:.[RD]' $at/task/*/status; do sleep 0.01; done; done; done");
  late();
  if (argc > 5) rare();
  table[argc - 1]();
}"#;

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
    let scratch = Scratch::with(&[("p.c", PATIENT), COMPILER]);
    scratch.must("clang-22 -O1 -c -emit-llvm p.c && $JIT --record record p.bc");
    assert_eq!(scratch.read("record"), "# hotcold-jit record 2\nmain\nlate\ndeep\nin_table\n");
    let jobs = |mode: &str| {
        scratch.must(&format!("$JIT --no-cache --threads 1 --trace trace {mode} p.bc"));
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
fn libraries_use_the_programs_symbols() {
    let scratch = Scratch::with(&[
        (
            "main.c",
            "int base = 30, seen; void hook(void) { seen = 4; } int sum(void); int main() { return sum() + seen; }",
        ),
        (
            "other.c",
            "extern int base; void hook(void); int sum(void) { return base + 8; } __attribute__((constructor)) void start(void) { hook(); }",
        ),
    ]);
    scratch.must("clang-22 -c -emit-llvm main.c && mkdir 'a b' && clang-22 -shared -fPIC other.c -o 'a b/libother.so'");
    for line in ["$JIT --dlopen 'a b/libother.so' main.bc", "LD_LIBRARY_PATH='a b' $JIT --dlopen libother.so main.bc"] {
        assert_eq!(scratch.run(line).status, Some(42), "{line}");
    }
}

#[test]
fn damaged_bitcode_gets_a_message_and_no_signal() {
    // Whatever the damage makes of `spare`, running `main` cannot crash.
    let scratch = Scratch::with(&[(
        "p.c",
        "struct pair { int a; double b; } pairs[3] = {{1, 2}}; int main(void) { return 0; }
        int spare(int n) { int sum = 0; while (n--) sum += pairs[n % 3].a * pairs[n & 1].b; return sum; }",
    )]);
    scratch.must("clang-22 -O1 -c -emit-llvm p.c");
    let (sound, mut refused) = (std::fs::read(scratch.path("p.bc")).unwrap(), 0);
    for at in (4..sound.len()).step_by(sound.len() / amount("HOTCOLD_JIT_DAMAGE", 100).min(sound.len())) {
        let mut damaged = sound.clone();
        damaged[at] ^= 0x55;
        std::fs::write(scratch.path("damaged.bc"), damaged).unwrap();
        let outcome = scratch.run("ulimit -v 2000000; $JIT --no-cache --threads 1 --speculate all damaged.bc");
        assert!(outcome.status.is_some_and(|status| status < 128), "byte {at}: {outcome:?}");
        assert!(outcome.err.is_empty() || outcome.err.starts_with("hotcold-jit: "), "byte {at}: {outcome:?}");
        refused += usize::from(!outcome.err.is_empty());
    }
    assert!(refused > 10);
}

#[test]
fn the_compiler_ends_with_the_program_and_is_missed_if_it_ends_before() {
    let scratch = Scratch::with(&[
        COMPILER,
        (
            "p.c",
            "int system(char *); __attribute__((noinline)) int late(void) { return system(0); } int main(int n, char **v) { system(v[1]); return late(); }",
        ),
    ]);
    scratch.must("clang-22 -O1 -c -emit-llvm p.c");
    let gone = "while [ -n \"$(sh compiler.sh)\" ]; do sleep 0.01; done";
    for ending in ["true", "'kill -KILL $PPID'"] {
        scratch.must(&format!("$JIT --no-cache p.bc {ending}; {gone}"));
    }
    let signal = |name| format!("--no-cache --speculate none p.bc 'kill -{name} $(basename $(sh compiler.sh))'");
    assert_eq!(scratch.run(&format!("$JIT {}; {gone}", signal("TERM"))).err, "");
    expect_message(&scratch, &signal("KILL"), &["the compiler's process has ended"]);
}

#[test]
fn a_program_that_adopts_orphans_does_not_get_the_compiler() {
    let scratch = Scratch::with(&[
        ("p.c", "int wait(int *); int main() { return wait(0) == -1 ? 0 : 1; }"),
        (
            "reaper.c",
            "#include <sys/prctl.h>\n#include <unistd.h>\nint main(int n, char **v) { prctl(PR_SET_CHILD_SUBREAPER, 1); return execv(v[1], v + 1); }",
        ),
    ]);
    scratch.must("clang-22 -c -emit-llvm p.c && clang-22 reaper.c -o reaper && ./reaper $JIT p.bc");
}

/// The first process of a container, which waits only for its own child and then counts the others.
const CARELESS_INIT: &str = r#"
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>
int main(int n, char **v) {
  int status, child = fork();
  if (child == 0) execvp(v[1], v + 1);
  waitpid(child, &status, 0);
  int left = 0;
  while (wait(0) > 0) left++;
  printf("status %d, orphans %d\n", WEXITSTATUS(status), left);
}"#;

#[test]
fn a_run_in_a_container_leaves_no_zombie() {
    // The stream's function is first called in the flush that follows all exit handlers, and the
    // thread goes on to need code while the compiler ends.
    let program = r#"
        #define _GNU_SOURCE
        #include <pthread.h>
        #include <stdio.h>
        #include <sys/wait.h>
        #include <unistd.h>
        static int ends[2];
        __attribute__((noinline)) static void *late(void) { for (;;) pause(); }
        static void *thread(void *byte) { read(ends[0], byte, 1); usleep(300); return late(); }
        static ssize_t put(void *c, const char *text, size_t n) { write(ends[1], "", 1); return write(1, text, n); }
        int main(void) {
          static char byte;
          pthread_t id;
          pipe(ends);
          pthread_create(&id, 0, thread, &byte);
          fprintf(fopencookie(0, "w", (cookie_io_functions_t){.write = put}), "children %d\n", wait(0));
          return 7;
        }"#;
    let scratch = Scratch::with(&[("init.c", CARELESS_INIT), ("p.c", program), ("bad.ll", "nonsense")]);
    let unshare = "unshare --map-root-user --pid --fork --mount-proc";
    if scratch.run(&format!("{unshare} true")).status != Some(0) {
        return eprintln!("skipped: namespaces are refused");
    }
    scratch.must("clang-22 init.c -o init && clang-22 -w -c -emit-llvm p.c");
    let run = |command: &str| scratch.must(&format!("{unshare} ./init {command}")).out;
    for options in ["--speculate none", "", ""] {
        assert_eq!(run(&format!("$JIT {options} p.bc")), "children -1\nstatus 7, orphans 0\n");
    }
    assert_eq!(run("$JIT bad.ll"), "status 1, orphans 0\n");
    // These outlive their parents or execute themselves again, and so must keep their compiler.
    for name in ["alone_in_process.c", "adopts_orphans_and_starts_again.c"] {
        let modules = scratch.build(&common::in_crate("tests/programs").join(name));
        let [native, compiled] = ["./prog".into(), format!("$JIT --speculate none {modules}")]
            .map(|command| run(&format!("env --block-signal=CHLD {command}")));
        assert_eq!(native.split("orphans").next(), compiled.split("orphans").next());
    }
}

#[test]
fn what_an_image_cannot_mean_is_refused() {
    for (source, parts) in [
        ("extern char etext; int main() { return (char *)main > &etext; }", ["`etext`", "not supported"]),
        ("extern char _end __attribute__((weak)); int main() { return !&_end; }", ["`_end`", "not supported"]),
        (
            r#"asm(".if 0; .macro nop; ud2; .endm; .endif"); int main() { asm("nop"); }"#,
            ["macro `nop`", "not supported"],
        ),
    ] {
        let scratch = Scratch::with(&[("p.c", source)]);
        scratch.must("clang-22 -c -emit-llvm p.c");
        expect_message(&scratch, "p.bc", &parts);
    }
}

#[test]
fn libraries_load_where_sigchld_is_ignored() {
    Scratch::with(&[("p.ll", CHAIN)]).must("env --ignore-signal=CHLD $JIT --dlopen libm.so.6 p.ll");
}

#[test]
fn preinitializers_run_before_the_constructors_of_libraries() {
    let scratch = Scratch::with(&[
        ("l.c", "int order; __attribute__((constructor)) static void second(void) { order = 10 * order + 2; }"),
        (
            "p.c",
            r#"extern int order; static void first(void) { order = 10 * order + 1; }
            __attribute__((section(".preinit_array"), used)) static void (*const early)(void) = first;
            int main() { return order; }"#,
        ),
    ]);
    scratch.must("clang-22 -shared -fPIC l.c -o l.so && clang-22 -c -emit-llvm p.c && clang-22 p.c ./l.so -o prog");
    assert_eq!(["./prog", "$JIT --dlopen ./l.so p.bc"].map(|line| scratch.run(line).status), [Some(12); 2]);
}

#[test]
fn debuggers_and_profilers_get_names_and_lines() {
    let scratch = Scratch::with(&[(
        "p.c",
        "volatile int other; static inline void inlined(volatile int *cell) {\n  other = 1, *cell = 1;\n}
        __attribute__((noinline)) static int inner(int *cell) {\n  inlined(cell);\n  return *cell;\n}
        int main(int count, char **words) {\n  return 1 + inner(count > 1 ? 0 : &count);\n}",
    )]);
    scratch.must("clang-22 -g -O1 -c -emit-llvm p.c");
    let gdb = |commands: &str, arguments: &str| {
        scratch
            .run(&format!("gdb -nx -q -batch -ex 'set breakpoint pending on' {commands} --args $JIT {arguments}"))
            .out
    };
    for mode in ["", "", "--no-quick-tier"] {
        let out = gdb("-ex run -ex bt", &format!("{mode} p.bc crash"));
        for frame in ["inlined () at p.c:2", "inner () at p.c:5", "main () at p.c:9"] {
            assert!(out.contains(frame), "{mode}: no {frame} in {out}");
        }
    }
    let out = gdb("-ex 'break p.c:9' -ex 'break p.c:6' -ex run -ex continue -ex continue", "--speculate none p.bc");
    assert!(out.contains("main () at p.c:9") && out.contains("inner () at p.c:6") && out.contains("code 02"), "{out}");

    scratch.run("$JIT --jitdump . p.bc; cat jit-*.dump > dump");
    let dump = std::fs::read(scratch.path("dump")).unwrap();
    let has = |part: &[u8]| dump.windows(part.len()).any(|window| window == part);
    assert!(dump.starts_with(b"DTiJ") && has(b"inner\0") && has(b"\x02\0\0\0\0\0\0\0p.c\0"));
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
    let line = "for run in $(seq 10); do $JIT --no-cache --threads 8 --speculate all -O0 p.ll || exit; done";
    Scratch::with(&[("p.ll", &text)]).must(line);
}
