//! Tests that need to see inside a rewrite. The IR is verified after every pass in all of them.

use crate::{Options, instrument, optimize};
use hotcold_binary::Selection;
use hotcold_binary::cfg::plant_fault;
use hotcold_check::{Fault, Mismatch, check};
use hotcold_isa::{Flags, RegisterSet};
use hotcold_profile::Profile;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

/// `source` is a path under `tests`.
fn build(compiler: &str, source: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let (source, program) =
        (format!("{}/../../tests/{source}", env!("CARGO_MANIFEST_DIR")), folder.path().join("prog"));
    let mut command = Command::new(compiler);
    assert!(command.args(["-O2", "-fPIE", "-pie", &source, "-o"]).arg(&program).status().unwrap().success());
    std::fs::read(program).unwrap()
}

/// The checker's verdicts on an instrumented and on an optimized copy of a case, if liveness forgets something.
fn verdicts(compiler: &str, case: &str, flags: Flags, registers: RegisterSet) -> [Option<Mismatch>; 2] {
    let input = build(compiler, &format!("cases/rewrite/{case}"));
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).start_handler(move |_| plant_fault(flags, registers));
    let images = pool.build().unwrap().install(|| {
        let options = Options { all_functions: true, ..Options::default() };
        [
            instrument(&input, b"profile", &Selection::default()).unwrap().image,
            optimize(&input, None, &options).unwrap().image,
        ]
    });
    images.map(|image| match check(&input, &image) {
        Ok(_) => None,
        Err(Fault::Code { mismatch, .. }) => Some(mismatch),
        Err(other) => panic!("{other}"),
    })
}

#[test]
fn the_checker_stops_a_register_that_is_wrongly_taken_for_dead() {
    for (compiler, case) in [
        ("clang-22", "goto_index_is_preserve_none_argument.c"),
        ("gcc", "goto_index_live_in_cold_part.c"),
        ("clang++-22", "goto_index_live_in_landing_pad.cpp"),
        ("gcc", "goto_label_outlives_jump.c"),
    ] {
        assert_eq!(verdicts(compiler, case, Flags::NONE, RegisterSet::NONE), [None; 2], "{case}");
        assert_eq!(verdicts(compiler, case, Flags::NONE, RegisterSet::ALL), [Some(Mismatch::Register); 2], "{case}");
    }
}

#[test]
fn the_checker_stops_flags_that_are_wrongly_taken_for_dead() {
    let without_flags = |case| verdicts("gcc", case, !Flags::NONE, RegisterSet::NONE);
    for case in ["flags_live_across_blocks.c", "result_in_flags.c", "flags_live_at_table_targets.c"] {
        assert_eq!(verdicts("gcc", case, Flags::NONE, RegisterSet::NONE), [None; 2], "{case}");
        assert_eq!(without_flags(case)[0], Some(Mismatch::Flags), "{case}");
    }
    assert_eq!(without_flags("flags_live_at_table_targets.c")[1], Some(Mismatch::Flags));
}

fn train(input: &[u8]) -> Profile {
    let folder = tempfile::tempdir().unwrap();
    let (program, path) = (folder.path().join("counting"), folder.path().join("profile"));
    let instrumented = instrument(input, path.as_os_str().as_bytes(), &Selection::default()).unwrap();
    let mut blank = instrumented.profile.description;
    blank.resize(instrumented.profile.file_bytes as usize, 0);
    std::fs::write(&path, blank).unwrap();
    // Another test may fork while this one has a file open for writing, which could then not be run. So `cp` writes it.
    let written = folder.path().join("written");
    std::fs::write(&written, &instrumented.image[..]).unwrap();
    std::fs::set_permissions(&written, std::fs::Permissions::from_mode(0o700)).unwrap();
    assert!(Command::new("cp").args([&written, &program]).status().unwrap().success());
    assert!(Command::new(program).output().unwrap().status.success());
    Profile::parse(&std::fs::read(path).unwrap()).unwrap()
}

#[test]
fn each_pass_works_on_what_the_others_left_and_the_listing_shows_it() {
    let input = build("gcc", "programs/chained_calls.c");
    let options = Options { print: Some(vec!["work".into()]), ..Options::default() };
    let optimized = optimize(&input, Some(&train(&input)), &options).unwrap();
    check(&input, &optimized.image).unwrap();
    let (listing, calls) = (&optimized.listing, optimized.summary.calls);
    assert_eq!([calls.promoted, calls.inlined], [1000; 2], "{listing}");
    // The promoted callee is inlined, and the tail call that it ends with then goes past the PLT.
    let lines_with = |words: &str| listing.lines().filter(|line| line.contains(words)).count();
    assert_eq!([lines_with("+  compare "), lines_with("+  call through [0x")], [1, 1], "{listing}");
    assert!(lines_with("# inlined at") > 0 && lines_with(" (new): count 1000") > 1, "{listing}");
}

#[test]
fn a_table_is_copied_however_many_rounds_liveness_needs() {
    let input = build("gcc", "programs/long_way_back.c");
    let options = Options { all_functions: true, print: Some(vec!["pick".into()]), ..Options::default() };
    let optimized = optimize(&input, None, &options).unwrap();
    check(&input, &optimized.image).unwrap();
    assert!(optimized.listing.contains("set %rax to entry %rdi of table 0"), "{}", optimized.listing);
}
