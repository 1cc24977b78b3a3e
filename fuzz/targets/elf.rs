//! Any bytes as the input file.
#![no_main]

mod pipeline;

libfuzzer_sys::fuzz_target!(|file: &[u8]| pipeline::run(file));
