//! Asks debuggers and symbolizers about an original and its output, and compares the answers.

use crate::support::{Scratch, text};
use hotcold_ids::{AddressRange, OutputAddr};
use hotcold_profile::origins::{self, OriginKind, Origins};
use iced_x86::{Decoder, DecoderOptions};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

/// The original is `old` and the output `new`: names of one length give them the same stack.
pub const FILES: [&str; 2] = ["old", "new"];

pub struct Instruction {
    pub new: u64,
    pub old: u64,
    pub inlined_at: Option<u64>,
    pub is_copied: bool,
}

/// The instructions of the new code that stand for an old one.
pub fn instructions(scratch: &Scratch) -> Vec<Instruction> {
    let bytes = scratch.read("new");
    let file = ElfFile64::<LittleEndian>::parse(&bytes[..]).unwrap();
    let origins = Origins::parse(file.section_by_name(origins::SECTION).unwrap().data().unwrap()).unwrap();
    let code = file.section_by_name(".text").unwrap();
    let mut found = Vec::new();
    for run in origins.runs.iter().filter(|run| run.origin.kind != OriginKind::Added) {
        let (start, size) = (run.new.start.into(), run.new.size() as u64);
        let bytes = code.data_range(start, size).unwrap().unwrap();
        found.extend(Decoder::with_ip(64, bytes, start, DecoderOptions::NONE).into_iter().map(|instruction| {
            Instruction {
                new: instruction.ip(),
                old: run.old_address(OutputAddr::new(instruction.ip32())).into(),
                inlined_at: run.origin.inlined_at.map(u64::from),
                is_copied: run.origin.kind == OriginKind::Copied,
            }
        }));
    }
    found
}

/// A tool's output without what may differ: addresses, also in decimal, and the suffixes of fragments.
pub fn plain(output: &str) -> String {
    let line = |line: &str| {
        let line = [" [clone ", " (.", ".cold", ".constprop", ".isra", ".part"]
            .iter()
            .fold(line, |line, suffix| line.split(suffix).next().unwrap());
        let words = line.split_inclusive(|letter: char| !letter.is_ascii_alphanumeric());
        let is_address = |word: &str| word.starts_with("0x") || word.len() > 9 && word.starts_with(char::is_numeric);
        let words =
            words.map(|word| if is_address(word) { word.trim_start_matches(char::is_alphanumeric) } else { word });
        let words = words.collect::<String>();
        words.split_whitespace().filter(|&word| word != "in").collect::<Vec<_>>().join(" ") + "\n"
    };
    output.lines().map(line).collect()
}

/// Each instruction must have its original's functions and lines, and then those of the call that it replaces.
#[track_caller]
pub fn symbolizes_alike(scratch: &Scratch, tool: &str) {
    let frames = |file: &str, addresses: BTreeSet<u64>| -> BTreeMap<u64, String> {
        scratch.write("addresses", addresses.iter().map(|address| format!("{address:#x}\n")).collect::<String>());
        let output = format!("\n{}", scratch.must(&format!("{tool} -a -C -f -i -e {file} < addresses")));
        // A discriminator is of no use on an outer frame, and tools differ on whether they show it there.
        let answers = output.split("\n0x").skip(1).map(|answer| {
            answer.lines().skip(1).map(|line| plain(line.split(" (discriminator").next().unwrap())).collect()
        });
        addresses.into_iter().zip(answers).collect()
    };
    let instructions = instructions(scratch);
    let old =
        frames("old", instructions.iter().flat_map(|found| found.inlined_at.into_iter().chain([found.old])).collect());
    let new = frames("new", instructions.iter().map(|found| found.new).collect());
    let mut compared = 0;
    let wrong = instructions.iter().filter_map(|found| {
        let expected = old[&found.old].clone() + found.inlined_at.map_or("", |call| &old[&call]);
        // For code without lines, tools guess from the symbols nearby.
        let is_known = !expected.contains('?') && !expected.ends_with(":0\n");
        compared += usize::from(is_known);
        let is_wrong = is_known && new[&found.new] != expected;
        is_wrong.then(|| format!("{:#x} for {:#x}:\n{}instead of\n{expected}", found.new, found.old, new[&found.new]))
    });
    let wrong: Vec<_> = wrong.collect();
    println!("{tool}: {} of {compared} instructions differ", wrong.len());
    assert!(wrong.is_empty(), "{tool}: {}", wrong[0]);
    assert!(compared > instructions.len() / 2, "{tool} knows only {compared} of {}", instructions.len());
}

pub fn gdb(scratch: &Scratch, file: &str, script: &str) -> String {
    let settings =
        "set width 0\nset print frame-info location\nset debuginfod enabled off\nset breakpoint pending on\n";
    // gdb knows `main` by its global symbol, so it would end only the original's backtraces there.
    scratch.write("script", format!("{settings}set backtrace past-main on\n{script}"));
    let output = scratch.run(&format!(
        "gdb -nx -q -batch -iex 'set auto-load off' -iex 'set debug-file-directory .' -x script ./{file} 2>&1"
    ));
    assert!(output.status.success(), "gdb {file}: {}", text(&output.stdout));
    text(&output.stdout)
}

/// What gdb printed between `@@NAME` and `@@`, the first time for each name.
pub fn views(output: &str) -> BTreeMap<String, String> {
    let parts = output.split("@@").skip(1).filter_map(|part| part.split_once('\n')).filter(|part| !part.0.is_empty());
    parts.collect::<Vec<_>>().into_iter().rev().map(|(name, view)| (name.to_owned(), plain(view))).collect()
}

/// Stops both files where some of the instructions first run. Returns the views that were compared, and
/// those that differ.
pub fn stop_at_instructions(scratch: &Scratch, arguments: &str, count: usize) -> (usize, Vec<String>) {
    let mut instructions = instructions(scratch);
    instructions.retain(|found| found.is_copied);
    let all: BTreeSet<_> = instructions.iter().map(|found| found.old).collect();
    let chosen: BTreeSet<_> = all.iter().step_by(all.len().div_ceil(count)).copied().collect();
    instructions.retain(|found| chosen.contains(&found.old));
    let bytes = scratch.read("old");
    let end = ElfFile64::<LittleEndian>::parse(&bytes[..]).unwrap().symbol_by_name("_edata").unwrap().address();
    let [old, new] = FILES.map(|file| {
        let mut script = format!("set print entry-values no\nset print max-depth 0\nset print symbol off\nset breakpoint always-inserted on\nstarti {arguments}\n");
        writeln!(script, "set language c\nset $base = (long) &_edata - {end}\nset language auto").unwrap();
        let stops: BTreeSet<_> =
            instructions.iter().map(|found| (if file == "old" { found.old } else { found.new }, found.old)).collect();
        for (at, old) in stops {
            let show = format!("echo @@{old:#x}\\n\nbt 6\nframe apply 3 -q -s info locals\necho @@\\n");
            writeln!(script, "tbreak *$base + {at}\ncommands\nsilent\n{show}\ncontinue\nend").unwrap();
        }
        let output = gdb(scratch, file, &(script + "continue\n"));
        assert!(output.contains(") exited "), "{file}: {}", output.rsplit("@@").next().unwrap());
        views(&output)
    });
    let difference = |(name, view): (&String, &String)| {
        let Some(other) = new.get(name) else { return Some(format!("no stop: {name}")) };
        // What a pointer leads to may be left-over bytes, which hold addresses.
        let items = |view: &'_ str| -> Vec<String> {
            let lines = view.lines().map(|line| match line.find('"').zip(line.rfind('"')) {
                Some((first, last)) => [&line[..first], &line[last + 1..]].concat(),
                None => line.to_owned(),
            });
            lines
                .flat_map(|line| line.split([',', ')']).map(|item| item.trim().to_owned()).collect::<Vec<_>>())
                .collect()
        };
        let places = |view: &str| -> Vec<String> {
            let frames = view.lines().filter(|line| line.starts_with('#'));
            frames
                .map(|frame| [frame.split(" (").next().unwrap(), frame.rsplit('/').next().unwrap()].join(" "))
                .collect()
        };
        let first = |old: Vec<String>, new: Vec<String>| {
            let pair = old
                .iter()
                .map(String::as_str)
                .chain(["nothing"])
                .zip(new.iter().map(String::as_str).chain(["nothing"]));
            pair.into_iter().find(|(old, new)| old != new).map(|(old, new)| format!("{name}: {new} instead of {old}"))
        };
        let kind = |text: &str| if text.contains("<optimized out> instead") { "unavailable" } else { "value" };
        let frames = first(places(view), places(other)).map(|text| format!("frames: {text}"));
        frames.or_else(|| first(items(view), items(other)).map(|text| format!("{}: {text}", kind(&text))))
    };
    let mut differences: Vec<_> = old.iter().filter_map(difference).collect();
    differences.sort();
    (old.len(), differences)
}

/// `llvm-dwarfdump --verify` must find in the output no more faults of any kind than in the original.
#[track_caller]
pub fn verifies(scratch: &Scratch) {
    let [old, new] = FILES.map(|file| {
        let output = text(&scratch.run(&format!("llvm-dwarfdump-22 --verify {file} 2>&1")).stdout);
        let counts = output.lines().filter_map(|line| line.strip_suffix(" time(s).")?.split_once(" occurred "));
        let mut faults: BTreeMap<_, usize> =
            counts.map(|(kind, count)| (kind.to_owned(), count.parse().unwrap())).collect();
        assert_eq!(faults.is_empty(), output.contains("No errors"), "{file}: {output}");
        faults.insert("warning".into(), output.matches("warning:").count());
        faults
    });
    assert!(new.iter().all(|(kind, count)| old.get(kind) >= Some(count)), "{new:?} against {old:?}");
}
