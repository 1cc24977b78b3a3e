//! `record`, `merge`, and files from the real `perf record`.

use crate::support::Scratch;
use hotcold_ids::InputAddr;
use hotcold_profile::{Fingerprint, Profile, Sample};
use object::{Object, ObjectSymbol};
use std::ops::Range;

const BUILD: &str = "gcc -O2 -pthread $PROGRAMS/sampled.c";
const WORKERS: [&str; 3] = ["in_main", "in_thread", "in_child"];
const PERF: &str = "perf record -q --no-buildid-cache -F 5000 -e cpu-clock:u";

pub fn profile(scratch: &Scratch, name: &str) -> Profile {
    Profile::parse(&scratch.read(name)).unwrap()
}

pub fn range_of(file: &[u8], function: &str) -> Range<InputAddr> {
    let parsed = object::File::parse(file).unwrap();
    let symbol = parsed.symbol_by_name(function).unwrap();
    InputAddr::new(symbol.address() as u32).spanning(symbol.size() as usize)
}

/// How many samples of the profile `p` lie in a function of the file that it must be of.
fn samples_in(scratch: &Scratch, file: &str, function: &str) -> u64 {
    let (bytes, profile) = (scratch.read(file), profile(scratch, "p"));
    assert_eq!(profile.input, Fingerprint::of(&bytes));
    let range = range_of(&bytes, function);
    profile.samples.iter().filter(|sample| range.contains(&sample.at)).map(|sample| sample.count).sum()
}

#[track_caller]
fn assert_all_work_was_seen(scratch: &Scratch) {
    for function in WORKERS {
        assert!(samples_in(scratch, "prog", function) > 0, "{function}");
    }
    assert_eq!(samples_in(scratch, "prog", "never_run"), 0);
}

fn built(flags: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.must(&format!("{BUILD} {flags} -o prog"));
    scratch
}

#[test]
fn a_command_is_sampled_with_its_threads_and_children() {
    for flags in ["", "-no-pie -Wl,--build-id=none", "-B/usr/lib/llvm-22/bin -fuse-ld=lld"] {
        let scratch = built(flags);
        let summary = scratch.json("hotcold --json record prog --profile p --clock -- sh -c './prog; true'");
        assert_all_work_was_seen(&scratch);
        assert_eq!(summary["samples"], profile(&scratch, "p").samples.iter().map(|sample| sample.count).sum::<u64>());
        assert_eq!(scratch.must("hotcold rewrite prog --profile p -o fast >&2 && ./fast"), scratch.must("./prog"));
    }
}

#[test]
fn registers_show_where_branches_go() {
    let scratch = built("");
    let by_perf = format!("{PERF} --call-graph dwarf,512 -o data ./prog && hotcold merge -o p --file prog data");
    for line in ["hotcold record prog --profile p --clock -- ./prog", &by_perf] {
        scratch.must(line);
        // The function is one long loop.
        let (function, outcomes) = (range_of(&scratch.read("prog"), "in_main"), profile(&scratch, "p").outcomes);
        let own = outcomes.iter().filter(|outcome| function.contains(&outcome.from));
        let [onwards, back] = [false, true].map(|back| {
            own.clone().filter(|outcome| (outcome.to < outcome.from) == back).map(|outcome| outcome.count).sum::<u64>()
        });
        assert!(back > 5 * onwards, "{line}: {back} back, {onwards} onwards");
    }
}

#[test]
fn a_library_is_sampled_by_both_ways() {
    let scratch = built("-DLIBRARY -shared -fPIC");
    scratch.must(&format!("mv prog libwork.so && {BUILD} -DUSES_LIBRARY ./libwork.so -o prog"));
    let by_perf = format!("{PERF} -o data ./prog && hotcold merge -o p --file libwork.so data");
    for line in ["hotcold record libwork.so --profile p --clock -- ./prog", &by_perf] {
        scratch.must(line);
        assert!(samples_in(&scratch, "libwork.so", "in_library") > 0);
    }
}

#[test]
fn a_running_process_is_sampled_and_left_running() {
    let scratch = built("");
    // The file that runs is gone, as after an upgrade. Recordings are added up until all three have had their turn.
    scratch.must("cp prog running; setsid ./running serve >&- 2>&- & echo $! > pid; until [ -e ready ]; do sleep 0.05; done; rm running");
    let saw_all = (0..100).any(|_| {
        let line = "hotcold record prog --profile p --clock --pid $(cat pid) --duration 0.3";
        scratch.run(line).status.success() && WORKERS.iter().all(|worker| samples_in(&scratch, "prog", worker) > 0)
    });
    scratch.must("kill -- -$(cat pid)");
    assert!(saw_all);
}

#[test]
fn samples_of_an_optimized_file_lead_back_to_its_original() {
    let scratch = built("");
    scratch.must("hotcold rewrite prog --all-functions --split-strategy all -o fast && strip fast");
    for line in [
        "hotcold record fast --profile p --clock -- ./fast",
        "hotcold record prog --profile p --clock -- ./fast",
        &format!("{PERF} -o data ./fast && hotcold merge -o p --file prog data"),
        "mv fast fetched && hotcold merge -o p --file fetched data",
    ] {
        scratch.must(&format!("rm -f p; {line}"));
        assert_all_work_was_seen(&scratch);
    }
    scratch.refuses("hotcold rewrite prog --profile data -o out", &["data", "none of", "/fast"]);
}

#[test]
fn perf_data_gives_the_samples_that_perf_reports() {
    let scratch = built("");
    let twice = "sh -c './prog; ./prog' > /dev/null";
    for line in [
        format!("{PERF} -o data {twice}"),
        format!("{PERF} -z -m 4 --call-graph dwarf,512 -o data {twice}"),
        format!("{PERF} -e page-faults:u -g --sample-cpu --buildid-mmap -o data {twice}"),
        format!("{PERF} -o - sh -c './prog > /dev/null' > data"),
    ] {
        scratch.must(&format!("rm -f data; {line} && hotcold merge -o p --file prog data"));
        let script = scratch.must("perf script -G -F event,ip,sym -i data");
        for function in WORKERS {
            let reported = script.lines().filter(|line| line.contains("cpu-clock") && line.ends_with(function)).count();
            assert_eq!(samples_in(&scratch, "prog", function), reported as u64, "{line}");
        }
    }
    assert_eq!(scratch.must("hotcold rewrite prog --profile data -o fast >&2 && ./fast"), scratch.must("./prog"));
}

#[test]
fn samples_of_another_build_are_refused() {
    let scratch = built("");
    scratch.must(&format!("{PERF} -o data ./prog && mkdir new && {BUILD} -O1 -o new/prog"));
    scratch.refuses("hotcold rewrite new/prog --profile data -o out", &["data", "another build", "build id"]);
    scratch.refuses("hotcold record new/prog --profile out -- ./prog", &["another build"]);
    scratch.refuses("head -c 3000 data > cut; hotcold rewrite prog --profile cut -o out", &["cut", "cut short"]);
}

#[test]
fn a_recording_that_cannot_succeed_says_why() {
    let scratch = built("");
    let record = "hotcold record prog --profile out";
    scratch.refuses(&format!("{record} -- true"), &["fell into prog"]);
    scratch.refuses(&format!("{record} -- ./missing"), &["cannot run ./missing"]);
    scratch.refuses(&format!("{record} --pid 2147483647"), &["no process 2147483647"]);
    scratch.refuses(&format!("{record} --frequency 2000000000 -- touch out"), &["perf_event_max_sample_rate is"]);
    let forbidden = format!("gcc $PROGRAMS/refuse.c -o refuse && ./refuse perf {record} -- touch out");
    scratch.refuses(&forbidden, &["refuses perf events", "kernel.perf_event_paranoid is"]);
    scratch.refuses("hotcold record prog --profile prog -- touch out", &["would destroy"]);
    scratch.refuses("hotcold record prog --profile p --clock -- sh -c './prog; exit 3'", &["failed", "are in p"]);
    assert_all_work_was_seen(&scratch);
}

#[test]
fn merging_in_a_tree_gives_the_same_bytes() {
    let scratch = Scratch::trained(BUILD, "");
    scratch.must(
        "mv p counted && hotcold record prog --profile a -- ./prog && hotcold record prog --profile b -- ./prog &&
         hotcold merge -o flat counted --weighted 6,a --weighted 2,b &&
         hotcold merge -o inner b --weighted 3,a && hotcold merge -o tree --weighted 2,inner counted && cmp flat tree",
    );
    let (counted, flat) = (profile(&scratch, "counted"), profile(&scratch, "flat"));
    assert!(flat.is_sampled() && flat.arrivals == counted.arrivals);
    assert_eq!(scratch.must("hotcold rewrite prog --profile flat -o fast >&2 && ./fast"), scratch.must("./prog"));
    scratch.write("foreign", Profile::new(Fingerprint::of(b"other")).into_bytes());
    scratch.refuses("hotcold merge -o out a foreign", &["a and foreign", "different"]);
    scratch.refuses("hotcold merge -o out a prog", &["prog", "--file"]);
    scratch.refuses("hotcold merge -o a a b", &["would destroy"]);
}

#[test]
fn no_sample_is_not_never_run() {
    let scratch = Scratch::new();
    scratch.must("gcc -O2 $PROGRAMS/branching.c -o prog");
    let file = scratch.read("prog");
    let samples = (0..12).map(|offset| Sample { at: range_of(&file, "work").start + offset, count: 1 }).collect();
    let sampled = Profile { samples, ..Profile::new(Fingerprint::of(&file)) };
    let counts = hotcold_counts::infer_counts(&file, &sampled).unwrap();
    let entries = |function| {
        let entry = counts.arrivals.iter().find(|arrival| arrival.at == range_of(&file, function).start);
        entry.map_or(0, |entry| entry.count)
    };
    // Only the first block was seen. Its callee is on every path, and nothing is known of its caller.
    let [work, choose, main] = ["work", "choose", "main"].map(entries);
    assert!((1..=work).contains(&choose) && main == 0, "{work} {choose} {main}");
    let own: Vec<_> = counts.edges.iter().filter(|edge| range_of(&file, "work").contains(&edge.from)).collect();
    assert!(own.array_windows().any(|[one, other]| one.from == other.from), "no branch has two sides: {own:?}");
}
