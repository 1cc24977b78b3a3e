//! `compare`. Its statistics have tests of their own, on made-up times.

use crate::support::{Scratch, text};
use serde_json::{Value, json};

const COMPARE: &str = "hotcold compare --rounds 2 --json";

/// Scripts stand in for programs, since they are easily made to differ.
fn scripts(bodies: &[(&str, &str)]) -> Scratch {
    let scratch = Scratch::new();
    for (name, body) in bodies {
        scratch.write(name, format!("#!/bin/sh\n{body}\n"));
    }
    scratch.must("chmod +x *");
    scratch
}

fn differences(scratch: &Scratch, arguments: &str) -> Vec<Value> {
    let (status, printed) = scratch.behaviour(&format!("{COMPARE} {arguments}"));
    let summary: Value = serde_json::from_str(&printed).unwrap();
    let found: Vec<_> =
        summary["results"].as_array().unwrap().iter().map(|result| result["difference"].clone()).collect();
    assert_eq!(status, Some(found.iter().any(Value::is_string).into()));
    found
}

#[test]
fn an_optimized_file_or_set_is_timed_in_either_way() {
    let scratch = Scratch::new();
    scratch.must("gcc -O2 -pthread $PROGRAMS/trainee.c -o prog && mkdir tmp");
    scratch.must("hotcold optimize prog -o prog.fast -- ./prog plain && hotcold optimize -o fast -- ./prog plain");
    for (arguments, clock) in [
        ("prog prog.fast -- ./prog plain", "elapsed"),
        ("prog prog.fast --side-by-side -- {} plain", "processor"),
        ("fast --side-by-side -- ./prog plain", "processor"),
    ] {
        let summary = scratch.json(&format!("TMPDIR=tmp {COMPARE} {arguments}"));
        let result = &summary["results"][0];
        let figures = [&result["interval"][0], &result["speedup"], &result["interval"][1]].map(Value::as_f64);
        assert!(figures.is_sorted() && figures[1] > Some(0.0), "{summary}");
        assert_eq!((&summary["clock"], result["speedups"].as_array().unwrap().len()), (&json!(clock), 2));
        assert_eq!(summary["compared"], json!(["standard output", "standard error"]));
    }
    assert_eq!(scratch.must("ls -A tmp"), "");
}

#[test]
fn each_kind_of_difference_is_found_and_shown() {
    let scratch = scripts(&[
        ("original", "echo a; echo b; echo c > made"),
        ("same", "printf 'a\\nb\\n'; echo c > made"),
        ("output", "echo a; echo B; echo c > made"),
        ("error", "echo a; echo b; echo c > made; echo oops >&2"),
        ("file", "echo a; echo b; echo C > made"),
        ("crash", "kill -SEGV $$"),
    ]);
    let expected = json!([
        null,
        r#"in standard output, line 2 has "B\n" in place of "b\n""#,
        r#"in standard error, line 1 has "oops\n" in place of """#,
        r#"in made, line 1 has "C\n" in place of "c\n""#,
        "it ends with signal: 11 (SIGSEGV), not exit status: 0",
    ]);
    let arguments = "original same output error file crash --output-file made -- sh -c 'ulimit -c 0; exec ./original'";
    assert_eq!(json!(differences(&scratch, arguments)), expected);
    assert!(differences(&scratch, "original output --side-by-side -- {}")[0].is_string());
}

#[test]
fn what_varies_by_itself_is_not_blamed_on_the_optimized_file() {
    let scratch = scripts(&[("original", "echo $$; echo $$ >&2; exit 4")]);
    let summary = scratch.json(&format!("{COMPARE} original original -- {{}}"));
    assert_eq!(summary["not_compared"], json!(["standard output", "standard error"]));
    assert_eq!(summary["exit_status"], 4);
}

#[test]
fn every_run_gets_all_of_standard_input() {
    let scratch = scripts(&[("original", "cksum"), ("expected", "seq 100000 | cksum")]);
    scratch.must("seq 100000 > numbers");
    for feed in ["seq 100000 |", "< numbers"] {
        let summary = scratch.json(&format!("{feed} {COMPARE} original expected --side-by-side -- ./original"));
        assert_eq!(summary["not_compared"], json!([]));
    }
}

#[test]
fn a_command_that_proves_nothing_is_refused() {
    let scratch = scripts(&[("original", "true"), ("other", "true")]);
    for (command, cause) in [
        ("./other", "never ran original"),
        ("sh -c 'test -e made || ./original > made'", "only at first"),
        ("sh -c './original; mkdir once'", "the same work each time"),
        ("no-such-command", "cannot run no-such-command"),
    ] {
        let output = scratch.run(&format!("{COMPARE} original other -- {command}"));
        assert!(output.status.code() == Some(1) && text(&output.stderr).contains(cause), "{}", text(&output.stderr));
    }
    scratch.refuses("hotcold compare original -- true", &["name the optimized file"]);
}

#[test]
fn each_file_of_a_set_must_be_used_in_all_runs_or_in_none() {
    let scratch = Scratch::new();
    scratch.must("gcc -O2 -pthread $PROGRAMS/trainee.c -o one && cp one two");
    scratch.must("hotcold optimize -o fast -- sh -c './one plain; ./two plain'");
    for (rest, status, cause) in
        [("true", 0, "does not use"), ("test -e made || ./two plain > made", 1, "only at first")]
    {
        let output = scratch.run(&format!("{COMPARE} fast -- sh -c './one plain; {rest}'"));
        let said = text(&output.stderr);
        assert!(output.status.code() == Some(status) && said.contains(cause) && said.contains("/two"), "{said}");
    }
}

#[test]
fn a_signal_ends_the_runs_and_leaves_no_copies() {
    let scratch = scripts(&[("original", "touch ready; exec sleep 100")]);
    let left = scratch.must(
        "mkdir tmp; TMPDIR=tmp hotcold compare original original -- ./original &
         until test -e ready; do sleep 0.02; done; kill $!; ! wait $! && ls -A tmp",
    );
    assert_eq!(left, "");
}
