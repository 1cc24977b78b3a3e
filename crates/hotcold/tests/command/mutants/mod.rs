//! Damages outputs at random, one byte at a time. The checker must reject each mutant that is not harmless.
//!
//! `harmless` decides that without the checker. `MUTANTS` asks for another number of mutants of each output.

mod harmless;
pub mod image;
pub mod unwinding;

use crate::support::Scratch;
use harmless::Judge;
use image::Image;
use std::collections::BTreeMap;

const MUTANTS: usize = 20;
const PAGE_BYTES: usize = 4096;
/// New code is damaged so many times as often as any other part.
const CODE_WEIGHT: usize = 6;

const INSTRUMENT: &str = "instrument --profile p";
const OPTIMIZE: &str = "rewrite --profile p";
const STRESS: &str = "rewrite --all-functions --split-strategy all";

struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % limit
    }
}

/// All loaded bytes, in parts that are damaged equally often however small they are.
fn parts(original: &[u8], output: &Image) -> Vec<Vec<usize>> {
    let mut parts = BTreeMap::<_, Vec<usize>>::new();
    for offset in output.loads.iter().flat_map(|load| load.1.clone()) {
        let name = match original.get(offset) {
            _ if offset < PAGE_BYTES => "first page",
            _ if offset >= output.new_start => output.section_name(offset),
            Some(&byte) if byte == output.bytes[offset] => "kept",
            _ => "changed",
        };
        parts.entry(if name.contains(".text") { "code" } else { name }).or_default().push(offset);
    }
    let weight = |name| match name {
        "code" => CODE_WEIGHT,
        "first page" | ".eh_frame" | ".hotcold.except_table" => CODE_WEIGHT / 2,
        _ => 1,
    };
    parts.into_iter().flat_map(|(name, part)| std::iter::repeat_n(part, weight(name))).collect()
}

/// Returns what passed and is not harmless. Prints the tally, which `tests/long_checks.py` adds up.
fn survivors(original: &[u8], output: &[u8], random: &mut Random) -> Vec<String> {
    hotcold_check::check(original, output).unwrap();
    let image = Image::new(output);
    let (parts, judge, mut mutant) = (parts(original, &image), Judge::new(&image), output.to_vec());
    let (mut tally, mut survivors) = (BTreeMap::<_, usize>::new(), Vec::new());
    for _ in 0..std::env::var("MUTANTS").map_or(MUTANTS, |count| count.parse().unwrap()) {
        let part = &parts[random.below(parts.len())];
        let offset = part[random.below(part.len())];
        mutant[offset] ^= if random.below(4) == 0 { 1 + random.below(255) as u8 } else { 1 << random.below(8) };
        let is_rejected = hotcold_check::check(original, &mutant).is_err();
        match if is_rejected { Some("rejected") } else { judge.class(&mutant, offset) } {
            Some(class) => *tally.entry(class).or_default() += 1,
            None => survivors.push(judge.describe(&mutant, offset)),
        }
        mutant[offset] = output[offset];
    }
    tally.iter().for_each(|(class, count)| println!("mutants: {count} {class}"));
    survivors
}

/// `build` makes `prog`. `train` runs the instrumented output, `out`.
fn campaign(build: &str, train: &str, steps: &[&str]) {
    let scratch = Scratch::new();
    scratch.must(&format!("ln -s $(command -v ld.lld-22) ld.lld && {build} -o prog"));
    let mut random = Random(build.bytes().map(u64::from).sum());
    let mut found = Vec::new();
    for &step in steps {
        scratch.must(&format!("hotcold {step} prog -o out && {}", if step == INSTRUMENT { train } else { "true" }));
        let survivors = survivors(&scratch.read("prog"), &scratch.read("out"), &mut random);
        found.extend(survivors.into_iter().map(|survivor| format!("{step}: {survivor}")));
    }
    assert!(found.is_empty(), "these passed the checker:\n{}", found.join("\n"));
}

const ALL: [&str; 3] = [INSTRUMENT, OPTIMIZE, STRESS];

#[test]
fn of_exceptions_with_names_and_sframe() {
    campaign("g++ -O2 -rdynamic -Wa,--gsframe $CASES/exception_nested_rethrow.cpp", "./out 5", &ALL);
}

#[test]
fn of_promoted_and_inlined_calls() {
    campaign("g++ -O2 -fPIE -pie -fcf-protection -DALONE $PROGRAMS/calls.cpp", "./out 50000", &ALL);
}

#[test]
fn of_calls_at_a_fixed_address() {
    campaign("g++ -O2 -fno-pie -no-pie -DALONE $PROGRAMS/calls.cpp", "./out 50000", &ALL);
}

#[test]
fn of_a_library() {
    let train = "g++ -DDRIVER $PROGRAMS/calls.cpp ./out -o driver && ./driver 50000";
    campaign("g++ -O2 -fPIC -shared -s $PROGRAMS/calls.cpp", train, &ALL);
}

#[test]
fn of_computed_gotos() {
    campaign("clang++-22 -O2 -fcf-protection $CASES/goto_index_live_in_landing_pad.cpp", "./out", &ALL);
}

#[test]
fn of_switches() {
    campaign("clang-22 -O2 -fPIE -pie -B. -fuse-ld=lld $CASES/switch_base_hoisted.c", "./out abab", &ALL);
}

#[test]
fn of_headers_behind_a_note() {
    campaign("gcc -O2 -B. -fuse-ld=lld -rdynamic $CASES/note_with_relative_offset.c", "true", &[STRESS]);
}

#[test]
fn of_headers_in_a_new_segment() {
    campaign("gcc -O2 -B. -fuse-ld=lld -no-pie $CASES/note_with_relative_offset.c", "true", &[INSTRUMENT]);
}

#[test]
fn of_a_loader_with_both_hash_tables() {
    let source = "echo 'char zeros[99]; int start(int n) { return n % 3 ? zeros[n]++ : n / 7; }'";
    let build = format!("{source} | gcc -O2 -xc - -shared -fPIC -nostdlib -Wl,-e,start,--hash-style=both");
    campaign(&build, "true", &[STRESS]);
}
