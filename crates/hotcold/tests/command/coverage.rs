//! What the summary claims of code that hotcold did not see, and the cause that it names when nothing was counted.

use crate::support::{Scratch, text};
use hotcold_ids::InputAddr;
use hotcold_profile::{Fingerprint, Profile, Sample};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSymbol};

/// `./prog` is stripped, and `./named` is not.
fn built(flags: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.must(&format!("gcc -O2 {flags} $PROGRAMS/unseen.c -o named && strip named -o prog"));
    scratch
}

pub fn address_of(scratch: &Scratch, file: &str, symbol: &str) -> InputAddr {
    let bytes = scratch.read(file);
    let file = ElfFile64::<LittleEndian>::parse(&bytes[..]).unwrap();
    InputAddr::new(file.symbol_by_name(symbol).unwrap().address() as u32)
}

#[test]
fn a_file_that_is_seen_whole_gets_no_warning() {
    let scratch = Scratch::trained("gcc -O2 -pthread $PROGRAMS/trainee.c -s", "plain");
    let said = scratch.must("hotcold rewrite prog --profile p -o out");
    assert!(
        said.starts_with("Rewrote") && said.contains("100.0% of the counted") && !said.contains("Not counted"),
        "{said}"
    );
}

#[test]
fn code_without_counters_is_named_and_much_of_it_takes_the_share_away() {
    let scratch = built("");
    let said = scratch.must("hotcold optimize prog -o out -- ./prog 1000 0 0 | tail -n +2");
    for words in ["has no known function", "lies in 1 skipped function"] {
        assert!(said.starts_with("Rewrote") && said.contains(words) && !said.contains("did run"), "{said}");
    }
    for rounds in ["1000 9 0", "1000 0 9"] {
        assert!(
            scratch
                .must(&format!("hotcold optimize prog -o out{} -- ./prog {rounds}", rounds.replace(' ', "")))
                .contains("did run")
        );
    }

    let scratch = built("-DBULK");
    scratch.must("hotcold instrument prog -o counting --profile p | grep ^Warning && ./counting 1000 9 0");
    for command in ["rewrite prog --profile p -o out", "report prog out --profile p"] {
        let said = scratch.must(&format!("hotcold {command}"));
        assert!(
            said.starts_with("Warning") && said.contains("an unknown share") && !said.contains("100.0% of the c"),
            "{said}"
        );
        let summary = scratch.json(&format!("hotcold {command} --json"));
        assert!(summary["unknown_code_bytes"].as_u64() > Some(6000) && summary["warnings"][0].is_string(), "{summary}");
    }
}

#[test]
fn what_an_option_kept_out_of_the_training_is_not_said_never_to_have_run() {
    let scratch = built("");
    scratch.must("hotcold instrument named -o counting --profile p --skip main --skip idle && ./counting 9 0 0");
    let said = scratch.must("hotcold rewrite named --profile p -o out");
    assert!(said.contains("lies in 3 skipped functions"), "{said}");
    let report = scratch.must("hotcold report named out --profile p");
    assert!(report.contains("unknown  main: the training did not count it"), "{report}");
}

#[test]
fn samples_count_wherever_they_fall() {
    let scratch = built("");
    let sample = |(symbol, count)| Sample { at: address_of(&scratch, "named", symbol), count };
    let mut profile = Profile::new(Fingerprint::of(&scratch.read("prog")));
    profile.samples = [("known", 10), ("pinned", 190), ("unknown", 800)].map(sample).into();
    profile.normalize();
    scratch.write("p", profile.into_bytes());
    for command in ["rewrite prog --profile p -o out", "report prog out --profile p"] {
        let summary = scratch.json(&format!("hotcold {command} --json"));
        assert_eq!((&summary["executed_share"], &summary["executed_share_of"]), (&0.01.into(), &"samples".into()));
        assert_eq!(summary["skipped"][0]["executed_share"], 0.19);
        let said = scratch.must(&format!("hotcold {command}"));
        assert!(
            said.starts_with("Warning: the rewritten functions hold only 1.0%") && said.contains("80.0% of the time"),
            "{said}"
        );
    }
}

#[test]
fn a_set_is_judged_by_the_samples_of_its_first_run() {
    let scratch = built("");
    let outcome = scratch.json("hotcold optimize -o fast --json -- ./prog 1000 600000000 0");
    let file = &outcome["files"][0];
    assert!(file["executed_share_of"] == "samples" && file["executed_share"].as_f64() < Some(0.1), "{outcome}");
    assert!(file["warnings"][0].as_str().unwrap().contains("expect little gain"), "{outcome}");
}

#[test]
fn a_file_that_ran_without_counting_is_not_said_never_to_have_run() {
    let scratch = built("");
    let library = "gcc -O2 -shared -fPIC -Wl,-Bsymbolic -Dmain=unused $PROGRAMS/unseen.c -s -o libunseen.so";
    scratch.write("user.c", "long unknown(long); int main(void) { return !unknown(50000000); }");
    scratch.must(&format!("{library} && gcc user.c -L. -lunseen -Wl,-rpath,$PWD -o user"));
    scratch.must("hotcold instrument libunseen.so -o counting --profile p");
    for (arguments, cause) in [
        ("optimize named -o out --only idle -- ./named 5 0 0", "skipped functions"),
        ("optimize libunseen.so -o out -- ./user", "has no known function"),
        ("optimize -o set -- ./user", "has no known function"),
        ("rewrite libunseen.so -o out --profile p", "has no known function"),
    ] {
        let output = scratch.run(&format!("rm -f out.profile; hotcold {arguments}"));
        let said = text(&[output.stdout, output.stderr].concat());
        assert!(
            said.contains(cause) && !said.contains("never ran") && !said.contains("did not use"),
            "{arguments}: {said}"
        );
    }
}
