//! The programs of tests/cases/passes behave as before, and what should move in them does.

mod common;

use common::{Scratch, assert_contains, plugin, repository};

/// `remarks` are due with the default options, and `forced` ones without the cost models.
fn check(file: &str, remarks: &[&str], forced: &[&str]) {
    let source = repository().join("tests/cases/passes").join(file);
    let text = std::fs::read_to_string(&source).unwrap();
    let header = |key: &str| text.lines().filter_map(|line| line.strip_prefix(key)).collect::<Vec<_>>().join(" && ");
    let (build, run) = (header("// build: "), header("// run: "));
    let scratch = Scratch::new();
    let behaviour = |passes: &str, options: &str| {
        let log = scratch
            .run_with(&build, &[("SRC", source.to_str().unwrap()), ("PASSES", passes), ("HOTCOLD_OPTIONS", options)]);
        let output = scratch.attempt(if run.is_empty() { "./prog" } else { &run }, &[]);
        (log, (output.status.code(), String::from_utf8(output.stdout).unwrap()))
    };
    let (_, expected) = behaviour("", "");
    assert!(!expected.1.is_empty());
    let passes =
        format!("-fpass-plugin={} -fverify-intermediate-code -Rpass=hotcold -Rpass-missed=hotcold", plugin().display());
    for (options, due) in [("", remarks), ("force", forced), ("force,stress=1", &[])] {
        let (log, got) = behaviour(&passes, options);
        assert_eq!(got, expected, "with the options `{options}`");
        due.iter().for_each(|remark| assert_contains(&log, remark));
    }
}

macro_rules! cases {
    ($($name:ident . $suffix:ident: $remarks:expr $(, $forced:literal)*;)*) => {$(
        #[test]
        fn $name() {
            check(concat!(stringify!($name), ".", stringify!($suffix)), &$remarks, &[$($forced),*]);
        }
    )*};
}

cases! {
    alloca_outlives_region.c: ["a cold block stays in checksum", "outlined from scoped_array"];
    cleanup_order.cpp: ["outlined from _ZN5WholeC2Ei", "outlined from main"], "outlined from _ZL5buildb";
    coroutine.cpp: ["outlined from _ZL5counti.resume"];
    debug_info.c: ["outlined from normalize", "guard of describe is inlined into main"];
    guard_recursion.c: ["guard of ping is inlined into main", "guard of handler is inlined"], "guard of ping is inlined into pong", "guard of branch is inlined into branch";
    guard_shapes.c: ["guard of either is inlined", "guard of both is inlined", "guard of mixed is inlined", "guard of with_effects is inlined", "guard of several_returns is inlined"];
    guard_with_large_buffer.c: ["would enlarge the stack frames"];
    handler_order.cpp: ["outlined from _ZL8forwardsi", "outlined from _ZL9backwardsi"];
    inline_in_two_units.cpp: ["outlined from _Z6lookupi", "guard of _Z6lookupi is inlined"];
    label_addresses.c: ["a cold block stays in interpret", "outlined from interpret"];
    lifetime_crosses_region.c: ["outlined from ends_in_region", "outlined from written_in_region"];
    many_exits.c: ["outlined from scan"];
    musttail_in_cold_region.c: ["a cold block stays in step"];
    nested_try.cpp: ["outlined from _ZL6handlei"];
    nodebug_parent.c: ["outlined from user"];
    nomerge_call_sites.c: ["a cold block stays in first", "a cold block stays in second"];
    return_address.c: ["a cold block stays in reserve"];
    setjmp_in_cold_region.c: ["attempt is left alone: it calls a function that returns twice"];
    struct_by_value.c: ["outlined from clamp", "guard of rotate is inlined"];
    target_avx2.c: ["outlined from accumulate"];
    throw_from_cold_region.cpp: ["outlined from _ZL4barei", "outlined from _ZL6lockedi"];
    variadic_cold_region.c: ["a cold block stays in started_in_region", "outlined from advanced_in_region"];
}

/// `bench/run plugin-fuzz` without counts runs the full check.
#[test]
fn random_programs() {
    let script = repository().join("bench/run");
    let command = format!("python3 -B '{}' plugin-fuzz \"$PLUGIN\" --csmith 15 --exceptions 10", script.display());
    let log = Scratch::new().run(&command);
    assert_eq!(log.matches("Outlined=").count(), 2, "{log}");
}
