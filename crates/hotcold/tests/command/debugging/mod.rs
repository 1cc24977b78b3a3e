//! Debuggers and profilers must show the same of an output as of its original.

mod tools;

use crate::support::{Scratch, repository, text};
use hotcold_rewrite::Options;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection};
use std::collections::BTreeSet;
use tools::{FILES, gdb, plain, stop_at_instructions, symbolizes_alike, verifies, views};

const TRAINING: &str = "100000 1";
/// With these arguments the program reaches the code that the training leaves cold.
const ARGUMENTS: &str = "40 -1";
const SOURCES: &str = "$PROGRAMS/debugged/main.cpp $PROGRAMS/debugged/shapes.cpp";
const LLVM: &str = "llvm-addr2line-22";

/// Builds `old`, and rewrites it to `new`. Returns the notes too.
fn rewritten(build: &str, options: &str) -> (Scratch, String) {
    let scratch = Scratch::new();
    scratch.must(&format!("{build} && hotcold instrument old -o counting --profile p && ./counting {TRAINING}"));
    let notes = scratch.must(&format!("hotcold rewrite old --profile p -o new {options} 2>&1 > /dev/null"));
    // Short lines are the names of slow steps, not notes.
    let notes = notes.lines().filter(|line| line.split(' ').count() > 4).collect();
    (scratch, notes)
}

fn marked(file: &str, mark: &str) -> String {
    let source = std::fs::read_to_string(repository("tests/programs/debugged").join(file)).unwrap();
    let line = source.lines().position(|line| line.ends_with(&format!("// stop: {mark}"))).unwrap();
    format!("{file}:{}", line + 1)
}

/// In a run of its own for each place, gdb must stop in new code and show the same.
#[track_caller]
fn stops_alike(scratch: &Scratch, places: &[(String, &str)]) {
    let run = |(place, show): &(String, &str)| {
        let view = format!("echo @@{place}\\n\nbt\ninfo args\n{show}\necho @@\\n");
        format!("break {place}\nrun {ARGUMENTS}\n{view}\nwith print demangle off -- info symbol $pc\ndelete\n")
    };
    let script: String = places.iter().map(run).collect();
    let [old, new] = FILES.map(|file| gdb(scratch, file, &format!("set print entry-values no\n{script}")));
    assert_eq!(new.matches("in section .text").count(), places.len(), "{new}");
    assert!(new.contains(".cold.1"), "{new}");
    assert!(!new.contains("Dwarf Error") && new.matches("warning").count() <= old.matches("warning").count(), "{new}");
    for (old, new) in views(&old).iter().zip(&views(&new)) {
        assert!(old == new, "at {}:\n{}instead of\n{}", old.0, new.1, old.1);
    }
}

fn cpp_stops_alike(scratch: &Scratch) {
    let places = [
        ("run".into(), "print own"),
        ("geo::Path::walk".into(), "print *this\nprint own"),
        ("scale".into(), "print own\nup\nprint own\ninfo locals"),
        (marked("shapes.h", "compiler's inlining"), "info locals"),
        (marked("shapes.cpp", "hot"), "info locals"),
        (marked("shapes.cpp", "cold"), "info locals"),
        (marked("shapes.cpp", "past the guard"), "print path.name"),
        (marked("main.cpp", "array"), "print values"),
        ("complain if value == 1".into(), "up\ninfo locals"),
    ];
    stops_alike(scratch, &places);
}

/// No place where gdb can be asked to stop may lie inside a forwarding jump.
fn survives_every_breakpoint(scratch: &Scratch) {
    let files = ["main.cpp", "shapes.cpp", "shapes.h"];
    let lines = files.iter().flat_map(|file| (1..46).map(move |line| format!("{file}:{line}")));
    let inlined = ["operator[]", "atol", "basic_string", "_Alloc_hider", "_M_local_data", "vector", "size", "distance"];
    let script: String = lines.chain(inlined.map(String::from)).map(|place| format!("break {place}\n")).collect();
    let table = gdb(scratch, "new", &format!("{script}info breakpoints\n"));
    let addresses = table.split_whitespace().filter_map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    let addresses: BTreeSet<_> = addresses.collect();
    let bytes = scratch.read("new");
    let file = ElfFile64::<LittleEndian>::parse(&bytes[..]).unwrap();
    let manifest = file.section_by_name(".hotcold.manifest").unwrap().data().unwrap();
    let forwards = manifest.as_chunks::<20>().0.iter().filter(|record| record[0] == 3);
    let forwards: Vec<u64> =
        forwards.map(|record| u32::from_le_bytes(*record[4..].first_chunk().unwrap()).into()).collect();
    assert!(forwards.len() > 5 && addresses.len() > 50, "{table}");
    for jump in forwards {
        assert_eq!(addresses.range(jump + 1..jump + 5).next(), None, "{table}");
    }
}

#[test]
fn gcc_with_dwarf_5_and_gdbs_index() {
    let (scratch, notes) = rewritten(&format!("g++ -O2 -g3 -gdwarf-5 {SOURCES} -o old && gdb-add-index old"), "");
    assert_eq!(notes, "");
    cpp_stops_alike(&scratch);
    symbolizes_alike(&scratch, "addr2line");
    symbolizes_alike(&scratch, LLVM);
    assert!(tools::instructions(&scratch).iter().any(|instruction| instruction.inlined_at.is_some()));

    let script = format!("break geo::Path::walk\nrun {ARGUMENTS}\nbt\nprint EXIT_FAILURE\nmaint print objfiles\n");
    let output = gdb(&scratch, "new", &script);
    assert!(
        ["from=from@entry=0", "$1 = 1", ".gdb_index: version"].iter().all(|part| output.contains(part)),
        "{output}"
    );

    survives_every_breakpoint(&scratch);

    scratch.must("hotcold --threads 1 rewrite old --profile p -o one && cmp one new");
    scratch.must("hotcold rewrite old --profile p -o kept --keep-old-debug-info");
    let dump = |file| scratch.must(&format!("readelf -x .debug_info -x .debug_line {file}"));
    assert!(dump("kept") == dump("old") && dump("new") != dump("old"));
}

#[test]
fn clang_with_dwarf_4_compressed_and_every_block_apart() {
    let build = format!("clang++-22 -O2 -gdwarf-4 -fuse-ld=lld -Wl,--compress-debug-sections=zstd {SOURCES} -o old");
    let (scratch, notes) = rewritten(&build, "");
    assert_eq!(notes, "");
    cpp_stops_alike(&scratch);
    verifies(&scratch);
    assert!(scratch.must("readelf -t new").contains("ZLIB"));

    scratch.must("hotcold rewrite old --profile p -o new --all-functions --split-strategy all");
    symbolizes_alike(&scratch, LLVM);
    verifies(&scratch);
}

#[test]
fn split_dwarf_in_dwo_files_and_in_a_package() {
    // gdb 13 finds no variables in clang's split DWARF 5, though it does in the copies.
    let build = format!("clang++-22 -O2 -gdwarf-4 -gsplit-dwarf -c {SOURCES} && clang++-22 main.o shapes.o -o old");
    let (scratch, notes) = rewritten(&build, "");
    assert_eq!(notes, "");
    cpp_stops_alike(&scratch);
    verifies(&scratch);

    scratch.must("mv new from-dwo && llvm-dwp-22 -e old -o old.dwp && rm *.dwo");
    scratch.must("hotcold rewrite old --profile p -o new && cmp new from-dwo && cmp old.dwp new.dwp");
    symbolizes_alike(&scratch, LLVM);

    let notes = scratch.must("rm *.dwp && hotcold rewrite old --profile p -o new 2>&1");
    assert!(notes.contains("the .dwo file of 2 units is missing"), "{notes}");
    assert!(
        scratch.must("readelf -wL new").matches("shapes.cpp").count()
            > scratch.must("readelf -wL old").matches("shapes.cpp").count()
    );
}

#[test]
fn a_separate_debug_file_by_link_and_by_build_id() {
    let separate = "objcopy --only-keep-debug --compress-debug-sections old old.debug && objcopy -S --add-gnu-debuglink=old.debug old";
    let (scratch, notes) = rewritten(&format!("g++ -O2 -gdwarf-4 {SOURCES} -o old && {separate}"), "");
    assert!(notes.contains("new.debug"), "{notes}");
    cpp_stops_alike(&scratch);
    symbolizes_alike(&scratch, "addr2line");
    symbolizes_alike(&scratch, LLVM);
    assert!(!scratch.must("nm new").contains("walk") && scratch.must("nm new.debug").contains("walkEli.cold.1"));

    let by_id = "id=$(readelf -n old | awk '/Build ID/ {print $3}') && mkdir -p store/.build-id/${id:0:2}";
    scratch.must(&format!("{by_id} && mv old.debug store/.build-id/${{id:0:2}}/${{id:2}}.debug && mv new.debug first"));
    scratch.must("hotcold rewrite old --profile p -o new --debug-dir store && cmp new.debug first && rm new.debug");
    let notes = scratch.must("hotcold rewrite old --profile p -o new 2>&1 && test ! -e new.debug");
    assert!(notes.contains("\"old.debug\" was not found"), "{notes}");

    // The output takes the input's name, which must not destroy the input's debug file.
    scratch.must("cp store/.build-id/*/* old.debug && mv old original && hotcold rewrite original --profile p -o old");
    scratch.must("cmp old.debug store/.build-id/*/* && readelf -p .gnu_debuglink old | grep old.hotcold.debug");
    assert!(!scratch.must("readelf -S new").contains("debuglink"));
}

#[test]
fn rust_in_gdb_and_in_its_backtraces() {
    let (scratch, notes) = rewritten("rustc -O -g $PROGRAMS/debugged/main.rs -o old", "");
    assert_eq!(notes, "");
    let marks = ["compiler's inlining", "hotcold's inlining", "hot", "cold"]
        .map(|mark| (marked("main.rs", mark), "info locals"));
    stops_alike(
        &scratch,
        &[&marks[..], &[("main::ledger::Account::apply".into(), "print *self\nprint *entry")]].concat(),
    );
    symbolizes_alike(&scratch, LLVM);
    verifies(&scratch);
    let [old, new] = FILES.map(|file| {
        let output = scratch.run(&format!("RUST_BACKTRACE=full ./{file} {ARGUMENTS}"));
        plain(text(&output.stderr).split_once("stack backtrace").unwrap().1)
    });
    assert!(new.contains(&marked("main.rs", "cold")), "{new}");
    assert_eq!(old, new);
}

#[test]
fn gcc_with_split_dwarf() {
    for flags in ["-g -fcf-protection", "-gdwarf-4 -fdebug-types-section -fuse-ld=gold -Wl,--gdb-index"] {
        let build = format!("g++ -O2 -gsplit-dwarf {flags} -c {SOURCES} && g++ {flags} main.o shapes.o -o old");
        let (scratch, notes) = rewritten(&build, "");
        assert_eq!(notes, "");
        cpp_stops_alike(&scratch);
        survives_every_breakpoint(&scratch);
    }
}

/// `llvm-dwarfdump-22 --verify` never ends on a call that GCC describes within a block, so this has none.
#[test]
fn gcc_without_calls_verifies() {
    let (scratch, _) = rewritten(&format!("g++ -O2 -gdwarf-4 -gstrict-dwarf {SOURCES} -o old"), "");
    verifies(&scratch);
}

#[test]
fn a_callee_that_is_inlined_and_not_copied() {
    let scratch = Scratch::new();
    scratch.must("gcc -O2 -g $PROGRAMS/arranged.c -o old && hotcold instrument old -o counting --profile p && ./counting 3000000");
    assert!(scratch.must("hotcold rewrite old --profile p -o new").contains("mix: a copy would be no faster"));
    symbolizes_alike(&scratch, "addr2line");
    let output = gdb(&scratch, "new", "break mix\nrun 1\necho @@in\\n\nbt\n");
    assert!(views(&output)["in"].starts_with("#0 mix (x=0)") && output.contains("#1  churn"), "{output}");
}

#[test]
fn a_file_that_clang_spells_twice_is_listed_once() {
    let sources = "$OLDPWD/debugged/main.cpp $OLDPWD/debugged/shapes.cpp";
    let build =
        format!("cp -r $PROGRAMS/debugged . && mkdir build && (cd build && clang++-22 -O2 -g {sources} -o ../old)");
    let (scratch, _) = rewritten(&build, "");
    verifies(&scratch);
    symbolizes_alike(&scratch, LLVM);
}

#[test]
fn no_index_is_left_stale() {
    let build = format!("clang++-22 -O2 -g -gpubnames -fuse-ld=lld -Wl,--debug-names {SOURCES} -o old");
    let (scratch, notes) = rewritten(&build, "");
    assert!(notes.contains(".debug_names is left out") && !scratch.must("readelf -S new").contains("debug_names"));
    verifies(&scratch);

    // The index numbers type units after all others.
    let build = format!("g++ -O2 -gdwarf-4 -fdebug-types-section {SOURCES} -o old && gdb-add-index old");
    let (scratch, _) = rewritten(&build, "");
    let output = gdb(&scratch, "new", "ptype geo::Point\nbreak geo::scale\n");
    assert!(output.contains("long y;") && output.contains("(3 locations)"), "{output}");
    cpp_stops_alike(&scratch);
}

/// A function that is called through a pointer begins in the old code.
#[test]
fn stepping_into_a_forwarded_function_and_stopping_in_it() {
    for compiler in ["gcc -O0", "gcc -O0 -fcf-protection", "clang-22 -O1"] {
        let (scratch, _) =
            rewritten(&format!("{compiler} -g $PROGRAMS/debugged/pointer.c -o old"), "--without promote,redirect");
        let call = marked("pointer.c", "call");
        let steps = gdb(&scratch, "new", &format!("break {call}\nrun 3 1\ndelete\nstep\necho @@in\\n\nbt\n"));
        assert!(views(&steps)["in"].starts_with("#0 triple ("), "{compiler}: {steps}");
        let stops = gdb(&scratch, "new", "break triple\nignore 1 100\nrun 3 1\ninfo breakpoints\n");
        assert!(stops.contains("already hit 3 times") && stops.contains("exited normally"), "{compiler}: {stops}");
    }
}

#[test]
fn valgrind_and_perf() {
    let (scratch, _) = rewritten(&format!("g++ -O2 -g {SOURCES} -o old"), "");
    let [old, new] = FILES.map(|file| {
        // A handler's exception is allocated from a cold fragment.
        let options = "--tool=memcheck --xtree-memory=full --xtree-memory-file=tree.ms";
        scratch.must(&format!("valgrind -q {options} ./{file} {ARGUMENTS} && grep -E '[(](main|shapes)[.]' tree.ms"))
    });
    let places = |tree: &str| -> BTreeSet<_> {
        let place = |line: &str| line.split_once(": 0x").or(line.split_once(" 0x")).map(|parts| parts.1.to_owned());
        let frames = tree.lines().filter_map(place);
        frames
            .map(|frame| {
                (
                    plain(frame.split_once(": ").unwrap().1.rsplit_once(" (").unwrap().0),
                    frame.rsplit_once(" (").unwrap().1.to_owned(),
                )
            })
            .collect()
    };
    assert!(new.contains(&marked("shapes.cpp", "cold")), "{new}");
    assert_eq!(places(&old), places(&new));

    // The kernel may refuse to sample.
    if scratch.run("perf record -N -e cpu-clock:u -F 5000 -o samples ./new 30000000 1").status.success() {
        let report = scratch.must("perf report -i samples --stdio --dsos new --sort symbol,srcline -q");
        // By chance a sample falls into the PLT or the start files, which have no lines.
        let is_own = |line: &&str| ["[.] geo::", "[.] run"].iter().any(|name| line.contains(name));
        let lines: Vec<_> = report.lines().filter(is_own).collect();
        assert!(lines.iter().any(|line| line.contains("geo::Path::walk")), "{report}");
        assert!(lines.iter().all(|line| line.contains(".cpp:") || line.contains(".h:")), "{report}");
    }
}

#[test]
fn damaged_debug_information_costs_only_itself() {
    let scratch = Scratch::new();
    scratch.must("gcc -O2 -g $PROGRAMS/trainee.c -o a && gdb-add-index a && clang-22 -O2 -g $PROGRAMS/trainee.c -o b");
    scratch.must("gcc -O2 -gdwarf-4 $PROGRAMS/trainee.c -o c && objcopy --compress-debug-sections c d");
    let (options, mut random, mut noted) = (Options { all_functions: true, ..Options::default() }, 1u64, 0);
    let mut next = || {
        random = random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        random >> 33
    };
    let rounds = std::env::var("DAMAGE_ROUNDS").map_or(150, |rounds| rounds.parse().unwrap());
    for whole in ["a", "b", "c", "d"].map(|name| scratch.read(name)) {
        let file = ElfFile64::<LittleEndian>::parse(&whole[..]).unwrap();
        let is_debug = |name: &str| name.starts_with(".debug") || name == ".gdb_index";
        let sections = file.sections().filter(|section| is_debug(section.name().unwrap()));
        let places: Vec<_> = sections.filter_map(|section| section.file_range()).collect();
        for _ in 0..rounds {
            let mut bytes = whole.clone();
            let (start, size) = places[next() as usize % places.len()];
            for _ in 0..1 + next() % 4 {
                bytes[(start + next() % size) as usize] = [0, 1, 0x80, 0xff, next() as u8][next() as usize % 5];
            }
            let optimized = hotcold_rewrite::optimize(&bytes, None, &options).unwrap();
            hotcold_check::check(&bytes, &optimized.image).unwrap();
            noted += usize::from(!optimized.debug.notes.is_empty());
        }
    }
    assert!(noted > rounds / 2, "{noted}");
}

/// A long check: `DEBUGGED="ORIGINAL OUTPUT ARGUMENTS…"`, with absolute paths.
#[test]
#[ignore = "it needs a program"]
fn any_program() {
    let given = std::env::var("DEBUGGED").unwrap();
    let [old, new, arguments] = given.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!("{given}") };
    let scratch = Scratch::new();
    scratch.must(&format!("cp {old} old && cp {new} new"));
    let (stops, different) = stop_at_instructions(&scratch, arguments, 1000);
    println!("{}\ngdb: {} of {stops} stops differ", different.join("\n"), different.len());
    symbolizes_alike(&scratch, LLVM);
}
