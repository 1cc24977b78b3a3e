//! What goes into which fragment, and the options that narrow the work.

use crate::support::Scratch;

const CHAIN: &str = "gcc -O1 $CASES/chain.c";

/// For each fragment of a function, the lines that head its blocks.
fn fragments(scratch: &Scratch, function: &str, options: &str) -> Vec<Vec<String>> {
    let listing = scratch
        .must(&format!("hotcold rewrite prog --profile p -o out --print-split --print-only {function} {options}"));
    assert_eq!(listing.matches("function ").count(), 1, "{listing}");
    let blocks = |fragment: &str| {
        fragment.lines().filter(|line| line.starts_with("    block")).map(|line| line.trim().to_owned()).collect()
    };
    listing.split("  fragment ").skip(1).map(blocks).collect()
}

#[test]
fn blocks_that_never_ran_go_to_the_cold_fragment() {
    let found = fragments(&Scratch::trained(CHAIN, "1"), "classify", "--split-strategy profile2");
    assert_eq!(found.len(), 2);
    assert!(found[0][0].starts_with("block 0: count 2"), "{found:?}");
    let never_ran = |block: &String| block.contains(": count 0");
    assert!(!found[0].iter().any(never_ran) && found[1].iter().all(never_ran), "{found:?}");
}

#[test]
fn all_gives_each_block_a_fragment_and_random2_makes_two() {
    let scratch = Scratch::trained(CHAIN, "9");
    let found = fragments(&scratch, "classify", "--split-strategy all");
    assert!(
        found.len() >= 7 && found.iter().all(|blocks| blocks.len() <= 1) && found[0][0].starts_with("block 0:"),
        "{found:?}"
    );
    for seed in 0..5 {
        let found = fragments(&scratch, "classify", &format!("--split-strategy random2 --seed {seed}"));
        assert!(found.len() == 2 && found[0][0].starts_with("block 0:"), "{found:?}");
    }
}

#[test]
fn thresholds_undo_a_split() {
    let scratch = Scratch::trained(CHAIN, "1");
    let expected = [
        ("--split-threshold 1000", 1),
        ("--split-threshold 10", 2),
        ("--split-align-threshold 4096", 1),
        ("--execution-count-threshold 3", 1),
        ("--execution-count-threshold 2", 2),
    ];
    for (options, count) in expected {
        assert_eq!(fragments(&scratch, "classify", options).len(), count, "{options}");
    }
}

#[test]
fn a_function_without_counts_is_not_split() {
    assert_eq!(fragments(&Scratch::trained(CHAIN, "-1"), "classify", "--all-functions").len(), 1);
}

#[test]
fn landing_pads_can_be_kept_in_the_main_fragment() {
    let scratch = Scratch::trained("g++ -O2 $CASES/exception_nested_rethrow.cpp", "1");
    let moved_pads = |options: &str| {
        fragments(&scratch, "nested", options)[1..]
            .concat()
            .iter()
            .filter(|block| block.contains("landing pad"))
            .count()
    };
    assert!(moved_pads("") > 0);
    for options in ["--no-split-eh", "--no-split-eh --split-strategy all"] {
        assert_eq!(moved_pads(options), 0);
        assert_eq!(scratch.must("./out 5"), scratch.must("./prog 5"));
    }
}

#[test]
fn options_narrow_the_work_to_some_functions() {
    let scratch = Scratch::trained(CHAIN, "9");
    let rewrite = |options: &str| {
        let summary = scratch.json(&format!("hotcold rewrite prog --profile p -o out --json {options}"));
        assert_eq!(scratch.must("./out 12"), scratch.must("./prog 12"));
        (summary["functions_rewritten"].as_u64().unwrap(), summary)
    };
    let (all, summary) = rewrite("");
    assert_eq!((summary["functions_profiled"].as_u64(), summary["executed_share"].as_f64()), (Some(all), Some(1.0)));
    assert_eq!(
        [rewrite("--only classify").0, rewrite("--max-functions 2").0, rewrite("--max-functions 0").0],
        [1, 2, 0]
    );
    let (rest, summary) = rewrite("--skip classify");
    assert_eq!((rest, summary["skipped"][0]["function"].as_str()), (all - 1, Some("classify")));
    assert!(summary["executed_share"].as_f64() < Some(0.9));
    scratch.refuses(
        "rm out; hotcold rewrite prog --profile p -o out --only clasify",
        &["prog", "no function is named `clasify`"],
    );
}
