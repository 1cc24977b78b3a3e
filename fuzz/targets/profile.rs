//! Any bytes as a profile.
#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| drop(hotcold_profile::Profile::parse(file)));
