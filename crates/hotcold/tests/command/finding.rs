//! `optimize` without a FILE, and `run`.

use crate::support::{Scratch, text};
use serde_json::Value;

/// `./prog` spends its time in `libwork.so`, and `./prog N` repeats its work N times.
const PROGRAM: &str =
    "#define _GNU_SOURCE\n#include <dlfcn.h>\n#include <stdlib.h>\n#include <stdio.h>\n#include <string.h>
    unsigned work(unsigned);
    int main(int count, char **words) {
      Dl_info library;
      char original[64];
      if (*words[1] == 'w' && dladdr(work, &library) && fread(original, 64, 1, fopen(\"header\", \"r\")))
        return printf(\"%d\\n\", memcmp(library.dli_fbase, original, 64) != 0) < 0;
      unsigned sum = 0;
      for (long i = 0, end = atol(words[1]); i < end; i++) sum += work(sum + i);
      return printf(\"%u\\n\", sum) < 0;
    }";
/// Prints 1 if the library that a process gets is hotcold's.
const IS_OPTIMIZED: &str = "./prog which";

fn built() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("prog.c", PROGRAM);
    scratch.must("gcc -O2 -fPIC -shared -DLIBRARY $PROGRAMS/trainee.c -o libwork.so && head -c 64 libwork.so > header");
    scratch.must("gcc -O2 prog.c -L. -lwork '-Wl,-rpath,$ORIGIN' -o prog");
    scratch
}

fn optimized() -> Scratch {
    let scratch = built();
    scratch.must("hotcold optimize -o fast --min-share 50 -- ./prog 50000");
    scratch
}

fn names(summary: &Value, key: &str) -> Vec<String> {
    let name = |file: &Value| file["original"].as_str().unwrap().rsplit('/').next().unwrap().to_owned();
    summary[key].as_array().unwrap().iter().map(name).collect()
}

/// What runs a command as a user who is not root, with this folder's copy of hotcold.
fn as_user(scratch: &Scratch) -> &'static str {
    scratch.must("chmod 777 . && cp $(command -v hotcold) .");
    if rustix::process::geteuid().is_root() { "setpriv --reuid 65534 --regid 65534 --clear-groups" } else { "" }
}

#[test]
fn the_busy_library_is_found_in_a_grandchild_however_short_the_run() {
    let scratch = built();
    scratch.must("gcc -O2 $PROGRAMS/refuse.c -o refuse");
    let user = as_user(&scratch);
    for (kernel, repeats) in [("", 50_000), ("./refuse perf", 50_000), ("./refuse perf", 3_000_000)] {
        let command = format!("sh -c '(./prog {repeats}); true'");
        let summary =
            scratch.json(&format!("{user} {kernel} ./hotcold optimize -o fast --min-share 40 --json -- {command}"));
        assert_eq!(names(&summary, "files"), ["libwork.so"], "{kernel}");
        assert_eq!(scratch.must("ls -A fast"), "hotcold.json\nlibwork.so\nlibwork.so.profile\n");
    }
    assert_eq!(scratch.must(&format!("{user} ./hotcold run fast --threads 2 -- {IS_OPTIMIZED}")), "1\n");
    assert_eq!(scratch.must(&format!("{user} ./hotcold run fast -- ./prog 777")), scratch.must("./prog 777"));
    assert_eq!(scratch.behaviour(IS_OPTIMIZED).1, "0\n");
}

#[test]
fn both_runs_are_announced_and_get_the_same_input() {
    let scratch = built();
    let optimize = "hotcold optimize -o fast --min-share 50 -- sh -c 'read n; echo $n >&2; ./prog $n > /dev/null'";
    for line in [
        format!("echo 50000 | {optimize}"),
        format!("yes 50000 | {optimize}"),
        format!("printf 'skipped\\n50000\\n' > file; {{ read first; {optimize}; }} < file"),
        format!("mkfifo pipe; exec 3<> pipe; echo 50000 >&3; {optimize} <&3"),
    ] {
        let output = scratch.run(&line);
        let said = text(&output.stderr);
        assert!(output.status.success() && said.lines().next().unwrap().contains("twice"), "{line}: {said}");
        assert_eq!(said.lines().filter(|line| *line == "50000").count(), 2, "{line}");
    }
}

#[test]
fn a_traced_command_keeps_its_signals_threads_and_daemons() {
    let scratch = Scratch::new();
    scratch.must("gcc -O2 $PROGRAMS/refuse.c -o refuse && gcc -O2 -pthread $PROGRAMS/trainee.c -o prog && mkfifo gate");
    scratch.write(
        "script",
        "trap 'echo caught' USR1; kill -USR1 $$; ./prog threads; ./prog killed; echo $?
         sh -c 'kill -STOP $$; echo continued' &
         until grep -q '^State:.[tT]' /proc/$!/status; do :; done; echo stopped
         while kill -CONT $!; do sleep 0.01; done",
    );
    let expected = scratch.must("bash script");
    let printed = scratch.must("./refuse perf hotcold optimize -o fast --min-share 30 -- bash script");
    assert!(printed.starts_with(&expected.repeat(2)), "{printed}");

    let daemon = "mkdir once && { (read word < gate; echo $word > gate) > /dev/null 2>&1 & }; true";
    scratch.must(&format!("./refuse perf hotcold optimize -o fast --min-share 30 -- bash -c '{daemon}'"));
    assert_eq!(scratch.must("echo alive > gate; cat gate"), "alive\n");
}

#[test]
fn an_interrupt_ends_each_run_of_a_server_and_a_kill_ends_all() {
    let scratch = Scratch::new();
    scratch.must("gcc -O2 $PROGRAMS/refuse.c -o refuse && gcc -O2 -pthread $PROGRAMS/trainee.c -o prog && mkdir tmp");
    for kernel in ["", "./refuse perf"] {
        let start = format!(
            "set -m; rm -rf fast; stop() {{ until rm ready 2> /dev/null; do sleep 0.02; done; kill -$1 $!; }}
             TMPDIR=tmp {kernel} hotcold optimize -o fast -- ./prog serve &"
        );
        scratch.must(&format!("{start} stop INT; stop INT; wait $! && test -e fast/hotcold.json"));
        scratch.must(&format!("{start} stop TERM; ! wait $! && test ! -e fast"));
        assert_eq!(scratch.must("ls -A tmp"), "");
    }
}

#[test]
fn a_file_that_cannot_be_stood_in_for_is_left_with_its_reason() {
    let scratch = built();
    let expected = [
        ("cp prog other; chmod u+s other", "", "set-user-id"),
        ("cp prog other; touch .other.hmac", "", "verifies its own bytes"),
        ("hotcold rewrite prog --all-functions -o other", "", "hotcold wrote this file"),
        ("true", "rm -f other; cp -p prog other;", "the command itself makes"),
    ];
    for (before, during, reason) in expected {
        scratch.must(&format!("rm -f other .other.hmac; {before}"));
        let summary = scratch.json(&format!("hotcold optimize -o fast --json -- sh -c '{during} ./other 50000'"));
        // In so short a run, a sample may make any library of the shell's tools a candidate too.
        let other = names(&summary, "left_alone").iter().position(|name| name == "other").unwrap();
        assert!(summary["left_alone"][other]["reason"].as_str().unwrap().contains(reason), "{summary}");
    }
}

#[test]
fn a_command_that_fails_or_does_not_repeat_leaves_nothing() {
    let scratch = built();
    for (command, cause) in [
        ("sh -c 'exit 3'", "failed (exit status: 3)"),
        ("no-such-command", "cannot run no-such-command"),
        ("mkdir once", "in its second run"),
    ] {
        let output = scratch.run(&format!("hotcold optimize -o out -- {command}"));
        assert!(output.status.code() == Some(1) && text(&output.stderr).contains(cause), "{command}");
        assert!(!scratch.path("out").exists());
    }
    let said = scratch.run("hotcold optimize -o out -- sh -c 'test -e made || ./prog 3000000 > made'").stderr;
    assert!(text(&said).contains("the same work each time") && !scratch.path("out").exists(), "{}", text(&said));
    assert_eq!(scratch.behaviour("hotcold optimize -o out --skip main -- true").0, Some(2));
}

#[test]
fn a_set_replaces_only_a_set() {
    let scratch = optimized();
    scratch.refuses("hotcold optimize -o . -- touch out", &["did not put there"]);
    scratch.refuses("hotcold optimize -o prog -- touch out", &["prog", "not a folder"]);
    scratch.must("gcc -O2 prog.c -DLIBRARY $PROGRAMS/trainee.c -o alone; echo precious > fast/alone");
    scratch.run("hotcold optimize -o fast -- false");
    assert_eq!(scratch.must(&format!("hotcold run fast -- {IS_OPTIMIZED}")), "1\n");

    // Two originals have one name, and the folder of one is not UTF-8.
    scratch.must("mkdir $'\\377' && gcc -O1 prog.c -DLIBRARY $PROGRAMS/trainee.c -o $'\\377/alone'");
    scratch.must("hotcold optimize -o fast --min-share 20 -- sh -c './alone 50000; ./$0/alone 50000' $'\\377'");
    let listed = scratch.must("ls -A fast | xargs; cat fast/alone");
    assert_eq!(listed, "2-alone 2-alone.profile 3-alone 3-alone.profile alone hotcold.json\nprecious\n");
    let list: Value = serde_json::from_slice(&scratch.read("fast/hotcold.json")).unwrap();
    for member in list["files"].as_array().unwrap() {
        let original = if member["original"].is_string() { "alone" } else { "$'\\377/alone'" };
        scratch.must(&format!("hotcold check {original} fast/{}", member["optimized"]));
    }
}

#[test]
fn run_is_the_command_itself() {
    let scratch = optimized();
    assert_eq!(scratch.behaviour("echo input | hotcold run fast -- sh -c 'cat; exit 7'"), (Some(7), "input\n".into()));
    assert_eq!(scratch.must("hotcold run fast -- sh -c 'kill -USR1 $$'; kill -l $?"), "USR1\n");
    assert_eq!(scratch.must("hotcold run fast -- echo {}"), "{}\n");
    scratch.refuses("hotcold run fast -- no-such-command", &["cannot run no-such-command"]);
    // The write fails, or reaches the original.
    scratch.must("cksum fast/* > sums; ! hotcold run fast -- cp prog libwork.so || cmp prog libwork.so");
    scratch.must("cksum fast/* | cmp - sums");
    scratch.refuses("hotcold run . -- touch out", &["no optimized files"]);
}

#[test]
fn an_original_that_has_changed_is_used_as_it_is() {
    let scratch = optimized();
    let after = |change: &str| {
        let output = scratch.run(&format!("{change}; hotcold run fast -- {IS_OPTIMIZED}"));
        text(&output.stdout) + &text(&output.stderr)
    };
    assert_eq!(after("cp libwork.so kept; rm libwork.so; cp kept libwork.so"), "1\n");
    for (change, note) in [
        (
            "printf x | dd of=libwork.so bs=1 seek=$(($(wc -c < kept) - 1)) conv=notrunc status=none; touch -r kept libwork.so",
            "has changed",
        ),
        ("cp kept libwork.so; chmod u+s libwork.so", "set-user-id"),
        ("chmod u-s libwork.so; rm fast/libwork.so", "is missing"),
    ] {
        let said = after(change);
        assert!(said.starts_with("0\n") && said.contains(note), "{said}");
    }
}

#[test]
fn a_file_system_keeps_its_restrictions() {
    let scratch = optimized();
    let user = as_user(&scratch);
    let inside = if user.is_empty() { "unshare --map-root-user --mount" } else { "unshare --mount" };
    let on = |options: &str, line: &str| {
        format!("mkdir -p m; {inside} sh -c 'mount -t tmpfs -o {options} none m && cp -r fast m && {user} {line}'")
    };
    assert_eq!(scratch.must(&on("nosuid,nodev,noatime", &format!("./hotcold run m/fast -- {IS_OPTIMIZED}"))), "1\n");
    scratch.must(&on("noexec", "env TMPDIR=m ./hotcold compare prog prog --rounds 2 -- ./prog 1"));
    for line in ["run m/fast", "optimize -o m/new", "optimize prog -o m/new"] {
        scratch.refuses(&on("noexec", &format!("./hotcold {line} -- touch out")), &["noexec"]);
    }
}

#[test]
fn a_damaged_list_is_named_with_its_cause() {
    let scratch = optimized();
    let list = text(&scratch.read("fast/hotcold.json"));
    for (damaged, cause) in [
        (list[..40].to_owned(), "not a list"),
        (list.replace("\"version\": 1", "\"version\": 2"), "version 2"),
        (list.replace("\"libwork.so\"", "\"../prog\""), "damaged"),
    ] {
        scratch.write("fast/hotcold.json", damaged);
        scratch.refuses("hotcold run fast -- touch out", &["hotcold.json", cause]);
        scratch.refuses("hotcold optimize -o fast -- touch out", &["hotcold.json", cause]);
    }
}

#[test]
fn a_second_run_that_fails_or_is_ended_keeps_its_counts_beside_the_set() {
    let scratch = optimized();
    let set = scratch.must("cksum fast/*");
    let signals =
        ["TERM", "HUP", "USR1", "ALRM", "PWR", "RTMIN"].map(|name| format!("kill -s {name} $PPID; exec sleep 99"));
    for (number, ending) in ["exit 3".to_owned()].into_iter().chain(signals).enumerate() {
        let command = format!("./prog 50000; mkdir once 2> /dev/null || {{ {ending}; }}");
        let line = format!(
            "rm -rf once; env --default-signal hotcold optimize -o fast/ --min-share 50 -- bash -c '{command}'"
        );
        let output = scratch.run(&line);
        let kept = format!("fast.libwork.so.profile{}", if number == 0 { String::new() } else { format!(".{number}") });
        assert!(output.status.code() == Some(1) && text(&output.stderr).contains(&kept), "{ending}: {output:?}");
        assert_eq!(crate::training::work_count(&scratch, "libwork.so", &kept), 50_000, "{ending}");
        assert_eq!(scratch.must("cksum fast/*"), set);
    }
}

#[test]
fn counts_outlast_a_set_that_cannot_be_written() {
    let scratch = built();
    let command = "sh -c './prog 50000; mkdir once 2> /dev/null || echo damaged > fast/hotcold.json'";
    let output = scratch.run(&format!("hotcold optimize -o fast --min-share 50 -- {command}"));
    assert!(output.status.code() == Some(1) && text(&output.stderr).contains("not a list"), "{output:?}");
    assert_eq!(crate::training::work_count(&scratch, "libwork.so", "fast.libwork.so.profile"), 50_000);
}
