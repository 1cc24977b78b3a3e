//! Each file of `ir/` goes through `opt`, which also verifies the result.
//!
//! `; passes:` starts a run. The lines after it are checks: `; has F: TEXT` and `; lacks F: TEXT`
//! look into function F and its attributes, `; absent F` wants no such function, and `; remark:` looks
//! at the remarks.

mod common;

use common::{Scratch, assert_contains};

fn definition(module: &str, name: &str) -> Option<String> {
    let header = module.lines().find(|line| line.starts_with("define ") && line.contains(&format!(" @{name}(")))?;
    let start = module.find(header)?;
    let body = &module[start..start + module[start..].find("\n}")?];
    let groups = header.split(' ').filter(|word| word.starts_with('#'));
    let attributes =
        groups.filter_map(|group| module.lines().find(|line| line.starts_with(&format!("attributes {group} "))));
    Some(attributes.fold(body.to_owned(), |text, line| text + "\n" + line))
}

fn check(source: &str) {
    let scratch = Scratch::new();
    scratch.write("input.ll", source);
    let mut output = String::new();
    for line in source.lines().filter_map(|line| line.strip_prefix("; ")) {
        let (head, text) = line.split_once(": ").unwrap_or((line, ""));
        let function = |name| definition(&output, name).unwrap_or_else(|| panic!("no {name} in:\n{output}"));
        match head.split(' ').collect::<Vec<_>>()[..] {
            ["passes"] => {
                output = scratch.run(&format!(
                    "opt-22 -load-pass-plugin=$PLUGIN '-passes={text}' -pass-remarks=hotcold -pass-remarks-missed=hotcold -S input.ll"
                ));
            }
            ["has", name] => assert_contains(&function(name), text),
            ["lacks", name] => {
                assert!(!function(name).contains(text), "{line}\n{}", function(name))
            }
            ["absent", name] => assert_eq!(definition(&output, name), None, "{line}"),
            ["remark"] => assert_contains(&output, text),
            _ => {}
        }
    }
    assert!(!output.is_empty());
}

macro_rules! files {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            check(include_str!(concat!("ir/", stringify!($name), ".ll")));
        }
    )*};
}

files!(cold_callees, coldness, combined, error_paths, exceptions, guards, marks, parts, profiled, tolls, unwind_tables);

#[test]
fn a_region_may_have_hundreds_of_inputs() {
    let parameters: Vec<String> = (0..300).map(|number| format!("i32 %p{number}")).collect();
    let calls: String =
        parameters.iter().map(|parameter| format!("call void @rare({parameter}, ptr @f, ptr @f)\n")).collect();
    check(&format!(
        "; passes: hotcold-split<growth=1000>\n; has f.cold.1: i32 %299\ndeclare void @rare(i32, ptr, ptr) cold
         define void @f(i1 %c, {}) {{ br i1 %c, label %cold, label %end\ncold:\n{calls}br label %end\nend: ret void }}",
        parameters.join(", ")
    ));
}

#[test]
fn code_and_unwind_tables_stay_within_the_growth_budget() {
    // Function `n` has 60 calls that run, and `4 + n / 4` that are cold.
    let function = |n: usize| {
        let calls = |callee: &str, count| format!("call void @{callee}(i32 %x, ptr @g)\n").repeat(count);
        let (cold, hot) = (calls(&format!("rare{n}"), 4 + n / 4), calls("g", 60));
        format!(
            "declare void @rare{n}(i32, ptr) cold\ndefine void @f{n}(i1 %c, i32 %x) uwtable {{
             br i1 %c, label %cold, label %end\ncold:\n{cold}br label %end\nend:\n{hot}ret void }}\n"
        )
    };
    let source = format!("declare void @g(i32, ptr)\n{}", (0..40).map(function).collect::<String>());
    check(&format!(
        "; passes: hotcold-split\n; has f39: @f39.cold.1\n; absent f0.cold.1\n; remark: have used up growth\n\
         ; passes: hotcold-split<growth=200>\n; has f0: @f0.cold.1\n{source}"
    ));

    assert_within_budget(&source);
}

#[test]
fn regions_that_differ_in_too_many_constants_do_not_count_as_merged() {
    let function = |n: usize| {
        let cold: String = (0..4).map(|m| format!("call void @rare(i32 %x, i32 {}, ptr @g)\n", 4 * n + m)).collect();
        let hot = "call void @g(i32 %x, ptr @g)\n".repeat(10);
        format!(
            "define void @f{n}(i1 %c, i32 %x) uwtable {{
             br i1 %c, label %cold, label %end\ncold:\n{cold}br label %end\nend:\n{hot}ret void }}\n"
        )
    };
    let functions: String = (0..200).map(function).collect();
    assert_within_budget(&format!("declare void @g(i32, ptr)\ndeclare void @rare(i32, i32, ptr) cold\n{functions}"));
}

fn assert_within_budget(source: &str) {
    let scratch = Scratch::new();
    scratch.write("input.ll", source);
    let [plain, split] = ["verify", "hotcold-split"].map(|passes| {
        let sizes = scratch.run(&format!(
            "opt-22 -load-pass-plugin=$PLUGIN -passes={passes} input.ll | llc-22 -relocation-model=pic -filetype=obj -o a.o
             ld.lld-22 -shared -Bsymbolic --eh-frame-hdr a.o && llvm-size-22 -A a.out | awk '/^.(text|eh_frame)/ {{ print $2 }}'"
        ));
        sizes.lines().map(|size| size.parse::<f64>().unwrap()).sum::<f64>()
    });
    assert!(split <= 1.02 * plain, "{split} against {plain}");
}

#[test]
fn calls_that_the_budget_leaves_out_count_against_a_split() {
    let calls = "call void @guarded(i32 %n)\n".repeat(100);
    check(&format!(
        "; passes: hotcold-partial-inline\n; absent guarded.body\n; remark: would cost its other callers more
; passes: hotcold-partial-inline<guard-growth=10000>\n; has caller: @guarded.body
         declare void @work(i32)
         define internal void @guarded(i32 %n) {{
           %square = mul i32 %n, %n\n%zero = icmp eq i32 %square, 0\nbr i1 %zero, label %end, label %body
         body:\ncall void @work(i32 %square)\nbr label %end\nend: ret void }}
         define void @caller(i32 %n) {{\n{calls}{calls}ret void }}"
    ));
}

#[test]
fn an_interpreter_keeps_even_its_identical_landing_pads() {
    let step = |n: usize| {
        let next = (n + 1) % 600;
        format!(
            "step{n}: invoke void @work() to label %step{next} unwind label %pad{n}
             pad{n}: %e{n} = landingpad {{ ptr, i32 }} cleanup\nbr label %cleanup\n"
        )
    };
    check(&format!(
        "; passes: hotcold-split\n; has run: pad0:\n; has run: pad599:\n; remark: a very large loop
         declare void @work()\ndeclare i32 @__gxx_personality_v0(...)
         define void @run() personality ptr @__gxx_personality_v0 {{\nbr label %step0\n{}cleanup: ret void }}",
        (0..600).map(step).collect::<String>()
    ));
}
