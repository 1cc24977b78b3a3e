//! Plants faults in the result of the analysis, and sees the checker stop each.

use super::{Live, Liveness};
use crate::{Options, Selection, instrument, optimize};
use hotcold_check::{Fault, Mismatch, check};
use std::cell::Cell;
use std::process::Command;

thread_local! {
    /// What is wrongly taken for dead everywhere.
    static FORGOTTEN: Cell<Live> = Cell::default();
}

pub fn damage(mut found: Liveness) -> Liveness {
    found.before.iter_mut().chain(&mut found.after_table).for_each(|live| *live = live.without(FORGOTTEN.get()));
    found
}

/// The verdicts on an instrumented and on an optimized copy of a case.
fn verdicts(compiler: &str, case: &str, forgotten: Live) -> [Option<Mismatch>; 2] {
    let folder = tempfile::tempdir().unwrap();
    let (source, program) =
        (format!("{}/../../tests/cases/rewrite/{case}", env!("CARGO_MANIFEST_DIR")), folder.path().join("prog"));
    assert!(
        Command::new(compiler).args(["-O2", "-fPIE", "-pie", &source, "-o"]).arg(&program).status().unwrap().success()
    );
    let input = std::fs::read(program).unwrap();
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(1)
        .start_handler(move |_| FORGOTTEN.set(forgotten))
        .build()
        .unwrap();
    let images = pool.install(|| {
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
fn a_register_that_is_wrongly_taken_for_dead() {
    for (compiler, case) in [
        ("clang-22", "goto_index_is_preserve_none_argument.c"),
        ("gcc", "goto_index_live_in_cold_part.c"),
        ("clang++-22", "goto_index_live_in_landing_pad.cpp"),
        ("gcc", "goto_label_outlives_jump.c"),
    ] {
        assert_eq!(verdicts(compiler, case, Live::default()), [None; 2], "{case}");
        assert_eq!(verdicts(compiler, case, Live::leaving(false)), [Some(Mismatch::Register); 2], "{case}");
    }
}

#[test]
fn flags_that_are_wrongly_taken_for_dead() {
    for case in ["flags_live_across_blocks.c", "result_in_flags.c", "flags_live_at_table_targets.c"] {
        assert_eq!(verdicts("gcc", case, Live::default()), [None; 2], "{case}");
        assert_eq!(verdicts("gcc", case, Live::new(u32::MAX, 0))[0], Some(Mismatch::Flags), "{case}");
    }
    assert_eq!(verdicts("gcc", "flags_live_at_table_targets.c", Live::new(u32::MAX, 0))[1], Some(Mismatch::Flags));
}
