//! The output as a file: what tools and the loader make of it.

use crate::support::Scratch;

const EXCEPTIONS: &str = "g++ -O2 $CASES/exception_nested_rethrow.cpp";

#[test]
fn every_linker_and_kind_of_file_survives_both_strips() {
    let scratch = Scratch::new();
    scratch.must(&format!("{EXCEPTIONS} -fPIE -c -o main.o && ln -s $(command -v ld.lld-22) ld.lld"));
    for linker in ["bfd", "gold", "lld", "mold"] {
        for kind in ["-pie", "-no-pie", "-static", "-static-pie"]
            .into_iter()
            .filter(|&kind| (linker, kind) != ("gold", "-static-pie"))
        {
            let expected = scratch.must(&format!("g++ -B. -fuse-ld={linker} {kind} main.o -o prog && ./prog 5"));
            let summary = scratch.json(&format!(": {linker} {kind}; hotcold optimize prog -o out --json -- ./prog 2"));
            assert!(
                summary["executed_share"].as_f64() > Some(0.95) && !summary["skipped"].to_string().contains("nested"),
                "{summary}"
            );
            let commands = ["cp out final", "strip out -o final", "llvm-strip-22 out -o final"];
            // LLVM's strip rejects some static originals too.
            let count = if scratch.run("llvm-strip-22 prog -o final").status.success() { 3 } else { 2 };
            for command in &commands[..count] {
                assert_eq!(
                    scratch.must(&format!(": {linker} {kind}; {command} 2>&1 && ./final 5")),
                    expected,
                    "{linker} {kind} {command}"
                );
            }
        }
        let library = format!(
            "g++ -B. -fuse-ld={linker} -O2 -fPIC -shared -DLIBRARY $CASES/exception_through_library.cpp -o libcase.so"
        );
        let expected = scratch.must(&format!(
            "{library} && g++ $CASES/exception_through_library.cpp -L. -lcase -Wl,-rpath,. -o prog && ./prog 4"
        ));
        scratch.must("hotcold optimize libcase.so -o out -- ./prog 3");
        assert_eq!(scratch.must("strip out -o libcase.so 2>&1 && ./prog 4"), expected, "{linker}");
    }
}

#[test]
fn the_bytes_are_the_same_at_any_thread_count_and_the_seed_decides() {
    let scratch = Scratch::trained(&format!("{EXCEPTIONS} -static"), "5");
    let rewrite = |options: &str| {
        scratch.must(&format!("hotcold rewrite prog --profile p -o out {options} > /dev/null && cksum out"))
    };
    for options in ["", "--split-strategy random2 --seed 7"] {
        assert_eq!(rewrite(&format!("{options} --threads 1")), rewrite(&format!("{options} --threads 5")));
    }
    assert_ne!(rewrite("--split-strategy random2 --seed 7"), rewrite("--split-strategy random2 --seed 8"));
}

#[test]
fn the_mode_is_kept_and_the_input_untouched() {
    let scratch = Scratch::trained(EXCEPTIONS, "2");
    let before = scratch.read("prog");
    scratch.must(
        "chmod 4750 prog && hotcold rewrite prog --profile p -o out && hotcold instrument prog -o counting --profile q",
    );
    assert_eq!(scratch.must("stat -c %a out counting"), "4750\n750\n");
    assert_eq!(scratch.read("prog"), before);
}

#[test]
fn a_debugger_names_the_frames_of_new_code() {
    let scratch = Scratch::trained("gcc -O2 $CASES/backtrace_depth.c", "2");
    scratch.must("hotcold rewrite prog --profile p -o out --split-strategy all");
    let frames =
        scratch.must("gdb -batch -ex 'break depth_now' -ex 'run 12' -ex 'continue 20' -ex bt out 2>&1 | grep '^#'");
    assert!(frames.contains("descend.cold") && frames.contains(" main") && !frames.contains("??"), "{frames}");
    let id = |file: &str| scratch.must(&format!("readelf -n {file} | grep 'Build ID'"));
    assert_ne!(id("prog"), id("out"));
}

#[test]
fn each_copy_of_a_trace_probe_has_a_note() {
    let scratch = Scratch::trained("gcc -O2 $PROGRAMS/trace_probe.c", "");
    let summary = scratch.json("hotcold rewrite prog --profile p -o out --json");
    assert_eq!(summary["executed_share"], 1.0);
    let commands = "-ex 'break -probe-stap demo:step' -ex run -ex 'print $_probe_arg0' -ex 'ignore 1 1000' -ex continue -ex 'info breakpoints'";
    let fired = |file: &str| scratch.must(&format!("gdb -batch {commands} {file} 2>&1 | grep -E '^.1 =|already hit'"));
    assert!(fired("prog").contains("hit 100 times"));
    assert_eq!(fired("out"), fired("prog"));
}

#[test]
fn a_payload_stays_at_its_offset_and_at_the_end() {
    let scratch = Scratch::new();
    let size = scratch.must(&format!("{EXCEPTIONS} -o prog && stat -c %s prog && echo PAYLOAD >> prog && hotcold optimize prog -o out -- ./prog 2 >&2"));
    let output = scratch.read("out");
    assert!(output.ends_with(b"PAYLOAD\n") && output[size.trim().parse().unwrap()..].starts_with(b"PAYLOAD\n"));
    assert_eq!(scratch.must("./out 5"), scratch.must("./prog 5"));
}

#[test]
fn the_output_of_bolt_can_be_optimized() {
    let scratch = Scratch::new();
    scratch.must(&format!(
        "{EXCEPTIONS} -Wl,--emit-relocs -o plain && llvm-bolt-22 plain -instrument -instrumentation-file=$PWD/data -o counting && ./counting 2 &&
         llvm-bolt-22 plain -data data -o prog -reorder-blocks=ext-tsp -split-functions -split-all-cold -split-eh &&
         llvm-bolt-22 plain -data data -o in_place -relocs=0 -reorder-blocks=ext-tsp -split-functions"
    ));
    for (file, options) in [("prog", ""), ("prog", "--all-functions --split-strategy all"), ("in_place", "")] {
        assert!(
            scratch.json(&format!("hotcold optimize {file} -o out --json {options} -- ./{file} 3"))["executed_share"]
                .as_f64()
                > Some(0.99)
        );
        assert_eq!(scratch.must("./out 5"), scratch.must("./plain 5"));
        let said = scratch.must(&format!("hotcold rewrite {file} --profile out.profile -o again"));
        assert!(said.starts_with("Warning: this file has been through BOLT"), "{said}");
    }
}

#[test]
fn a_full_disk_leaves_the_earlier_output_whole() {
    let scratch = Scratch::trained(&format!("{EXCEPTIONS} -static"), "2");
    let script = "mkdir small; mount -t tmpfs -o size=256k none small; echo earlier > small/out
                  hotcold rewrite prog --profile p -o small/out 2>&1; cat small/out; ls -A small";
    let printed = scratch.must(&format!("unshare --map-root-user --mount bash -c '{script}'"));
    assert!(printed.contains("small/out: No space left") && printed.ends_with("earlier\nout\n"), "{printed}");
}
