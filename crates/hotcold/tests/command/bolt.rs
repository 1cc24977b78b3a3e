//! BOLT's command line, used as published recipes use it.

use crate::support::{Scratch, text};

const CALLS: &str = "g++ -O2 -Wl,-q $PROGRAMS/calls.cpp";
const SPLIT: &str = "-split-functions -split-eh";

/// With `./prog`, and links to hotcold under BOLT's names.
fn linked() -> Scratch {
    let mut scratch = Scratch::new();
    scratch.must("mkdir bin; for tool in llvm-bolt perf2bolt merge-fdata; do ln -s $(which hotcold) bin/$tool; done");
    let tools = scratch.path("bin");
    scratch.environment[0].1.insert_str(0, &format!("{}:", tools.display()));
    scratch.must(&format!("{CALLS} -DALONE -o prog"));
    scratch
}

fn trained() -> Scratch {
    let scratch = linked();
    scratch.must("llvm-bolt prog -instrument -instrumentation-file=$PWD/p -o counting && ./counting 1000");
    scratch
}

/// How many symbols have a name. A copied function has two.
fn symbols(scratch: &Scratch, file: &str, name: &str) -> usize {
    scratch.must(&format!("nm {file}")).lines().filter(|line| line.ends_with(&format!(" {name}"))).count()
}

#[test]
fn the_recipes_of_cpython_rustc_and_cargo_pgo_work() {
    let scratch = linked();
    let skipped = "-update-debug-sections -skip-funcs=_PyEval_EvalFrameDefault,sre_ucs1_match/1";
    let recipes = [
        format!(
            "llvm-bolt prog -instrument -instrumentation-file-append-pid -instrumentation-file=$PWD/prog.bolt -o inst {skipped}
             ./inst 1000; merge-fdata prog.*.fdata > prog.fdata
             llvm-bolt prog -o fast -data=prog.fdata {skipped} -reorder-blocks=ext-tsp -reorder-functions=cdsort {SPLIT} \
               -icf=1 -inline-all -reorder-functions-use-hot-size -peepholes=none -jump-tables=aggressive -inline-ap \
               -indirect-call-promotion=all -dyno-stats -use-gnu-stack -frame-opt=hot"
        ),
        "mkdir tmp; llvm-bolt -instrument prog --instrumentation-file=$PWD/tmp/prof.fdata --instrumentation-file-append-pid -o inst
         ./inst 1000; merge-fdata tmp/prof.fdata* > bolt.profdata; rm tmp/*
         llvm-bolt prog -data bolt.profdata -o fast -reorder-blocks=ext-tsp -reorder-functions=cdsort -split-functions \
           -split-strategy=cdsplit -split-all-cold -jump-tables=move -icf=all -update-debug-sections -dyno-stats"
            .into(),
        "mkdir all; llvm-bolt -instrument prog --instrumentation-file-append-pid --instrumentation-file $PWD/all/profile -o inst
         ./inst 1000; merge-fdata $(find all -name '*.fdata') > all/merged.profdata
         llvm-bolt prog -data all/merged.profdata -o fast -reorder-blocks=ext-tsp -reorder-functions=hfsort \
           -split-functions=2 -split-all-cold -jump-tables=move -use-gnu-stack -split-eh -lite=1 -icf=1 -relocs \
           -update-debug-sections -dyno-stats"
            .into(),
    ];
    for recipe in recipes {
        scratch.must(&format!("set -e; rm -f fast; {recipe}"));
        assert_eq!(scratch.must("./fast 160000"), scratch.must("./prog 160000"));
        assert_eq!((symbols(&scratch, "fast", "run"), symbols(&scratch, "fast", "guarded.cold.1")), (2, 1));
    }
}

#[test]
fn clangs_recipe_serves_a_program_and_its_library_from_one_profile() {
    let scratch = linked();
    scratch.must(&format!(
        "set -e; {CALLS} -shared -fPIC -o lib.so; {CALLS} -DDRIVER ./lib.so -o driver; ./driver 160000 > expected
         for file in driver lib.so; do
           llvm-bolt $file -o $file.inst -instrument --instrumentation-file-append-pid --instrumentation-file=$PWD/prof.fdata
         done
         LD_PRELOAD=./lib.so.inst ./driver.inst 1000
         merge-fdata -o prof.fdata $(find . -name '*.fdata')
         for file in driver lib.so; do
           cp $file $file-prebolt
           llvm-bolt $file-prebolt -o $file -data prof.fdata -reorder-blocks=ext-tsp -reorder-functions=cdsort {SPLIT} \
             -split-all-cold -dyno-stats -use-gnu-stack -update-debug-sections ''
         done
         ./driver 160000 | cmp - expected"
    ));
    assert_eq!((symbols(&scratch, "driver", "main"), symbols(&scratch, "lib.so", "run")), (2, 2));
}

#[test]
fn the_result_is_that_of_the_native_commands() {
    let scratch = trained();
    scratch.must("hotcold instrument prog -o counting --profile own && ./counting 1000 && merge-fdata p > merged");
    let pairs = [
        ("--profile own", format!("-data p {SPLIT}")),
        ("--profile own", format!("--data=merged {SPLIT} -thread-count 1")),
        ("--profile own --no-split-eh --split-threshold 9", "-b p --split-functions -split-threshold=9".into()),
        ("--profile own --without plt,cases,inline", format!("-b p {SPLIT} -plt=none -icp=calls -no-inline")),
        ("--profile own --skip small --skip other", format!("-b p {SPLIT} '-skip-funcs=smx?a.*,absent|other'")),
        ("--all-functions --split-strategy random2 --seed 7", format!("{SPLIT} -split-strategy=random2 -bolt-seed=7")),
    ];
    for (native, flags) in pairs {
        scratch.must(&format!("hotcold rewrite prog -o native {native}"));
        scratch.must(&format!("hotcold llvm-bolt prog -o fast {flags} && cmp native fast"));
    }
    scratch.must("llvm-bolt prog -o whole -data p && llvm-bolt prog -o same && cmp prog same");
    assert_eq!((symbols(&scratch, "whole", "guarded"), symbols(&scratch, "whole", "guarded.cold.1")), (2, 0));
}

#[test]
fn the_profile_appears_whenever_it_is_missing() {
    let scratch = linked();
    scratch.must("llvm-bolt prog -instrument -instrumentation-file=$PWD/later/p -o counting");
    assert_eq!(scratch.must("./counting 7"), scratch.must("./prog 7"));
    let entries = |function: &str| -> u64 {
        let sum = format!("merge-fdata later | awk '$5 == \"{function}\" && $6 == 0 {{ n += $8 }} END {{ print n }}'");
        scratch.must(&sum).trim().parse().unwrap()
    };
    scratch.must("mkdir later; ./counting 100; rm later/p; ./counting 7; ./counting 3");
    assert_eq!(entries("looping"), 10);
    scratch.must("llvm-bolt prog -instrument -instrumentation-file=$PWD/later/p -o counting");
    assert_eq!(entries("looping"), 10);
    // Counting is not atomic, so only most of these must show.
    scratch.must("rm later/p; for run in $(seq 20); do ./counting 1 & done; wait");
    assert!((15..=20).contains(&entries("main")));

    scratch.must("echo 1 f 0 1 g 0 0 1 > old; llvm-bolt prog -instrument -instrumentation-file=old -o counting");
    scratch.must("./counting 1 && merge-fdata old | grep looping && grep -x '1 f 0 1 g 0 0 1' old.1");
    scratch.must("echo Dear diary > old; ./counting 1; test \"$(cat old)\" = 'Dear diary'");
    scratch.refuses("llvm-bolt prog -instrument -instrumentation-file=old -o out", &["old", "not a profile"]);
    scratch.refuses("llvm-bolt prog -instrument -instrumentation-file=prog -o out", &["would destroy"]);
}

#[test]
fn merging_adds_up_as_bolt_does() {
    let scratch = linked();
    scratch.write("a", "1 f 4 1 g 0 1 10\n1 f\\ x 8 0 [unknown] 0 0 1\n");
    scratch.write("b", "1 g 2 1 g 9 0 3\n1 f 4 1 g 0 2 5\n");
    let merged = scratch.must("merge-fdata a b");
    assert_eq!(merged, "1 f 4 1 g 0 3 15\n1 f\\ x 8 0 [unknown] 0 0 1\n1 g 2 1 g 9 0 3\n");
    assert_eq!(merged, scratch.must("merge-fdata b a"));
    assert_eq!(merged, scratch.must("merge-fdata-22 a b | LC_ALL=C sort"));
    scratch.write("samples", "no_lbr cycles:\n1 f 4 2\n");
    assert_eq!(scratch.must("merge-fdata samples samples"), "no_lbr cycles:\n1 f 4 4\n");
    scratch.refuses("merge-fdata a samples -o out", &["samples", "no_lbr"]);
    scratch.refuses("echo 1 f >> b; merge-fdata a b -o out", &["b: line 3"]);
}

#[test]
fn samples_become_fdata_that_bolt_reads() {
    let scratch = linked();
    scratch.must(
        "set -e; nm prog | awk '/ looping$/ { print \"S\", $1, 20 }' > samples
         perf2bolt -pa -p samples -o one.fdata prog
         llvm-bolt prog --aggregate-only --profile-format=yaml -ba -p samples -o other.fdata
         perf2bolt prog -p samples -o /dev/null -w third.fdata
         merge-fdata-22 one.fdata other.fdata third.fdata > merged; llvm-bolt prog -data merged -o fast",
    );
    assert_eq!(text(&scratch.read("merged")).lines().last(), Some("1 looping 0 60"));
    assert_eq!(symbols(&scratch, "fast", "looping"), 2);
}

#[test]
fn function_lists_may_be_untidy() {
    let scratch = trained();
    scratch.write("list", "\r\nsmall  \r\n\r\n _ZN.*PolygonILj3E.*/calls.cpp/1\rnothing");
    for flag in ["funcs", "skip-funcs"] {
        scratch.must(&format!("llvm-bolt prog -data p -o one '-{flag}=small,_ZN.*PolygonILj3E.*/1' -{flag} nothing"));
        scratch.must(&format!("llvm-bolt prog -data p -o other -{flag}-file=list && cmp one other"));
        let copies = ["small", "nothing", "run"].map(|name| symbols(&scratch, "one", name));
        assert_eq!(copies, if flag == "funcs" { [2, 2, 1] } else { [1, 1, 2] });
    }
    scratch.write("list", "small\n\nbroken(\n");
    scratch.refuses("llvm-bolt prog -data p -o out -skip-funcs-file=list", &["list: line 3", "broken("]);
    scratch.refuses("llvm-bolt prog -data p -o out -funcs=absent", &["prog", "-funcs"]);
}

#[test]
fn a_tuning_flag_gets_a_notice_and_an_unknown_one_an_error() {
    let scratch = trained();
    let output = scratch.run("llvm-bolt prog -data p -o fast -icf=1 --icf=safe -reorder-blocks=ext-tsp -frame-opt hot");
    let notices = text(&output.stderr);
    let named: Vec<_> = notices.lines().filter_map(|line| line.split(' ').find(|word| word.starts_with('-'))).collect();
    assert_eq!((output.status.code(), named), (Some(0), vec!["-frame-opt", "-icf"]));
    for (flag, word) in
        [("-no-such", "-no-such"), ("-bolt-seed=x", "number"), ("-lite=maybe", "maybe"), ("-b", "value")]
    {
        let output = scratch.run(&format!("llvm-bolt prog -data p -o out {SPLIT} {flag}"));
        assert!(output.status.code() == Some(1) && text(&output.stderr).contains(word), "{flag}");
    }
    assert!(!scratch.path("out").exists());
    assert!(scratch.must("ln -s llvm-bolt bin/llvm-bolt-19; llvm-bolt-19 --version").contains("LLVM version"));
    assert!(scratch.must("perf2bolt -help").contains("-perfdata"));
}
