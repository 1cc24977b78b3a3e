//! The report is held against a trace of what really runs and against the symbols of the output,
//! and its page is opened in Chromium.

use crate::support::Scratch;
use hotcold_ids::InputAddr;
use hotcold_profile::{Fingerprint, Profile, Sample, Sum};
use iced_x86::{Decoder, DecoderOptions, FlowControl};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, SectionKind};
use serde_json::Value;
use std::collections::BTreeMap;

/// The report's figures for a fixed-address program, and how often each byte ran, from Valgrind's list of instructions.
fn traced(scratch: &Scratch, program: &str, arguments: &str) -> (BTreeMap<String, u64>, BTreeMap<u64, u64>) {
    scratch.must(&format!(
        "env -i valgrind -q --tool=lackey --trace-mem=yes --basic-counts=no --vex-guest-chase=no --log-file=trace ./{program} {arguments}"
    ));
    let (bytes, trace) = (scratch.read(program), String::from_utf8(scratch.read("trace")).unwrap());
    let file = ElfFile64::<LittleEndian>::parse(&bytes[..]).unwrap();
    let code: Vec<_> = file.sections().filter(|section| section.kind() == SectionKind::Text).collect();
    let lines = trace.lines().filter_map(|line| line.strip_prefix("I  ")?.split_once(','));
    let mut addresses: Vec<u64> = lines.map(|(address, _)| u64::from_str_radix(address, 16).unwrap()).collect();
    // An instruction with `rep` shows once for each round.
    addresses.dedup();
    let mut steps = BTreeMap::<_, u64>::new();
    addresses.array_windows().for_each(|&[at, next]| *steps.entry((at, next)).or_default() += 1);

    let (mut figures, mut executed) = (BTreeMap::<String, u64>::new(), BTreeMap::<u64, u64>::new());
    for ((at, next), count) in steps {
        let from = |section: &object::read::elf::ElfSection64<'_, '_, _>| {
            Some(
                Decoder::with_ip(
                    64,
                    section.data().ok()?.get(at.checked_sub(section.address())? as usize..)?,
                    at,
                    DecoderOptions::NONE,
                )
                .decode(),
            )
        };
        let Some(instruction) = code.iter().filter_map(from).find(|instruction| !instruction.is_invalid()) else {
            continue;
        };
        let kinds: &[&str] = match instruction.flow_control() {
            FlowControl::ConditionalBranch if next != instruction.next_ip() => &["branches", "branches_taken"],
            FlowControl::ConditionalBranch => &["branches"],
            FlowControl::UnconditionalBranch => &["jumps"],
            FlowControl::IndirectBranch => &["indirect_jumps"],
            _ if instruction.is_call_near() || instruction.is_call_near_indirect() => &["calls"],
            _ => &[],
        };
        kinds.iter().chain(&["instructions"]).for_each(|kind| *figures.entry(kind.to_string()).or_default() += count);
        (at..instruction.next_ip()).for_each(|byte| *executed.entry(byte).or_default() += count);
    }
    for (name, unit) in [("pages", 4096), ("cache_lines", 64)] {
        let mut units = BTreeMap::<u64, u64>::new();
        executed.iter().for_each(|(byte, count)| *units.entry(byte / unit).or_default() += count);
        let mut weights: Vec<u64> = units.into_values().collect();
        weights.sort();
        for percent in [90, 99, 100] {
            let enough = |&units: &usize| {
                100 * weights.iter().rev().take(units).sum::<u64>() >= percent * weights.iter().sum::<u64>()
            };
            figures.insert(format!("{name}_{percent}"), (0..).find(enough).unwrap() as u64);
        }
    }
    (figures, executed)
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn assert_map_shows(map: &Value, executed: &BTreeMap<u64, u64>) {
    let (start, size, total) = (number(&map["address"]), number(&map["cell_bytes"]), executed.values().sum::<u64>());
    let shares: BTreeMap<_, _> =
        list(&map["executed"]).iter().map(|cell| (number(&cell[0]), cell[1].as_f64().unwrap())).collect();
    for cell in 0..number(&map["cells"]) {
        let real: u64 = executed.range(start + cell * size..start + (cell + 1) * size).map(|(_, count)| count).sum();
        let share = shares.get(&cell).unwrap_or(&0.0);
        assert!(
            (share - real as f64 / total as f64).abs() < 0.001,
            "cell {cell} from {start:#x}: {share}, {real} of {total}"
        );
    }
}

#[test]
fn the_figures_are_those_of_a_trace() {
    const CALLS: &str = "g++ -DALONE $PROGRAMS/calls.cpp";
    for (compile, flags, options, rounds, weight) in [
        (CALLS, "-static -Wl,--emit-relocs", "", "2000", 1),
        (CALLS, "-no-pie -Wl,-z,now", "", "2000", 1),
        (CALLS, "-no-pie -Wl,-z,now", "--without inline,promote,plt --split-strategy all --skip looping", "2000", 1),
        // Functions stay where they are only after a run that is too long to trace.
        ("gcc $PROGRAMS/arranged.c", "-no-pie -Wl,-z,now", "", "20000", 100),
    ] {
        let scratch = Scratch::new();
        // The C library picks its routines by the processor, and Valgrind shows it another one.
        // Its start-up work grows with the environment.
        scratch.must(&format!(
            "{compile} -O2 -fno-pie {flags} -o old && hotcold instrument old -o cnt --profile once && env -i valgrind -q --tool=none ./cnt {rounds}"
        ));
        let once = Profile::parse(&scratch.read("once")).unwrap();
        let mut sum = Sum::default();
        sum.add(&once, weight).unwrap();
        scratch.write("p", sum.finish().unwrap().into_bytes());
        scratch.must(&format!("hotcold rewrite old --profile p -o new {options}"));
        let report = scratch.json("hotcold report old new --profile p --json");
        assert_eq!(list(&report["skipped"]).iter().any(|skipped| skipped["name"] == "mix"), weight > 1);
        assert_eq!((&report["before"]["estimated"], &report["after"]["estimated"]), (&false.into(), &true.into()));
        for (side, program, maps) in
            [("before", "old", &["before"][..]), ("after", "new", &["after_old", "after_new", "after_new_closer"])]
        {
            let (figures, executed) = traced(&scratch, program, rounds);
            maps.iter().for_each(|map| assert_map_shows(&report["maps"][map], &executed));
            assert!(figures.keys().all(|key| report[side][key].is_u64()));
            for (key, reported) in report[side].as_object().unwrap().iter().filter(|pair| pair.0 != "estimated") {
                // The start files have a few dozen instructions in no function, and `exit` does not return.
                let (reported, real) = (number(reported), figures.get(key).copied().unwrap_or(0));
                // A static program walks its program headers when it starts, and the instrumented file has five more.
                let for_headers = u64::from(flags.contains("-static"));
                let (reported, slack) = match key.as_str() {
                    "cache_lines_100" => (reported, 8),
                    key if key.starts_with("pages") || key.starts_with("cache_lines") => (reported, 1 + for_headers),
                    _ => (
                        reported / weight,
                        50 + real / 2000 + 400 * for_headers / if key == "instructions" { 1 } else { 5 },
                    ),
                };
                assert!(reported.abs_diff(real) <= slack, "{flags} {options}: {key} {side} is {real}, not {reported}");
            }
        }
    }
}

#[test]
fn functions_have_the_counts_of_the_source_and_the_fragments_of_the_output() {
    let scratch = Scratch::new();
    scratch.must(
        "g++ -O2 -DALONE $PROGRAMS/calls.cpp -o prog && hotcold optimize prog -o fast --skip choose -- ./prog 3000",
    );
    scratch.must("hotcold rewrite prog --profile fast.profile -o fast --skip choose --skip looping");
    let report = scratch.json("hotcold report prog fast --json --skip choose --skip looping");
    let named = |name: &str| list(&report["functions"]).iter().find(|function| function["name"] == name).unwrap();
    assert_eq!(named("diamond")["entries"], 3000);
    assert_eq!(named("(anonymous namespace)::Polygon<(unsigned int)5>::area(unsigned int)")["entries"], 1000);
    assert!(
        list(&report["functions"]).is_sorted_by_key(|function| std::cmp::Reverse(number(&function["instructions"])))
    );
    let skipped: Vec<_> = list(&report["skipped"]).iter().map(|skipped| skipped["name"].as_str().unwrap()).collect();
    assert_eq!(skipped, ["looping", "choose"]);
    assert_eq!(report["skipped"][0]["executed_share"], named("looping")["executed_share"]);
    assert!(report["skipped"][0]["estimated"] == false && report["skipped"][1]["estimated"] == true);

    let bytes = scratch.read("fast");
    let file = ElfFile64::<LittleEndian>::parse(&bytes[..]).unwrap();
    let new_code = file.section_by_name(".hotcold.text").unwrap().address();
    let symbols = file.symbols().filter(|symbol| symbol.address() >= new_code && symbol.size() > 0);
    let written: BTreeMap<_, _> = symbols.map(|symbol| (symbol.address(), symbol.size())).collect();
    let fragments = list(&report["functions"]).iter().flat_map(|function| list(&function["fragments"]));
    assert_eq!(
        fragments
            .map(|fragment| (number(&fragment["address"]), number(&fragment["bytes"])))
            .collect::<BTreeMap<_, _>>(),
        written
    );

    let text = scratch.must("strip fast && hotcold report prog fast -n 1 --skip choose --skip looping");
    assert!(text.contains("looping: left out by an option") && !text.contains("choose"), "{text}");
}

#[test]
fn an_output_is_taken_whatever_made_it_and_however_it_was_stripped() {
    let scratch = Scratch::trained("g++ -O2 -g -DALONE $PROGRAMS/calls.cpp", "3000");
    let inlined = |report: &Value| {
        let small = list(&report["functions"]).iter().find(|function| function["name"] == "small").unwrap();
        list(&small["inlined_into"]).len()
    };
    for (options, then, inlines) in [
        ("", "true", true),
        ("--without inline --all-functions --split-strategy random2 --seed 7", "strip fast", false),
        ("", "objcopy -R .hotcold.origins fast", true),
    ] {
        let summary = scratch.json(&format!("hotcold rewrite prog --profile p -o fast --json {options} && {then}"));
        let report = scratch.json("hotcold report prog fast --profile p --json");
        assert_eq!((&report["functions_rewritten"], inlined(&report) > 0), (&summary["functions_rewritten"], inlines));
    }
}

#[test]
fn a_report_on_another_output_is_refused_and_no_input_is_overwritten() {
    let scratch = Scratch::trained("g++ -O2 -DALONE $PROGRAMS/calls.cpp", "3000");
    scratch.must("hotcold rewrite prog --profile p -o fast --without inline");
    scratch.must("objcopy -R .hotcold.origins fast bare && strip prog -o other && hotcold rewrite other --all-functions -o foreign");
    scratch.refuses("hotcold report prog bare --profile p --html out", &["bare", "options"]);
    scratch.refuses("hotcold report prog foreign --profile p --html out", &["foreign", "another file"]);
    scratch.refuses("hotcold report prog p --profile p --html out", &["p:"]);
    scratch.refuses("hotcold report prog fast --html out", &["fast.profile"]);
    scratch.refuses("hotcold report fast --profile p --html out", &["original"]);
    for input in ["prog", "fast", "p"] {
        scratch.refuses(&format!("hotcold report prog fast --profile p --without inline --html {input}"), &["destroy"]);
    }
}

#[test]
fn names_stay_text_and_can_be_searched() {
    const MARKUP: &str = "</script><img/src=x/onerror=\"document.body.remove()\"><!--<script>&amp;{data}";
    // Each argument names the one before it twice.
    let arguments: String = "0123456789ABCDEFGHIJKLMNOPQRST".chars().map(|id| format!("S_IS{id}_S{id}_E")).collect();
    let endless = format!("_Z1f1AIiiE{arguments}");
    let names: [(&str, &[u8]); 4] = [
        ("small", MARKUP.as_bytes()),
        ("choose", b"<b>skipped</b>"),
        ("looping", b"line\nbreak\x1b[2J\xff\xe2\x80\xaeturned"),
        ("diamond", endless.as_bytes()),
    ];
    let scratch = Scratch::new();
    scratch.must("g++ -O2 -DALONE $PROGRAMS/calls.cpp -o '<i>prog'");
    for (old, new) in names {
        scratch.write("name", new);
        scratch.must(&format!("objcopy --redefine-sym {old}=\"$(cat name)\" '<i>prog'"));
    }
    scratch.must("hotcold optimize '<i>prog' -o fast --skip '<b>skipped</b>' -- './<i>prog' 3000");
    let command = "hotcold report '<i>prog' fast --skip '<b>skipped</b>'";
    let text = scratch.must(&format!("{command} -n 99 --html page.html"));
    assert!(text.contains(MARKUP) && text.contains(r"line\nbreak\u{1b}[2J") && !text.contains('\x1b'), "{text}");
    let report = scratch.json(&format!("{command} --json"));
    for name in [MARKUP, &endless] {
        assert!(list(&report["functions"]).iter().any(|function| function["name"] == name), "{name}");
    }

    let shown = |fragment: &str| {
        let page = scratch.must(&format!(
            "HOME=$PWD chromium --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
             --disable-component-update --disable-sync --user-data-dir=browser $([ $(id -u) = 0 ] && echo --no-sandbox) \
             --dump-dom \"file://$PWD/page.html{fragment}\""
        ));
        page.split_once("<script type=\"application/json\"").unwrap().0.to_owned()
    };
    let page = shown("");
    let as_text = MARKUP.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    for expected in
        [&format!("<summary>{as_text}</summary>"), r"line\u{a}break\u{1b}[2J�\u{202e}turned", "<title>&lt;i&gt;prog"]
    {
        assert!(page.contains(expected), "{expected} is not in {page}");
    }
    assert_eq!(page.matches("&lt;b&gt;skipped").count(), 1, "{page}");
    assert!(page.matches("<canvas").count() >= 3 && !page.contains("<img") && !page.contains("<b>"), "{page}");
    let found = shown("#search=POLYGON+int)5");
    let (functions, _) = found.split_once("id=\"skipped\"").unwrap();
    assert!(
        functions.matches("<summary>").count() == 1 && functions.contains("Polygon&lt;(unsigned int)5&gt;::area"),
        "{found}"
    );
}

#[test]
fn all_counts_from_samples_or_another_build_are_marked_as_estimates() {
    let scratch = Scratch::new();
    scratch.must("g++ -O2 -DALONE $PROGRAMS/calls.cpp -o prog");
    let bytes = scratch.read("prog");
    let at = ElfFile64::<LittleEndian>::parse(&bytes[..]).unwrap().symbol_by_name("looping").unwrap().address() as u32;
    let samples = vec![Sample { at: InputAddr::new(at), count: 500 }];
    scratch.write("p", Profile { samples, ..Profile::new(Fingerprint::of(&bytes)) }.into_bytes());
    assert_eq!(scratch.json("hotcold report prog --profile p --json")["before"]["estimated"], true);
    let text = scratch.must("hotcold report prog --profile p");
    let marks = |row: &str| text.lines().find(|line| line.contains(row)).unwrap().matches('~').count();
    assert_eq!(["They hold", "Pages that hold 90%", "branches taken", "looping"].map(marks), [1, 2, 2, 2], "{text}");

    scratch.must("g++ -O1 -DALONE $PROGRAMS/calls.cpp -o old && hotcold optimize old -o fast -- ./old 100");
    let carried = scratch.json("hotcold report prog --profile fast.profile --profile-of old --json");
    assert_eq!(carried["before"]["estimated"], true);
}
