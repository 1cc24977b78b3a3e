//! The profile of one build serves the next.

use crate::support::Scratch;

const OLD: &str = "gcc -O2 $PROGRAMS/release.c";

/// The blocks with their counts and fragments.
fn listing(scratch: &Scratch, options: &str) -> String {
    scratch.must(&format!("hotcold rewrite next {options} -o fast --print-split | sed '/^Matched\\|^Rewrote/,$d'"))
}

#[test]
fn an_edited_program_gets_the_counts_of_a_fresh_profile() {
    for strip in ["", "-s"] {
        let scratch = Scratch::trained(&format!("{OLD} {strip}"), "1000");
        scratch.must(&format!("{OLD} {strip} -DNEXT -o next"));
        scratch.refuses("hotcold rewrite next --profile p -o out", &["another build", "--profile-of OLD"]);
        let summary = scratch.json("hotcold rewrite next --profile p --profile-of prog -o fast --json");
        assert_eq!(scratch.must("./fast 7100"), scratch.must("./next 7100"));
        let matched = &summary["matched"];
        assert_eq!(matched["found"], matched["functions"], "{matched}");
        assert_eq!(matched["unchanged"].as_u64().unwrap() + 1, matched["found"].as_u64().unwrap(), "{matched}");
        assert!((0.8..1.0).contains(&matched["executed_share"].as_f64().unwrap()), "{matched}");

        // The counts of `edited` and `added` depend on the rounds alone.
        let names = scratch.must(&format!(
            "{OLD} -DNEXT -o named && nm named | awk '/ (edited|added)$/ {{ printf \" --print-only 0x%s\", $1 }}'"
        ));
        scratch.must("hotcold instrument next -o counting --profile fresh && ./counting 1000");
        let options = format!("--without inline,duplicate-tails {names}");
        let fresh = listing(&scratch, &format!("--profile fresh {options}"));
        assert!(fresh.contains("750") && fresh.contains("250"), "{fresh}");
        assert_eq!(listing(&scratch, &format!("--profile p --profile-of prog {options}")), fresh);
    }
}

#[test]
fn a_build_matches_itself_wholly() {
    let scratch = Scratch::trained("g++ -O2 -DALONE $PROGRAMS/calls.cpp", "200000");
    scratch.must("hotcold rewrite prog --profile p -o fresh");
    let summary = scratch.must("hotcold rewrite prog --profile p --profile-of prog -o carried && cmp fresh carried");
    assert!(summary.contains("and 100.0% of its executed instructions"), "{summary}");
}

#[test]
fn another_compiler_and_bolts_text_serve_too() {
    let scratch = Scratch::trained(OLD, "1000");
    scratch.must("hotcold convert prog --profile p -o p.fdata && clang-22 -O2 -DNEXT $PROGRAMS/release.c -o next");
    let summary = scratch.json("hotcold rewrite next --profile p.fdata --profile-of prog -o fast --json");
    assert!(summary["matched"]["found"].as_u64().unwrap() >= 3, "{summary}");
    assert_eq!(scratch.must("./fast 7100"), scratch.must("./next 7100"));
}

#[test]
fn the_old_build_must_be_the_profiled_one_and_stays() {
    let scratch = Scratch::trained(OLD, "10");
    scratch.must(&format!("{OLD} -DNEXT -o next && cp prog kept"));
    scratch.refuses("hotcold rewrite prog --profile p --profile-of next -o out", &["p:", "not made for next"]);
    scratch.refuses("hotcold rewrite next --profile p --profile-of p -o out", &["p:", "not an ELF file"]);
    scratch.refuses("hotcold rewrite next --profile p --profile-of prog -o prog", &["would destroy"]);
    scratch.must("cmp prog kept");
}
