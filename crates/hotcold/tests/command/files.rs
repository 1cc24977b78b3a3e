//! Nothing of the user's is lost, no right is widened, and nothing is left behind.

use crate::support::{Scratch, text};
use hotcold_profile::Profile;

/// Waits until `ready` exists, which `./prog serve` creates.
const AWAIT: &str = "until test -e ready; do sleep 0.02; done";
const LITTER: &str = "find . -name '.hotcold-*'";

fn built() -> Scratch {
    let scratch = Scratch::new();
    scratch.must("gcc -O2 -pthread $PROGRAMS/trainee.c -o prog && gcc -O2 $PROGRAMS/refuse.c -o refuse && mkdir tmp");
    scratch
}

/// The count of the function that ran most: a thousand for each batch of the trainee's.
fn calls(scratch: &Scratch, profile: &str) -> u64 {
    let arrivals = Profile::parse(&scratch.read(profile)).unwrap().arrivals;
    arrivals.iter().filter(|arrival| arrival.first_run.is_some()).map(|arrival| arrival.count).max().unwrap_or(0)
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

#[test]
fn an_input_is_safe_under_any_other_path() {
    let scratch = built();
    scratch.must("mkdir in twin && cp prog in && ln in/prog linked && hotcold optimize prog -o fast --profile in/p -- ./prog plain");
    for step in [
        "rewrite in/prog --all-functions -o twin/prog",
        "rewrite in/prog --all-functions -o linked",
        "rewrite in/prog --profile in/p -o twin/p",
        "instrument prog --profile in/new -o twin/new",
        "optimize in/prog -o twin/prog -- true",
        "merge in/p -o twin/p",
        "convert prog --profile in/p -o twin/p",
    ] {
        let line = format!("unshare --map-root-user --mount sh -c 'mount --bind in twin && hotcold {step}'");
        scratch.refuses(&line, &["would destroy"]);
    }
    scratch.must("cmp prog in/prog");
}

#[test]
fn a_debug_file_replaces_only_that_of_an_output() {
    let scratch = Scratch::new();
    scratch.must(
        "gcc -O2 -g -pthread $PROGRAMS/trainee.c -o whole && objcopy --only-keep-debug whole prog.dbg
         objcopy --strip-debug --add-gnu-debuglink=prog.dbg whole prog",
    );
    let rewrite = "hotcold rewrite prog --all-functions";
    for make in ["cp whole", "cp prog.dbg", "echo text >", "hotcold rewrite whole --all-functions -o"] {
        scratch.must(&format!("{make} out.debug; cp out.debug before"));
        scratch.refuses(&format!("{rewrite} -o out"), &["out.debug", "did not write"]);
        scratch.must("cmp before out.debug");
    }
    scratch.refuses(&format!("{rewrite} -o prog.dbg"), &["would destroy"]);
    scratch.must(&format!("{rewrite} -o own && cp own.debug first && rm own && {rewrite} --split-strategy all -o own"));
    scratch.must("! cmp -s first own.debug");
}

#[test]
fn counts_survive_a_failed_training_and_a_second_instrument() {
    let scratch = built();
    scratch.must("hotcold instrument prog -o counting --profile p && ./counting plain");
    scratch.must("hotcold instrument prog -o counting --profile p && ./counting plain");
    assert_eq!(calls(&scratch, "p"), 2000);
    for command in ["./misspelled", "true", "sh -c './prog plain; false'"] {
        assert_eq!(scratch.behaviour(&format!("hotcold optimize prog -o out --profile p -- {command}")).0, Some(1));
    }
    assert_eq!([calls(&scratch, "p"), calls(&scratch, "p.1")], [2000, 1000]);

    for (step, aside, count) in [
        ("optimize prog -o out --profile p -- ./prog plain", "p.2", 2000),
        ("instrument prog -o counting --profile p --skip main", "p.3", 1000),
    ] {
        assert!(scratch.must(&format!("hotcold {step} 2>&1")).contains(aside), "{step}");
        assert_eq!(calls(&scratch, aside), count);
    }
    assert_eq!(calls(&scratch, "p"), 0);
}

#[test]
fn a_training_replaces_only_the_profile_of_the_last_training() {
    let scratch = built();
    let optimize = "hotcold optimize prog -o out -- ./prog plain";
    scratch.must("hotcold instrument prog -o counting --profile out.profile && ./counting plain && ./counting plain");
    scratch.must("touch -d yesterday out.profile && hotcold rewrite prog --profile out.profile -o out");
    scratch.must(&format!("{optimize} && {optimize} && test ! -e out.profile.2"));
    assert_eq!([calls(&scratch, "out.profile"), calls(&scratch, "out.profile.1")], [1000, 2000]);
    scratch.must(&format!("./counting plain && touch -d tomorrow out.profile && {optimize}"));
    assert_eq!(calls(&scratch, "out.profile.2"), 2000);
}

#[test]
fn no_signal_leaves_a_temporary() {
    let scratch = built();
    for (signal, whom) in [("HUP", "-$!"), ("QUIT", "$!"), ("USR1", "-$!"), ("KILL", "-$!")] {
        scratch.must(&format!(
            "set -m; rm -f ready; TMPDIR=tmp env --default-signal hotcold optimize prog -o out -- ./prog serve &
             {AWAIT}; test -n \"$({LITTER})\" && kill -{signal} -- {whom} && ! wait $! || exit
             while test -n \"$({LITTER} 2>&1)\"; do sleep 0.02; done"
        ));
        assert_eq!(calls(&scratch, "out.profile"), 1000, "{signal}");
    }
    // What is left if the janitor is killed too. The locked one is still in use.
    scratch.must("mkdir -p .hotcold-tmp-{dead/inner,live} && touch .hotcold-tmp-file");
    scratch.must("flock .hotcold-tmp-live hotcold rewrite prog --all-functions -o out");
    assert_eq!(scratch.must(LITTER), "./.hotcold-tmp-live\n");
}

#[test]
fn a_set_is_whole_after_a_kill_at_any_change_of_a_name() {
    let scratch = built();
    // Both sets have a `prog`, but of different originals.
    scratch.must("mkdir other && gcc -O1 -pthread $PROGRAMS/trainee.c -o other/prog");
    scratch.must("hotcold optimize -o earlier --min-share 50 -- other/prog plain");
    let renew = "hotcold optimize -o fast --min-share 50 -- ./prog plain";
    let mut kills = 0;
    for call in ["rename,renameat,renameat2", "linkat", "unlink"] {
        for nth in 1.. {
            let strace = format!("strace -o /dev/null -e inject={call}:signal=KILL:when={nth}");
            if scratch.run(&format!("rm -rf fast; cp -a earlier fast; {strace} {renew}")).status.success() {
                break;
            }
            kills += 1;
            let list: serde_json::Value = serde_json::from_slice(&scratch.read("fast/hotcold.json")).unwrap();
            let (original, name) = (&list["files"][0]["original"], &list["files"][0]["optimized"]);
            scratch.must(&format!("hotcold check {original} fast/{name} && test -s fast/{name}.profile"));
            scratch.must(renew);
            let names = scratch.must("ls -A fast | grep -v '^.hotcold-tmp-'");
            assert_eq!(names, "hotcold.json\nprog\nprog.profile\n", "{call} {nth}");
        }
    }
    assert!(kills > 5);
}

#[test]
fn an_output_and_its_profile_are_as_closed_as_the_input() {
    let scratch = built();
    // The folder would open every new file to another user.
    scratch.must("chmod 700 prog && setfacl -m user:4001:rx prog && mkdir open && setfacl -d -m user:4002:rwx open");
    scratch.must("cp prog plain && setfacl -b plain && chmod 750 plain");
    for input in ["prog", "plain"] {
        scratch.must(&format!(
            "rm -f open/*; hotcold optimize {input} -o open/fast -- ./{input} plain
             hotcold instrument {input} -o open/counting --profile open/p
             hotcold merge -o open/sum open/fast.profile; hotcold convert {input} --profile open/sum -o open/fdata
             hotcold llvm-bolt {input} -instrument -instrumentation-file=open/bolt -o open/carrying && open/carrying plain"
        ));
        for output in ["fast", "counting", "carrying"] {
            assert_eq!(
                scratch.must(&format!("getfacl -cn open/{output}")),
                scratch.must(&format!("getfacl -cn {input}"))
            );
        }
        assert_eq!(scratch.must("stat -c %a open/{fast.profile,p,sum,fdata,bolt}"), "600\n".repeat(5));
    }
}

#[test]
fn the_list_of_mounts_leads_no_other_user_to_a_copy() {
    let scratch = built();
    scratch.must("hotcold rewrite prog --all-functions -o fast");
    let command = "sh -c './prog plain; find . -path \"*/.hotcold-tmp-*/prog\" -execdir stat -c %a . \\; >> modes'";
    for step in ["optimize prog -o out", "compare prog fast --rounds 2"] {
        scratch.must(&format!("rm -f modes; TMPDIR=tmp unshare --map-root-user hotcold {step} -- {command}"));
        assert_eq!(scratch.must("sort -u modes"), "700\n", "{step}");
    }
}

#[test]
fn a_group_that_cannot_be_given_passes_its_rights_to_no_other() {
    // Only root can give a file to a group that its owner is not in.
    if is_root() {
        let scratch = built();
        scratch.must("chmod 777 . && cp $(command -v hotcold) . && chown 4001:4242 prog");
        for (input, output) in [("750", "700\n"), ("705", "700\n"), ("775", "755\n")] {
            let rewrite =
                "setpriv --reuid 4001 --regid 4001 --clear-groups ./hotcold rewrite prog --all-functions -o out";
            assert_eq!(scratch.must(&format!("chmod {input} prog; {rewrite} >&2 && stat -c %a out")), output);
        }
    }
}

#[test]
fn a_profile_that_is_shortened_does_not_end_the_program() {
    let scratch = Scratch::new();
    scratch.must(
        "gcc -O2 -fPIC -shared -DLIBRARY $PROGRAMS/trainee.c -o library
         gcc -O2 -pthread -DUSES_LIBRARY $PROGRAMS/trainee.c -o program -Wl,-rpath,. -L. -l:library && mv library original",
    );
    let fresh = "rm -f p q; hotcold instrument original -o library --profile p >&2; hotcold instrument program -o counting --profile q >&2";
    let expected = scratch.must(&format!("{fresh}; ./counting system true"));
    for change in ["true > p", "true > q", "truncate -s 100 p q"] {
        assert_eq!(scratch.must(&format!("{fresh}; ./counting system '{change}'")), expected, "{change}");
    }
    assert_eq!(scratch.must(&format!("{fresh}; ./counting system 'kill -BUS $PPID' >&2; kill -l $?")), "BUS\n");
}

#[test]
fn a_programs_own_handler_of_sigbus_sees_no_shortened_profile() {
    let scratch = Scratch::new();
    let build = "gcc -O2 -pthread $PROGRAMS/own_sigbus.c";
    let empties = |file: &str, output: &str| {
        scratch.must(&format!("rm -f p; hotcold instrument {file} -o {output} --profile p >&2 && ./prog p"))
    };
    for flags in ["", "-DPLAIN", "-DPLAIN -fno-pie -no-pie -s", "-static -fcf-protection"] {
        scratch.must(&format!("{build} {flags} -o original"));
        assert_eq!(empties("original", "prog"), "2\n", "{flags}");
    }
    for flags in ["", "-DPLAIN"] {
        scratch.must(&format!(
            "{build} {flags} -fPIC -shared -DLIBRARY -o original && cp original library
             {build} -DUSES_LIBRARY -Wl,-rpath,. -L. -l:library -o prog"
        ));
        assert_eq!(empties("original", "library"), "2\n", "{flags}");
    }
}

#[test]
fn a_shortened_profile_spares_a_program_that_blocks_ignores_or_resets_sigbus() {
    let scratch = Scratch::new();
    for flags in ["", "-fno-plt -s", "-static -fcf-protection"] {
        scratch.must(&format!("gcc -O2 -pthread $PROGRAMS/unhandled_sigbus.c {flags} -o original"));
        for how in ["block", "handle,block", "ignore", "reset", "reset,block"] {
            let outcome = |program| scratch.must(&format!("{program} {how} p 2>&1; echo $?"));
            scratch.must("rm -f p; hotcold instrument original -o counting --profile p >&2");
            let (got, expected) = (outcome("./counting"), outcome("./original"));
            assert!(expected.starts_with("0 1 2 "), "{expected}");
            assert_eq!(got, expected, "{flags} {how}");
        }
    }
}

#[test]
fn a_trainings_write_to_the_file_fails_or_arrives() {
    let scratch = built();
    for kernel in ["", "./refuse unshare"] {
        let command = "sh -c './victim plain; if cp refuse victim; then touch written; fi'";
        let output = scratch
            .run(&format!("cp prog victim; rm -f written out; {kernel} hotcold optimize victim -o out -- {command}"));
        let has_arrived = scratch.read("victim") == scratch.read("refuse");
        assert_eq!((scratch.path("written").exists(), output.status.success()), (has_arrived, !has_arrived));
        assert_eq!(text(&output.stderr).contains("changed or replaced"), has_arrived);
    }
}

#[test]
fn a_daemon_that_outlives_its_training_is_named() {
    let scratch = built();
    for kernel in ["", "./refuse unshare"] {
        let command = format!("sh -c './prog serve > /dev/null 2>&1 & echo $! > pid; {AWAIT}'");
        let said = scratch
            .must(&format!("rm -f ready; {kernel} hotcold optimize prog -o out -- {command} 2>&1; kill $(< pid)"));
        assert!(said.contains(&format!("process {} (prog) outlived", text(&scratch.read("pid")).trim())), "{said}");
        assert!(
            !scratch.must(&format!("{kernel} hotcold optimize prog -o out -- ./prog plain 2>&1")).contains("outlived")
        );
    }
}

#[test]
fn an_instrumented_library_is_kept_from_ldconfig() {
    let scratch = Scratch::new();
    scratch.must(
        "mkdir lib apart; gcc -O2 -fPIC -shared -DLIBRARY $PROGRAMS/trainee.c -Wl,-soname,libwork.so.1 -o lib/libwork.so.1.0
         /sbin/ldconfig -n lib",
    );
    let instrument = "hotcold instrument lib/libwork.so.1 --profile p -o";
    scratch.refuses(&format!("{instrument} lib/libwork.so.1.0.counting"), &["ldconfig"]);
    scratch.must(&format!("{instrument} apart/libwork.so.1 && {instrument} lib/counting && /sbin/ldconfig -n lib"));
    assert_eq!(scratch.must("readlink lib/libwork.so.1"), "libwork.so.1.0\n");
    let said = scratch.must("hotcold rewrite lib/libwork.so.1 --all-functions -o lib/libwork.so.1.0.fast 2>&1");
    assert!(said.contains("ldconfig"), "{said}");
}

#[test]
fn a_training_under_another_root_is_not_blamed_for_idleness() {
    let scratch = Scratch::new();
    scratch.must("mkdir box && gcc -O2 -static -pthread $PROGRAMS/trainee.c -o box/prog");
    let line = "unshare --map-root-user hotcold optimize box/prog -o out -- /usr/sbin/chroot box /prog plain";
    scratch.refuses(line, &["opened box/prog", "could not open its profile", "chroot"]);
}

#[test]
fn the_profile_of_an_output_stays_until_that_output_is_replaced() {
    let scratch = built();
    let optimize = "hotcold optimize prog -o fast -- sh -c";
    scratch.must(
        "gcc -g -O2 -pthread $PROGRAMS/trainee.c -o prog && objcopy --only-keep-debug prog prog.debug &&
         objcopy --strip-debug --add-gnu-debuglink=prog.debug prog",
    );
    scratch.must(&format!("{optimize} './prog plain' && {optimize} './prog plain' && test ! -e fast.profile.1"));
    let failed = scratch.run(&format!("echo mine > fast.debug; {optimize} './prog plain; ./prog plain'"));
    assert!(!failed.status.success() && text(&failed.stderr).contains("fast.profile.1"), "{failed:?}");
    assert_eq!([calls(&scratch, "fast.profile.1"), calls(&scratch, "fast.profile")], [1000, 2000]);
}

#[test]
fn a_path_that_cannot_serve_is_refused_before_the_training() {
    let scratch = built();
    scratch.refuses("hotcold optimize prog -o out/ -- touch ran", &["out/", "names a folder"]);
    // Not even root can make a file there.
    scratch.refuses("hotcold optimize prog -o out --profile /proc/p -- touch ran", &["/proc/p"]);
    assert!(!scratch.path("ran").exists());
    scratch.refuses("hotcold report missing", &["missing", "No such file"]);
}

#[test]
fn a_command_that_cleans_the_outputs_folder_is_told_so() {
    let scratch = built();
    let advice = "a place that the command does not clean";
    scratch.refuses("hotcold optimize prog -o tmp/out -- sh -c 'rm -r tmp/.hotcold-*'", &[advice]);
    let said = text(&scratch.run("hotcold optimize -o out -- sh -c 'rm -r out; ./prog plain'").stderr);
    assert!(said.contains(advice), "{said}");
}
