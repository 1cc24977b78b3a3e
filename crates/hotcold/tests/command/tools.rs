//! Every script in `tests/cases/tools`, each of which hands outputs to another tool.

use crate::support::{Scratch, repository};
use std::collections::BTreeSet;

fn run(name: &str) {
    let mut scratch = Scratch::new();
    scratch.environment.push(("SRC", repository(&format!("tests/cases/tools/{name}.sh")).display().to_string()));
    scratch.must("bash \"$SRC\"");
}

macro_rules! scripts {
    ($($name:ident,)*) => {
        $(
            #[test]
            fn $name() {
                run(stringify!($name));
            }
        )*

        #[test]
        fn every_script_is_a_test() {
            let files = repository("tests/cases/tools").read_dir().unwrap();
            let files: BTreeSet<_> = files.map(|file| file.unwrap().file_name().into_string().unwrap()).collect();
            assert_eq!(files, BTreeSet::from([$(concat!(stringify!($name), ".sh").to_owned()),*]));
        }
    };
}

scripts! {
    backtrace_through_the_loader,
    breakpoint_in_instrumented_file,
    build_id_in_first_page,
    checker_rejects_damage,
    damaged_compressed_size,
    debug_frame_backtrace,
    debug_frame_with_every_block_apart,
    debugedit_build_paths,
    dladdr_names_for_no_one_else,
    gdb_jit_hook,
    global_symbols_keep_their_addresses,
    link_against_stripped_library,
    loader_on_old_kernel,
    minidebuginfo_after_strip,
    minidebuginfo_names,
    notes_that_must_stay,
    packaging_of_every_linkers_files,
    patchelf_on_program,
    sframe_covers_new_code,
    strip_static_musl,
}
