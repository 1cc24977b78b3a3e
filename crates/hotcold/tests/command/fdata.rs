//! BOLT's text profiles, read and written.

use crate::support::{Scratch, text};

const CALLS: &str = "g++ -O2 -DALONE -Wl,-q $PROGRAMS/calls.cpp";
const RELEASE: &str = "gcc -O2 -Wl,-q $PROGRAMS/release.c";

fn listing(scratch: &Scratch, profile: &str, functions: &str) -> String {
    let only: String = functions.split(' ').map(|name| format!(" --print-only {name}")).collect();
    scratch
        .must(&format!("hotcold rewrite prog --profile {profile} -o fast --print-split {only} | sed '/^Rewrote/,$d'"))
}

#[test]
fn counts_survive_the_way_through_text() {
    for build in [CALLS, &format!("{CALLS} -no-pie -fno-pie"), "clang++-22 -O2 -DALONE -s $PROGRAMS/calls.cpp"] {
        let scratch = Scratch::trained(build, "160000");
        scratch.must("hotcold convert prog --profile p -o p.fdata && hotcold rewrite prog --profile p -o native");
        scratch.must("hotcold rewrite prog --profile p.fdata -o from-text && cmp native from-text");
    }
}

#[test]
fn bolt_and_hotcold_read_each_others_counts() {
    let scratch = Scratch::trained(CALLS, "1000");
    scratch.must("llvm-bolt-22 prog -instrument -instrumentation-file=$PWD/theirs -o probed && ./probed 1000");
    let functions = "run choose looping guarded diamond";
    assert_eq!(listing(&scratch, "theirs", functions), listing(&scratch, "p", functions));

    scratch.must("hotcold convert prog --profile p -o ours");
    let bolt = |profile| scratch.must(&format!("llvm-bolt-22 prog -data {profile} -o bolted -dyno-stats 2>&1"));
    let (ours, theirs) = (bolt("ours"), bolt("theirs"));
    assert!(!ours.contains("stale"), "{ours}");
    // hotcold does not count the start-up code that has no size.
    let taken = |log: &str| -> u64 {
        log.lines().find_map(|line| line.strip_suffix(" : taken branches")).unwrap().trim().parse().unwrap()
    };
    assert!(taken(&ours).abs_diff(taken(&theirs)) < 10, "{ours}{theirs}");
    assert_eq!(scratch.must("./bolted 160000"), scratch.must("./prog 160000"));
}

#[test]
fn a_function_of_which_only_calls_were_counted_keeps_its_cases_hot() {
    let scratch = Scratch::new();
    scratch.must(&format!("{CALLS} -o prog && echo '0 [unknown] 0 1 choose 0 0 6000' > p"));
    let listing = listing(&scratch, "p", "choose");
    let hot = listing.split("fragment 1").next().unwrap();
    assert!(hot.contains("entered 6000 times") && hot.matches("  ret").count() >= 6, "{listing}");
}

#[test]
fn local_names_and_escapes_find_their_functions() {
    let scratch = Scratch::new();
    for name in ["a", "b"] {
        let twin = "__attribute__((noipa)) static int twin(int x) { return x * 3; }";
        scratch.write(&format!("{name}.c"), format!("{twin} int {name}(int x) {{ return twin(x) + 1; }}"));
    }
    scratch
        .must("echo 'int main() {}' > m.c; gcc -O2 a.c b.c m.c -o prog; objcopy --redefine-sym 'a=an odd\\name' prog");
    let twins = scratch.must("nm -n prog | awk '/ twin$/ { printf \"0x%s \", $1 }'");
    let twins: Vec<_> = twins.split_whitespace().collect();
    let cases = [
        ("twin/1", twins[0]),
        ("twin/2", twins[1]),
        ("twin/b.c/1", twins[1]),
        (r"an\ odd\\name", r"'an odd\name'"),
        (&format!("__BOLT_FDE_FUNCat{}", &twins[1][2..]), twins[1]),
    ];
    for (name, function) in cases {
        scratch.write("p", format!("0 [unknown] 0 1 {name} 0 0 50\n"));
        let summary = scratch.json(&format!("hotcold rewrite prog --profile p -o fast --json --only {function}"));
        assert_eq!(summary["functions_rewritten"], 1, "{name}");
    }
    scratch.write("p", "no_lbr\n1 an\\ odd\\\\name 0 5\n");
    scratch.must("hotcold convert prog --profile p -o again");
    assert_eq!(text(&scratch.read("again")), "no_lbr cycles:\n1 an\\ odd\\\\name 0 5\n");
}

#[test]
fn aggregated_text_gives_what_perf2bolt_makes_of_it() {
    let scratch = Scratch::new();
    scratch.write(
        "loop.s",
        ".globl main; .type main, @function; main: .cfi_startproc; mov $9, %ecx
         top: test $1, %cl; first: jz skip; inc %eax; skip: dec %ecx; second: jnz top; xor %eax, %eax; done: ret
         .cfi_endproc; .size main, .-main; .section .note.GNU-stack",
    );
    scratch.must("gcc loop.s -Wl,-q -o labelled; objcopy -N top -N first -N skip -N second -N done labelled prog");
    let symbols = scratch.must("nm labelled");
    let at = |name| symbols.lines().find_map(|line| line.strip_suffix(name)?.split(' ').next()).unwrap();
    let [main, top, first, skip, second, done] = [" main", " top", " first", " skip", " second", " done"].map(at);
    let traces = format!(
        "E branches\nT X:1234 {main} {second} 100\nT {second} {top} {first} 400\nT {second} {top} {second} 300
         T {second} {top} {done} 100\nB {first} {skip} 400 7\nF {skip} {second} 400\n"
    );
    scratch.write("traces", traces);
    scratch.must("sed -i 's/^ *//' traces; perf2bolt-22 prog -pa -p traces -o theirs");
    let read = listing(&scratch, "traces", "main");
    assert!(["100", "500", "900"].iter().all(|count| read.contains(count)), "{read}");
    assert_eq!(listing(&scratch, "theirs", "main"), read);

    scratch.write("samples", format!("E cycles\nS {skip} 30\nS ffffffff81000000 5\nS X:{top} 5\nS 0123abcd:{top} 5\n"));
    scratch.must("hotcold convert prog --profile samples -o ours");
    assert_eq!(text(&scratch.read("ours")), "no_lbr cycles:\n1 main c 30\n");
}

#[test]
fn untidy_text_reads_as_tidy_text_and_a_bad_line_is_named() {
    let scratch = Scratch::trained(RELEASE, "1000");
    scratch.must("hotcold convert prog --profile p -o branches");
    scratch.write("samples", "no_lbr cpu-clock:u:\n1 mix/1 0 40\n1 edited 0 9\n4 main 0 3 [heap] 0 2\n");
    scratch.must("nm prog | awk '/ (mix|edited)$/ { print \"S\", $1, 20 }' > aggregated");
    for name in ["branches", "samples", "aggregated"] {
        let tidy = text(&scratch.read(name));
        scratch.write("untidy", format!("\u{feff}\r\n{}", tidy.replace(' ', " \t").replace('\n', "  \r\n\r\n")));
        scratch.must(&format!("hotcold rewrite prog --profile {name} -o one"));
        scratch.must("hotcold rewrite prog --profile untidy -o other && cmp one other");
        for bad in ["1 main zz 1", "S", "7", &format!("{} 1", tidy.lines().nth(1).unwrap())] {
            scratch.write("bad", format!("{tidy}\n{bad}\n"));
            let place = format!("bad: line {}: expected", tidy.lines().count() + 2);
            scratch.refuses("hotcold rewrite prog --profile bad -o out", &[&place]);
        }
    }
    scratch.refuses("echo --- > yaml; hotcold rewrite prog --profile yaml -o out", &["yaml", "YAML"]);
    scratch.refuses("echo 1 f 0 1 g 0 0 1 > alien; hotcold rewrite prog --profile alien -o out", &["another build"]);
}

#[test]
fn functions_that_changed_since_are_left_alone_and_counted() {
    let scratch = Scratch::trained(RELEASE, "1000");
    scratch.must(&format!("hotcold convert prog --profile p -o p.fdata && {RELEASE} -DNEXT -o next"));
    let output = scratch.run("hotcold rewrite next --profile p.fdata -o fast --print-split");
    assert!(text(&output.stderr).contains("p.fdata: 2 of its"), "{}", text(&output.stderr));
    scratch.must("test $(nm fast | grep -c ' edited$') = 1 && test $(nm fast | grep -c ' main$') = 2");
    assert_eq!(scratch.must("./fast 7100"), scratch.must("./next 7100"));
}
