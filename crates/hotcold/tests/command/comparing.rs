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
fn an_output_file_counts_only_if_the_run_itself_wrote_it() {
    let scratch = scripts(&[("original", "echo c > made"), ("idle", "true"), ("touching", "touch made")]);
    let found = differences(&scratch, "original original idle touching --output-file made -- ./original");
    assert_eq!(
        json!(found),
        json!([null, "in made, it writes nothing", r#"in made, line 1 has "" in place of "c\n""#])
    );
    // A file that was there before is never removed.
    scratch.write("made", "c\n");
    assert_eq!(differences(&scratch, "original idle --output-file made -- ./original"), ["in made, it writes nothing"]);
    let said = text(&scratch.run(&format!("{COMPARE} idle original --output-file made -- ./idle")).stderr);
    assert!(said.contains("made: the command does not write it") && scratch.read("made") == b"c\n", "{said}");
}

#[test]
fn a_faster_file_is_recommended_only_on_evidence() {
    // Whether the gain is certain depends on the machine, but the doubts do not.
    for (body, options, doubt) in [
        ("echo 42", "", None),
        ("echo $$; echo 42 > made", "--output-file made", None),
        ("true", "", Some("no result was compared")),
        ("echo $$; echo banner >&2", "", Some("no result was compared")),
        ("echo 42; echo $$ > made", "--output-file made", Some("differs from run to run")),
        ("echo usage; exit 2", "", Some("fails on the original too")),
    ] {
        let scratch = scripts(&[("original", &format!("sleep 0.06; {body}")), ("quick", body)]);
        let summary = scratch.json(&format!("{COMPARE} original quick {options} -- ./original"));
        let (result, doubts) = (&summary["results"][0], summary["doubts"].to_string());
        assert!(doubt.map_or(doubts == "[]", |doubt| doubts.contains(doubt)), "{body}: {summary}");
        assert_eq!(result["recommended"], doubt.is_none() && result["verdict"] == "faster", "{body}: {summary}");
    }
}

#[test]
fn a_program_that_does_not_start_is_refused_even_behind_a_script() {
    let scratch = scripts(&[("failing", "echo no configuration >&2; exit 1")]);
    scratch.write("main.c", "int main(void) { return 0; }");
    scratch
        .must("gcc -shared main.c -o libgone.so && gcc main.c -Wl,--no-as-needed -L. -lgone -o prog && rm libgone.so");
    for (arguments, cause) in [
        ("prog prog -- ./prog", "does not start"),
        ("prog prog -- sh -c './prog 2>&1 | cat'", "does not start"),
        ("failing failing -- ./failing", "no configuration"),
    ] {
        let output = scratch.run(&format!("{COMPARE} {arguments}"));
        let said = text(&output.stderr);
        assert!(output.status.code() == Some(1) && output.stdout.is_empty() && said.contains(cause), "{said}");
    }
}

#[test]
fn work_that_the_command_does_not_wait_for_is_noticed() {
    let scratch = Scratch::new();
    scratch.must("cp /bin/sleep server && gcc -O2 $PROGRAMS/unseen.c -o worker");
    let output = scratch.run(&format!(
        "{COMPARE} server server -- sh -c 'setsid ./server 100 & echo $! > pid'; status=$?; kill $(cat pid); exit $status"
    ));
    let said = text(&output.stderr);
    assert!(output.status.code() == Some(1) && said.contains("daemon") && said.contains("(server)"), "{said}");
    let summary =
        scratch.json(&format!("{COMPARE} worker worker --side-by-side -- sh -c '(./worker 1 100000000 0 &) | cat'"));
    assert!(
        summary["doubts"].to_string().contains("does not wait for")
            && summary["results"][0]["verdict"] == "cannot tell",
        "{summary}"
    );
}

/// hotcold gets a clock that moves only when the command says so, which leaves nothing to chance.
#[test]
fn a_command_that_runs_for_a_fixed_time_is_told_from_one_that_works() {
    // The sixth run is the one among busy threads.
    let slowed = "printf . >> seconds; test $(wc -c < seconds) -lt 6 || printf .. >> seconds";
    for (body, busy, doubt) in [
        ("printf . >> seconds", 1, Some("runs for a fixed time")),
        ("printf . >> seconds", 0, Some("nearly only waits")),
        (slowed, 1, None),
    ] {
        let scratch = scripts(&[("original", &format!("{body}; echo 42"))]);
        scratch.must(&format!("gcc -shared -fPIC -DBUSY_SECONDS={busy} $PROGRAMS/fake_clock.c -o clock.so"));
        let summary = scratch.json(&format!("LD_PRELOAD=$PWD/clock.so {COMPARE} original original -- ./original"));
        let doubts = summary["doubts"].to_string();
        assert!(doubt.map_or(doubts == "[]", |doubt| doubts.contains(doubt)), "{body}: {summary}");
        assert_eq!(summary["original_seconds"], 1.0);
    }
}

#[test]
fn the_number_of_runs_is_said_beforehand() {
    let scratch = scripts(&[("original", "echo >> runs")]);
    let said = text(&scratch.run(&format!("{COMPARE} original original -- ./original")).stderr);
    assert!(said.starts_with("hotcold: the command will run 5 or 6 times"), "{said}");
    let last = said.lines().rfind(|line| line.contains("will run")).unwrap();
    assert!(last.split(' ').any(|word| word == scratch.read("runs").len().to_string()), "{said}");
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
