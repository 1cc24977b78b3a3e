//! Stand-ins where namespaces and perf events are refused, as in a container.

use crate::support::{Scratch, text};

const CONFINED: &str = "./refuse unshare ./refuse perf";
const MOUNTING: &str = "unshare --map-root-user";
const TOOL: &str = "sh -c 'app/bin/tool; true'";

/// A program that finds a library by `$ORIGIN`, and opens a plugin that finds another in that way.
fn built(flags: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.must(&format!(
        "set -e; mkdir -p app/{{bin,lib,plugins/deep}}; gcc -O2 $PROGRAMS/refuse.c -o refuse
         part() {{ gcc -O2 -fPIC -shared $PROGRAMS/whereabouts.c \"$@\"; }}
         part -DPART=near -DLARGE_TLS -o app/lib/libnear.so
         part -DPART=deep -o app/plugins/deep/libdeep.so
         part -DPART=far -Wl,--no-as-needed,-rpath,'$ORIGIN/deep' -Lapp/plugins/deep -ldeep -o app/plugins/far.so
         gcc -O2 {flags} $PROGRAMS/whereabouts.c -Lapp/lib -lnear -Wl,-rpath,'$ORIGIN/../lib' -o app/bin/tool"
    ));
    scratch
}

fn optimized(flags: &str) -> Scratch {
    let scratch = built(flags);
    scratch.must(&format!("{CONFINED} hotcold optimize -o fast --min-share 10 --without stay -- {TOOL}"));
    scratch
}

/// What starts a command as a user who may not mount.
fn other_user() -> &'static str {
    if rustix::process::geteuid().is_root() { "setpriv --reuid 65534 --regid 65534 --groups 4100" } else { "" }
}

/// Which of the program, the library and the plugin are stand-ins when `start` starts the program.
fn swapped(scratch: &Scratch, start: &str) -> Vec<bool> {
    let (before, after) = (scratch.must("app/bin/tool which"), scratch.must(&format!("{start} app/bin/tool which")));
    before.lines().zip(after.lines()).map(|(one, other)| one != other).collect()
}

#[test]
fn programs_and_libraries_are_swapped_and_see_only_the_originals_paths() {
    for flags in ["-pie", "-no-pie"] {
        let scratch = optimized(flags);
        // Without address randomization, the heap begins right where the new code belongs.
        for kernel in ["", "./refuse mprotect", "setarch -R"] {
            let run = format!("{CONFINED} {kernel} hotcold run fast --");
            assert_eq!(swapped(&scratch, &format!("{run} sh -c '\"$@\"; true' sh")), [true; 3], "{flags} {kernel}");
            let command = format!("env GLIBC_TUNABLES=glibc.malloc.perturb=1:glibc.malloc.check=0 {TOOL}");
            let output = scratch.run(&format!("{run} {command}"));
            assert_eq!((text(&output.stdout), text(&output.stderr)), (scratch.must(&command), String::new()));
        }
    }
}

#[test]
fn ids_groups_and_capabilities_stay_as_they_are() {
    let scratch = optimized("");
    scratch.must("chmod 777 . && cp $(command -v hotcold) .");
    let user = other_user();
    let facts = "sh -c 'id; stat -c %u:%g /; grep -E \"^(Cap|NoNewPrivs|Seccomp)\" /proc/self/status'";
    let run = format!("{user} ./hotcold run fast --");
    assert_eq!(scratch.must(&format!("{run} {facts}")), scratch.must(&format!("{user} {facts}")));
    assert_eq!(swapped(&scratch, &run), [true; 3]);
    // A command of root's may become another user.
    scratch.must(&format!("{CONFINED} hotcold optimize app/bin/tool -o app/bin/out -- {user} app/bin/tool"));
}

#[test]
fn a_file_that_changes_during_a_run_is_used_as_it_then_is() {
    let scratch = optimized("");
    let after =
        |change: &str| swapped(&scratch, &format!("{CONFINED} hotcold run fast -- sh -c '{change}; \"$@\"' sh"));
    assert_eq!(after("cp app/lib/libnear.so new; mv new app/lib/libnear.so"), [true, false, true]);
    assert_eq!(after("cp fast/far.so fast/tool"), [false, true, true]);
}

#[test]
fn a_run_within_a_run_blames_no_change() {
    let scratch = optimized("");
    scratch.must("cp -r fast other");
    for kernel in [CONFINED, MOUNTING] {
        let nested = format!("{kernel} hotcold run fast -- hotcold run fast --");
        assert_eq!(swapped(&scratch, &nested), [true; 3]);
        assert_eq!(scratch.must(&format!("{nested} true 2>&1")), "");
        let said = scratch.must(&format!("{kernel} hotcold run fast -- hotcold run other -- true 2>&1"));
        assert!(!said.contains("changed"), "{said}");
    }
    scratch.must(&format!("{CONFINED} hotcold run fast -- hotcold optimize -o other --min-share 10 -- {TOOL}"));
}

#[test]
fn a_stand_in_that_is_damaged_or_has_other_rights_is_left_out() {
    let scratch = optimized("");
    let leaves_out = |kernel: &str, cause: &str, expected: [bool; 3]| {
        let run = format!("{kernel} hotcold run fast --");
        assert_eq!(swapped(&scratch, &run), expected, "{kernel}");
        assert!(scratch.must(&format!("{run} true 2>&1")).contains(cause), "{kernel}");
    };
    scratch.must("chmod 700 app/lib/libnear.so && chmod 644 fast/tool");
    leaves_out(MOUNTING, "its rights are not those of fast/tool", [false, false, true]);
    scratch
        .must("chmod --reference app/bin/tool fast/tool && chmod 700 fast/libnear.so && truncate -s 5000 fast/far.so");
    for kernel in [CONFINED, MOUNTING] {
        leaves_out(kernel, "fast/far.so is damaged", [true, true, false]);
    }
}

#[test]
fn what_cannot_be_reached_runs_the_original_and_is_named() {
    let scratch = optimized("");
    for (before, after, cause) in
        [("", "env -i", "`env -i` drops"), ("env LD_AUDIT=/none.so", "true ||", "another module")]
    {
        let output = scratch.run(&format!("{CONFINED} {before} hotcold run fast -- {after} app/bin/tool which"));
        assert!(output.status.success() && text(&output.stderr).contains(cause), "{}", text(&output.stderr));
    }
    assert_eq!(swapped(&scratch, &format!("{CONFINED} hotcold run fast -- env -i")), [false; 3]);
    scratch.write("script", "exec env -i app/bin/tool");
    scratch
        .refuses(&format!("{CONFINED} hotcold optimize app/bin/tool -o out -- sh script"), &["never ran", "LD_AUDIT"]);

    scratch.refuses(
        &format!("{CONFINED} hotcold compare fast -- sh script 2>&1 | tail -1 >&2; exit 1"),
        &["or not its stand-in", "LD_AUDIT"],
    );

    scratch.must("gcc -O2 -static -pthread $PROGRAMS/trainee.c -o prog");
    scratch.must(&format!("{CONFINED} hotcold optimize -o static -- ./prog plain"));
    scratch.must(&format!("{CONFINED} hotcold optimize prog -o named -- sh -c '{{}} plain'"));
    scratch.refuses(&format!("{CONFINED} hotcold optimize prog -o out -- sh -c './prog plain'"), &["statically", "{}"]);
    let output = scratch.run(&format!("{CONFINED} hotcold run static -- ./prog plain"));
    assert_eq!(text(&output.stdout), scratch.must("./prog plain"));
    assert!(text(&output.stderr).contains("linked statically; the command gets the original"));
}

#[test]
fn a_file_that_a_script_hides_from_the_second_run_is_named_however_short_the_run() {
    let scratch = built("");
    scratch.write("script", "env -i app/bin/tool which");
    // Whether a set is written depends on where the few samples fall.
    let said = text(&scratch.run(&format!("{CONFINED} hotcold optimize -o fast -- sh script 2>&1")).stdout);
    assert!(said.contains("loses LD_AUDIT"), "{said}");
}

#[test]
fn a_file_of_a_set_that_is_not_reached_is_not_called_unused() {
    let scratch = optimized("");
    scratch.must("gcc -O2 -static -pthread $PROGRAMS/trainee.c -o prog");
    scratch.must(&format!("{CONFINED} hotcold optimize -o static -- ./prog plain && cp static/prog* fast"));
    let list = |name: &str| serde_json::from_slice::<serde_json::Value>(&scratch.read(name)).unwrap();
    let mut both = list("fast/hotcold.json");
    both["files"].as_array_mut().unwrap().push(list("static/hotcold.json")["files"][0].clone());
    scratch.write("fast/hotcold.json", both.to_string());
    let command = "sh -c 'app/bin/tool; ./prog plain'";
    let output = scratch.run(&format!("{CONFINED} hotcold compare fast --rounds 2 -- {command}"));
    let (said, printed) = (text(&output.stderr), text(&output.stdout));
    assert!(said.contains("linked statically; the command gets the original"), "{said}");
    assert!(
        printed.contains("No recommendation: no stand-in reaches") && !printed.contains("does not use"),
        "{printed}"
    );
}

/// The library's thread-local storage does not fit while the loader has an auditor.
#[test]
fn a_program_that_gets_no_stand_in_starts_all_the_same() {
    let scratch = optimized("");
    scratch.must("chmod 777 . && cp $(command -v hotcold) . && install -m 111 app/bin/tool app/bin/unreadable");
    for command in [
        "app/bin/unreadable",
        "/lib64/ld-linux-x86-64.so.2 --library-path app/lib --argv0 '' app/bin/tool",
        "sh -c 'ldd -r app/bin/tool | cut -d\\( -f1'",
        "sh -c 'ulimit -n 4; exec app/bin/tool'",
    ] {
        let behaviour = |run: &str| scratch.behaviour(&format!("{} {run} {command} 2>&1", other_user()));
        assert_eq!(behaviour("./hotcold run fast --"), behaviour(""), "{command}");
    }
    let without_proc = "unshare --map-root-user --mount sh -c 'mount -t tmpfs none /proc; \
        LD_LIBRARY_PATH=app/lib app/bin/tool 2>&1; echo $?'";
    assert_eq!(
        scratch.must(&format!("{} ./hotcold run fast -- {without_proc}", other_user())),
        scratch.must(without_proc)
    );
}

#[test]
fn a_loader_of_another_shape_runs_the_originals() {
    let scratch = optimized("");
    let mut loader = std::fs::read("/lib64/ld-linux-x86-64.so.2").unwrap();
    while let Some(site) = hotcold_audit::find_open(&loader) {
        // `cmp $-4096, %rax` becomes `cmp $-4095, %rax`, which differs only for an error that does not exist.
        loader[site + 4] = 1;
    }
    scratch.write("ld.so", loader);
    scratch.must(
        "chmod +x ld.so && gcc -O2 $PROGRAMS/whereabouts.c -Lapp/lib -lnear -o app/bin/other \
             -Wl,-rpath,'$ORIGIN/../lib',--dynamic-linker=$PWD/ld.so",
    );
    let command = "app/bin/other which 2>&1";
    assert_eq!(scratch.must(&format!("{CONFINED} hotcold run fast -- {command}")), scratch.must(command));
}

#[test]
fn a_program_of_32_bits_runs_in_silence() {
    let scratch = optimized("");
    scratch.write("exit.s", ".globl _start\n_start: mov $1, %eax; mov $7, %ebx; int $0x80\n");
    scratch.must("gcc -m32 -nostdlib -pie exit.s -o narrow");
    assert_eq!(scratch.behaviour(&format!("{CONFINED} hotcold run fast -- ./narrow 2>&1")), (Some(7), String::new()));
}

#[test]
fn a_debugger_gets_the_originals() {
    let scratch = optimized("");
    let printed =
        scratch.must(&format!("{CONFINED} hotcold run fast -- gdb -nx -q -batch -ex run --args app/bin/tool which"));
    assert!(printed.contains(&scratch.must("app/bin/tool which")), "{printed}");
}

#[test]
fn the_placeholder_keeps_origin_in_a_folder_of_any_name() {
    let scratch = built("");
    scratch.must("mv app \"it's an app\"");
    for kernel in ["", CONFINED] {
        let (tool, fast) = ("\"it's an app/bin/tool\"", "\"it's an app/bin/fast\"");
        scratch.must(&format!("{kernel} hotcold optimize {tool} -o {fast} -- sh -c 'cd /; {{}} which'"));
        // The two print other numbers, which shows that each ran in its turn.
        let compared = scratch.run(&format!("{kernel} hotcold compare {tool} {fast} --rounds 2 -- {{}} which"));
        assert!(text(&compared.stderr).contains("behaves differently"), "{}", text(&compared.stderr));
    }
}

#[test]
fn an_output_that_will_miss_its_libraries_gets_a_warning() {
    let scratch = built("");
    for step in ["rewrite --all-functions", "instrument --profile p"] {
        let warns = |output: &str| {
            let said = scratch.must(&format!("hotcold {step} app/bin/tool -o {output} 2>&1"));
            said.contains("will not find the libnear.so")
        };
        assert_eq!(["elsewhere", "app/bin/beside", "app/lib/as-deep"].map(warns), [true, false, false], "{step}");
    }
}

#[test]
fn the_module_is_not_put_where_others_can_write() {
    let scratch = optimized("");
    scratch.must("chmod 777 . && cp $(command -v hotcold) . && mkdir -p cache/hotcold && chmod 777 cache/hotcold");
    let user = other_user();
    let run = format!("XDG_CACHE_HOME=$PWD/cache {user} ./hotcold run fast --");
    assert_eq!(swapped(&scratch, &run), [true; 3]);
    assert_eq!(scratch.must("ls -A cache/hotcold"), "");
}
