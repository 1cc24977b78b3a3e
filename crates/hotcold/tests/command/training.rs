//! Training as it happens outside a laboratory.

use crate::support::Scratch;
use hotcold_ids::InputAddr;
use hotcold_profile::Profile;

fn built() -> Scratch {
    let scratch = Scratch::new();
    scratch.must("gcc -O2 -pthread $PROGRAMS/trainee.c -o prog");
    scratch
}

fn instrumented() -> Scratch {
    let scratch = built();
    scratch.must("hotcold instrument prog -o counting --profile p");
    scratch
}

/// How often the profile says that `work` was entered.
pub fn work_count(scratch: &Scratch, file: &str, profile: &str) -> u64 {
    let address = u32::from_str_radix(scratch.must(&format!("nm {file} | sed -n 's/ T work$//p'")).trim(), 16).unwrap();
    Profile::parse(&scratch.read(profile))
        .unwrap()
        .arrivals
        .iter()
        .find(|arrival| arrival.at == InputAddr::new(address))
        .map_or(0, |arrival| arrival.count)
}

#[test]
fn every_run_adds_to_the_profile_however_it_ends() {
    let scratch = instrumented();
    for (runs, mode) in (1..).zip(["plain", "killed", "fork", "sandbox"]) {
        assert_eq!(
            scratch.behaviour(&format!("./counting {mode}; echo $?")),
            scratch.behaviour(&format!("./prog {mode}; echo $?"))
        );
        assert_eq!(work_count(&scratch, "prog", "p"), 1000 * runs, "{mode}");
    }
}

#[test]
fn racing_processes_and_threads_behave_and_count() {
    let scratch = instrumented();
    let twenty = |file: &str| scratch.must(&format!("for n in $(seq 20); do ./{file} threads & done; wait"));
    assert_eq!(twenty("counting"), twenty("prog"));
    assert!((1000..=80_000).contains(&work_count(&scratch, "prog", "p")));
}

#[test]
fn a_library_counts_after_its_program_enters_a_sandbox() {
    let scratch = Scratch::new();
    scratch.must("gcc -O2 -fPIC -shared -DLIBRARY $PROGRAMS/trainee.c -o libwork.so");
    scratch.must("gcc -O2 -pthread -DUSES_LIBRARY $PROGRAMS/trainee.c -L. -lwork -Wl,-rpath,.,-z,now -o prog");
    scratch.must("hotcold optimize libwork.so -o out -- ./prog sandbox");
    assert_eq!(work_count(&scratch, "libwork.so", "out.profile"), 1000);
}

#[test]
fn a_missing_foreign_or_short_profile_is_left_alone() {
    let scratch = instrumented();
    let expected = scratch.must("./prog plain");
    for change in
        ["truncate -s 5000 p", "rm p && hotcold instrument /usr/bin/true -o other --profile p", "echo text > p"]
    {
        scratch.must(change);
        let before = scratch.read("p");
        assert_eq!(scratch.must("./counting plain"), expected);
        assert_eq!(scratch.read("p"), before, "{change}");
    }
    assert_eq!(scratch.must("rm p && ./counting plain && mkfifo p && ./counting plain"), expected.repeat(2));
}

#[test]
fn a_profile_may_be_replaced_during_a_run() {
    let scratch = instrumented();
    assert_eq!(
        scratch.must("./counting system 'mv p old && hotcold instrument prog -o again --profile p > /dev/null'"),
        scratch.must("./prog system true")
    );
    assert_eq!((work_count(&scratch, "prog", "old"), work_count(&scratch, "prog", "p")), (2000, 0));
}

#[test]
fn a_disk_that_fills_up_does_not_stop_the_counting() {
    let scratch = built();
    let script =
        "mkdir small; mount -t tmpfs -o size=256k none small; hotcold instrument prog -o counting --profile small/p >&2
                  cat /dev/zero > small/filler; ./counting plain && cp small/p p";
    assert_eq!(
        scratch.must(&format!("unshare --map-root-user --mount bash -c '{script}'")),
        scratch.must("./prog plain")
    );
    assert_eq!(work_count(&scratch, "prog", "p"), 1000);
}

#[test]
fn the_command_is_unchanged_and_only_the_summary_is_on_standard_output() {
    let scratch = built();
    for command in ["sh -c 'cd /; $OLDPWD/prog plain'", "{} plain"] {
        let summary = scratch.json(&format!("hotcold optimize prog -o out --json -- {command}"));
        for key in
            ["functions_profiled", "functions_rewritten", "fragments", "hot_bytes", "cold_bytes", "executed_share"]
        {
            assert!(summary[key].as_f64() > Some(0.0), "{key}");
        }
        assert_eq!(work_count(&scratch, "prog", "out.profile"), 1000);
    }
    assert_eq!(scratch.must("ls -A"), "out\nout.profile\nprog\n");
}

#[test]
fn it_works_for_a_user_who_is_not_root_and_for_a_command_that_changes_user() {
    let scratch = built();
    let is_root = rustix::process::geteuid().is_root();
    let as_user = if is_root { "setpriv --reuid 65534 --regid 65534 --clear-groups" } else { "" };
    scratch.must("chmod 777 . && cp $(command -v hotcold) .");
    scratch.must(&format!("{as_user} ./hotcold optimize prog -o first -- ./prog plain && ./hotcold optimize prog -o second -- {as_user} ./prog plain"));
    assert_eq!(["first.profile", "second.profile"].map(|profile| work_count(&scratch, "prog", profile)), [1000; 2]);
}

#[test]
fn a_failed_or_idle_command_leaves_the_profile_and_no_output() {
    let scratch = built();
    scratch.refuses("hotcold optimize prog -o out -- sh -c './prog plain; exit 3'", &["failed", "3", "out.profile"]);
    assert_eq!(work_count(&scratch, "prog", "out.profile"), 1000);
    scratch.refuses("hotcold optimize prog -o out -- true", &["never ran prog"]);
    scratch.refuses("hotcold optimize prog -o out -- no-such-command", &["cannot run no-such-command"]);
}

#[test]
fn a_signal_that_would_end_hotcold_leaves_the_profile() {
    let scratch = built();
    for signal in ["TERM", "USR2", "XCPU"] {
        let command = format!("bash -c './prog plain; kill -s {signal} $PPID; exec sleep 99'");
        scratch.refuses(&format!("rm -f p; hotcold optimize prog -o out --profile p -- {command}"), &["terminated"]);
        assert_eq!(work_count(&scratch, "prog", "p"), 1000, "{signal}");
    }
}

#[test]
fn a_server_ends_its_training_by_an_interrupt() {
    let scratch = built();
    for whom in ["$!", "-- -$!"] {
        scratch.must(&format!(
            "set -m; rm -f ready out; hotcold optimize prog -o out -- ./prog serve &
             until test -e ready; do sleep 0.05; done; kill -INT {whom}; wait $! && ./out plain"
        ));
    }
}

#[test]
fn no_profile_can_steer_the_output_into_wrong_code() {
    let scratch = Scratch::trained("g++ -O2 $PROGRAMS/calls.cpp -DALONE", "100");
    let (honest, expected) = (scratch.read("p"), scratch.must("./prog 2000"));
    let functions: Vec<u64> =
        Profile::parse(&honest).unwrap().arrivals.iter().map(|arrival| arrival.at.into()).collect();
    let mut random = crate::bad_input::Random(1);
    for _ in 0..20 {
        let mut forged = honest.clone();
        for word in &mut forged[honest.len() - 4096..].as_chunks_mut().0[hotcold_profile::RESERVED_WORDS as usize..] {
            let function = functions[random.below(functions.len())];
            *word = [0, 1, function, function, function + 1, u64::MAX >> 1, u64::MAX][random.below(7)].to_le_bytes();
        }
        scratch.write("forged", forged);
        assert_eq!(scratch.must("hotcold rewrite prog --profile forged -o out > /dev/null && ./out 2000"), expected);
    }
}

#[test]
fn a_command_inherits_an_ignored_sigpipe_and_a_blocked_sigchld() {
    let scratch = built();
    scratch.must("cp /usr/bin/grep . && hotcold optimize -o set --min-share 0 -- ./prog plain");
    let show = "./grep -E '^Sig(Blk|Ign)' /proc/self/status";
    let settings = |line: String| -> Vec<u64> {
        let both = 1 << (libc::SIGPIPE - 1) | 1 << (libc::SIGCHLD - 1);
        let said = scratch.must(&line);
        let masks = said.lines().filter_map(|line| u64::from_str_radix(line.split_once(":\t")?.1, 16).ok());
        masks.map(|mask| mask & both).collect()
    };
    for (start, expected) in [("env", [0, 0]), ("env --ignore-signal=PIPE --block-signal=CHLD", [1 << 16, 1 << 12])] {
        assert_eq!(settings(format!("{start} hotcold run set -- {show}")), expected);
        assert_eq!(settings(format!("{start} hotcold optimize grep -o out -- {show}")), expected);
    }
}

#[test]
fn ctrl_c_does_not_make_a_success_of_a_terminated_training() {
    let scratch = built();
    // Whether or not Ctrl-C is forwarded, it is sent to hotcold before the script ends.
    scratch.write(
        "script",
        "trap 'kill -INT $PPID; sleep 0.2; exit' TERM; ./prog plain; kill $PPID; while :; do sleep 0.02; done",
    );
    scratch.refuses("hotcold optimize prog -o out -- sh script", &["terminated"]);
}
