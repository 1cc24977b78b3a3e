//! Any bytes as the exception tables and frame descriptions of the valid file at `$SEED_ELF`.
//! They are combined with the real ones by exclusive or, so that short inputs stay nearly valid.
#![no_main]

mod pipeline;

use object::{Object, ObjectSection};
use std::sync::LazyLock;

static SEED: LazyLock<Vec<u8>> = LazyLock::new(|| std::fs::read(std::env::var("SEED_ELF").unwrap()).unwrap());

libfuzzer_sys::fuzz_target!(|changes: &[u8]| {
    let seed = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&SEED[..]).unwrap();
    let ranges =
        [".gcc_except_table", ".eh_frame"].map(|name| seed.section_by_name(name).unwrap().file_range().unwrap());
    let mut file = SEED.clone();
    ranges
        .into_iter()
        .flat_map(|(start, size)| start..start + size)
        .zip(changes)
        .for_each(|(at, change)| file[at as usize] ^= change);
    pipeline::run(&file);
});
