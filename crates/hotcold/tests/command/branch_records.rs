//! Branch stacks, made to the layout in `linux/perf_event.h` from Valgrind's trace of a real run.

use crate::sampling::{profile, range_of};
use crate::support::Scratch;
use hotcold_ids::InputAddr;
use hotcold_profile::Profile;
use object::{Object, ObjectSegment};
use std::collections::BTreeMap;

const PROCESS: u64 = 77 | 77 << 32;
const DEPTH: usize = 32;
/// Address, thread, time and branch stack.
const PLAIN: u64 = 0b111 | 1 << 11;
/// With a group's values, a call chain, id, processor, period and raw data before the stack, and a weight behind it.
const CROWDED: u64 = PLAIN | 1 << 4 | 1 << 5 | 1 << 6 | 1 << 7 | 1 << 8 | 1 << 10 | 1 << 14;

fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn record(kind: u64, body: &[u8]) -> Vec<u8> {
    const USER: u64 = 2;
    [&bytes(&[kind | USER << 32 | (8 + body.len() as u64) << 48]), body].concat()
}

/// The taken branches of a fixed-address program, in order.
fn trace(scratch: &Scratch, program: &str) -> Vec<(u64, u64)> {
    let lackey = "valgrind -q --tool=lackey --trace-mem=yes --basic-counts=no --vex-guest-chase=no";
    let log = scratch.must(&format!("{lackey} --log-fd=3 ./{program} 3>&1 > /dev/null | grep ^I"));
    let fields = log.lines().filter_map(|line| line[3..].split_once(','));
    let steps: Vec<(u64, u64)> =
        fields.map(|(at, length)| (u64::from_str_radix(at, 16).unwrap(), length.parse().unwrap())).collect();
    let taken = steps.array_windows().filter(|[(at, length), (next, _)]| *next != at + length && next != at);
    taken.map(|[from, to]| (from.0, to.0)).collect()
}

fn perf_data(scratch: &Scratch, program: &str, branches: &[(u64, u64)], fields: u64) -> Vec<u8> {
    let crowded = |words: &[u64]| if fields == CROWDED { words.to_vec() } else { Vec::new() };
    let mut path = scratch.path(program).into_os_string().into_encoded_bytes();
    path.resize((path.len() + 1).next_multiple_of(8), 0);
    let mut data = Vec::new();
    for segment in object::File::parse(&scratch.read(program)[..]).unwrap().segments() {
        let mapping = bytes(&[PROCESS, segment.address(), segment.size(), segment.file_range().0]);
        data.extend(record(1, &[mapping, path.clone()].concat()));
    }
    for (time, stack) in (1..).zip(branches.chunks(DEPTH)) {
        let mut words = vec![stack[stack.len() - 1].1, PROCESS, time];
        words.extend(crowded(&[
            9, 0, 1000, /* group */ 1, 50, time, 9, /* chain */ 2, 5, 6, /* raw */ 12, 0,
        ]));
        words.push(stack.len() as u64);
        words.extend(crowded(&[/* hardware index */ 3]));
        words.extend(stack.iter().rev().flat_map(|&(from, to)| [from, to, 2]));
        words.extend(crowded(&[1]));
        data.extend(record(9, &bytes(&words)));
    }
    let mut attributes = [0; 16];
    (attributes[0], attributes[2], attributes[3]) = (128 << 32, 1000, fields);
    // The values come with the time enabled and ids, as a group. The branches are any in user mode.
    (attributes[4], attributes[9]) = if fields == CROWDED { (0b1101, 0b1001 | 1 << 17) } else { (0, 0b1001) };
    let header = [104, 144, 112, 144, 256, data.len() as u64, 0, 0, 0, 0, 0, 0];
    [b"PERFILE2".to_vec(), bytes(&header), bytes(&[9]), bytes(&attributes), bytes(&[104, 8]), data].concat()
}

/// All the counts within the program's own functions.
fn counts(file: &[u8], profile: &Profile) -> BTreeMap<(InputAddr, Option<InputAddr>), u64> {
    let own = ["twice", "third", "rarely", "never", "choose", "work"].map(|function| range_of(file, function));
    let arrivals = profile.arrivals.iter().map(|arrival| ((arrival.at, None), arrival.count));
    let transfers = profile.edges.iter().chain(&profile.indirect);
    let all = arrivals.chain(transfers.map(|transfer| ((transfer.from, Some(transfer.to)), transfer.count)));
    all.filter(|((from, _), _)| own.iter().any(|range| range.contains(from))).collect()
}

#[test]
fn branch_stacks_give_what_instrumenting_counts() {
    let scratch = Scratch::trained("gcc -O2 -no-pie $PROGRAMS/branching.c", "");
    let file = scratch.read("prog");
    let exact = counts(&file, &profile(&scratch, "p"));
    scratch.must("hotcold rewrite prog --profile p -o fast");
    for (program, fields) in [("prog", PLAIN), ("prog", CROWDED), ("fast", PLAIN)] {
        let branches = trace(&scratch, program);
        scratch.write("data", perf_data(&scratch, program, &branches, fields));
        let (from, to) = branches[DEPTH - 1];
        assert!(
            scratch.must("perf script -F brstack -i data").trim_start().starts_with(&format!("{from:#x}/{to:#x}/P"))
        );

        scratch.must("hotcold merge -o seen --file prog data");
        let inferred = counts(&file, &hotcold_counts::infer_counts(&file, &profile(&scratch, "seen")).unwrap());
        assert_eq!(Vec::from_iter(inferred.keys()), Vec::from_iter(exact.keys()), "{program}");
        // What runs between two stacks is not seen.
        for (key, count) in &exact {
            assert!(inferred[key].abs_diff(*count) <= count / 10, "{program}: {key:x?} {} for {count}", inferred[key]);
        }
        assert_eq!(scratch.must("hotcold rewrite prog --profile data -o out >&2 && ./out"), scratch.must("./prog"));
    }
}

#[test]
fn damaged_perf_data_never_panics() {
    let scratch = Scratch::new();
    scratch.must("gcc -O2 -no-pie $PROGRAMS/branching.c -o prog");
    let file = scratch.read("prog");
    let (work, subject) = (u64::from(range_of(&file, "work").start), hotcold_sample::Subject::parse(&file).unwrap());
    let whole = perf_data(&scratch, "prog", &[(work + 9, work), (work + 30, work + 4)], CROWDED);
    for at in 0..whole.len() {
        assert!(hotcold_sample::perf_data::read(&whole[..at]).is_err(), "cut at {at}");
        for byte in [0, 1, 81, 0xff] {
            let mut damaged = whole.clone();
            damaged[at] = byte;
            let files = hotcold_sample::perf_data::read(&damaged).unwrap_or_default().files;
            files.iter().for_each(|mapped| subject.add_to(&mut Profile::new(subject.original), mapped));
        }
    }
}
