//! Each optimization takes effect, can be turned off, and keeps what the program does.

use crate::support::Scratch;

const LEVERS: [&str; 7] = ["cases", "plt", "promote", "inline", "thread-jumps", "duplicate-tails", "align"];

#[test]
fn each_lever_changes_the_code_and_not_the_behaviour() {
    for flags in [
        "-fPIE -pie -s",
        "-fno-pie -no-pie -s",
        "-fPIE -pie -Wl,--emit-relocs",
        "-fno-pie -no-pie -Wl,--emit-relocs,-E",
    ] {
        let scratch = Scratch::trained(&format!("g++ -O2 {flags} -DALONE $PROGRAMS/calls.cpp"), "50000");
        let expected = scratch.must("./prog 200000");
        let rewrite = |options: &str| {
            scratch.must(&format!("hotcold rewrite prog --profile p -o out {options}"));
            assert_eq!(scratch.must("./out 200000"), expected, "{flags} {options}");
            scratch.read("out")
        };
        let default = rewrite("");
        for lever in LEVERS {
            assert!(rewrite(&format!("--without {lever}")) != default, "{flags} {lever}");
        }
    }
}

#[test]
fn calls_within_a_library_skip_the_plt_and_can_still_be_interposed() {
    let scratch = Scratch::new();
    scratch.must("g++ -O2 -fPIC -shared -s $PROGRAMS/calls.cpp -o libcalls.so && g++ -DDRIVER $PROGRAMS/calls.cpp -L. -lcalls -Wl,-rpath,. -o prog");
    scratch.must("echo 'unsigned small(unsigned x) { return x + 99; }' | gcc -x c -shared - -o override.so");
    let runs = || {
        ["", "LD_BIND_NOW=1", "LD_PRELOAD=./override.so"]
            .map(|setting| scratch.must(&format!("{setting} ./prog 200000")))
    };
    let expected = runs();
    assert_ne!(expected[0], expected[2]);
    let calls = &scratch.json("hotcold optimize libcalls.so -o out --json -- ./prog 50000")["calls"];
    assert!(["past_plt", "promoted", "inlined"].iter().all(|key| calls[key].as_u64() >= Some(50000)), "{calls}");
    scratch.must("mv out libcalls.so");
    assert_eq!(runs(), expected);
}

#[test]
fn well_arranged_functions_stay_and_call_the_copies_directly() {
    for flags in ["-fPIE -pie", "-fno-pie -no-pie"] {
        let scratch = Scratch::trained(&format!("gcc -O2 {flags} $PROGRAMS/arranged.c"), "3000000");
        let staying = |options: &str| {
            let summary = scratch.json(&format!("hotcold rewrite prog --profile p -o out --json {options}"));
            assert_eq!(scratch.must("./out 5000000"), scratch.must("./prog 5000000"));
            let skipped = summary["skipped"].as_array().unwrap().iter();
            let names = skipped.map(|skipped| skipped["function"].as_str().unwrap().to_owned());
            (names.collect::<Vec<_>>(), summary["calls"]["bouncing"].as_u64().unwrap())
        };
        assert_eq!(staying("--without stay").0, [""; 0]);
        let (names, bouncing) = staying("");
        assert_eq!(["calls", "jumps", "churn"].map(|name| names.contains(&name.into())), [true, true, false]);
        assert_eq!(bouncing, 0);
        let copy =
            scratch.must("readelf -sW out | awk '$8 == \"churn\" { print $2 }' | sort | tail -1 | sed 's/^0*//'");
        for name in ["calls", "jumps"] {
            let listing = scratch.must(&format!("objdump -d -j .text --disassemble={name} out"));
            assert!(listing.contains(&format!(" {} <", copy.trim())), "{listing}");
        }
        staying("--without redirect");
        let listing = scratch.must("objdump -d -j .text --disassemble=calls out");
        assert!(listing.contains("call") && !listing.contains(&format!(" {} <", copy.trim())), "{listing}");
    }
}

#[test]
fn an_indirect_tail_call_is_promoted_in_its_callers() {
    let scratch = Scratch::trained("g++ -O2 -fPIE -pie -DALONE $PROGRAMS/calls.cpp", "50000");
    let bouncing = |options: &str| {
        let summary = scratch.json(&format!("hotcold rewrite prog --profile p -o out --json {options}"));
        summary["calls"]["bouncing"].as_u64().unwrap()
    };
    // A round has two such calls, of which one hands on an argument in r11.
    assert_eq!(bouncing("--without inline") - bouncing(""), 2 * 50000);
}
