//! The checker must notice a change in any header, and in any loaded byte that is not new code or its unwind data.

use crate::support::Scratch;
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{LittleEndian, Object, ObjectSection};
use std::ops::Range;

const LE: LittleEndian = LittleEndian;
/// `SHAPE_MUTANTS` asks for another number of mutants of each output.
const MUTANTS: usize = 400;

/// The offsets to damage: all in the first page and in the new constants, and some among the other old bytes.
fn offsets(original: &[u8], output: &[u8]) -> Vec<usize> {
    let [old, new] = [original, output].map(|bytes| ElfFile64::<LittleEndian>::parse(bytes).unwrap());
    let place = |name: &str| -> Range<usize> {
        let (start, size) = new.section_by_name(name).and_then(|section| section.file_range()).unwrap_or_default();
        start as usize..(start + size) as usize
    };
    let (id, names, frames) = (place(".note.gnu.build-id"), place(".hotcold.dynsym"), place(".eh_frame"));
    let mut new_fdes = Vec::new();
    let mut entry = frames.start;
    let old_end = frames.start + old.section_by_name(".eh_frame").unwrap().size() as usize - 4;
    while let [length @ (1..), cie] = [0, 4].map(|at| u32::from_le_bytes(*output[entry + at..].first_chunk().unwrap()))
    {
        new_fdes.extend((cie != 0 && entry >= old_end).then(|| entry..entry + 4 + length as usize));
        entry += 4 + length as usize;
    }
    let code = place(".hotcold.text").start;
    let left_to_others = [place(".hotcold.except_table"), place(".hotcold.rodata"), code..usize::MAX];
    let is_harmless = |offset: &usize| {
        // Any id tells the output from its original. A name's bounds change only what `dladdr` says of new code.
        (id.start + 16..id.end).contains(offset)
            || names.contains(offset) && (offset - names.start) % 24 >= 8
            // The number of sections, of which the last are not loaded.
            || (60..62).contains(offset)
    };
    let loads = new.elf_program_headers().iter().filter(|header| header.p_type(LE) == object::elf::PT_LOAD);
    let loaded = loads.flat_map(|load| load.p_offset(LE) as usize..(load.p_offset(LE) + load.p_filesz(LE)) as usize);
    let constants = frames.start.saturating_sub(4096);
    let padding = place(".eh_frame_hdr").end.max(place(".sframe").end).max(place(".hotcold.rodata").end)..code;
    loaded
        .filter(|offset| *offset < 4096 || *offset > constants || offset % 64 == 0)
        .filter(|offset| !left_to_others.iter().chain(&new_fdes).chain([&padding]).any(|range| range.contains(offset)))
        .filter(|offset| !is_harmless(offset))
        .collect()
}

fn all_are_rejected(build: &str, step: &str) {
    let scratch = Scratch::new();
    scratch.must(&format!("ln -s $(command -v ld.lld-22) ld.lld && {build} -o prog && hotcold {step} prog -o out"));
    let (original, mut output) = (scratch.read("prog"), scratch.read("out"));
    let (offsets, mut random) = (offsets(&original, &output), 1u64);
    for _ in 0..std::env::var("SHAPE_MUTANTS").map_or(MUTANTS, |count| count.parse().unwrap()) {
        random = random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        let (offset, bit) = (offsets[(random >> 33) as usize % offsets.len()], 1 << (random >> 20 & 7));
        output[offset] ^= bit;
        assert!(hotcold_check::check(&original, &output).is_err(), "bit {bit:#x} at offset {offset:#x} passed");
        output[offset] ^= bit;
    }
}

const REWRITE: &str = "rewrite --all-functions";

#[test]
fn with_slid_notes_names_and_sframe() {
    all_are_rejected("g++ -O2 -rdynamic -Wa,--gsframe $CASES/exception_nested_rethrow.cpp", REWRITE);
}

#[test]
fn with_headers_behind_a_note() {
    all_are_rejected("gcc -O2 -B. -fuse-ld=lld -rdynamic $CASES/note_with_relative_offset.c", REWRITE);
}

#[test]
fn with_headers_in_a_new_segment() {
    all_are_rejected("gcc -O2 -B. -fuse-ld=lld -no-pie $CASES/note_with_relative_offset.c", "instrument --profile p");
}

#[test]
fn of_a_loader_with_both_hash_tables() {
    let source = "echo 'char zeros[99]; int start(int n) { return n % 3 ? zeros[n]++ : n / 7; }'";
    all_are_rejected(
        &format!("{source} | gcc -O2 -xc - -shared -fPIC -nostdlib -Wl,-e,start,--hash-style=both"),
        REWRITE,
    );
}
