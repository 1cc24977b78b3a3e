//! Decodes a file that hotcold wrote and holds it against the original.
//!
//! This crate shares no code with the rewriter. The output's manifest only says where to start:
//! each claim in it, that some new code stands for some old code, is proven by walking both.
//!
//! `phases` lists the checks. All that they know of a processor comes through two traits: `isa::Isa`
//! describes single instructions and the ABI, and `idioms::Idioms` recognizes the sequences that the
//! rewriter adds. An architecture is a folder that implements both, and a line in [`examine`].

mod abi;
mod address;
mod code;
mod dataflow;
mod dispatch;
mod fault;
mod file;
mod goal;
mod headers;
mod idioms;
mod isa;
mod manifest;
mod old_branches;
mod old_bytes;
mod pair;
mod phases;
mod routines;
mod unwind;
mod walk;
mod x86_64;

pub use fault::{Fault, Mismatch};
pub use phases::Checked;

/// Returns the first fault.
pub fn check(original: &[u8], output: &[u8]) -> Result<Checked, Fault> {
    examine(original, output).map_err(|mut faults| faults.swap_remove(0))
}

/// Returns one fault of the file as a whole, or else the first of each function that has any.
pub fn examine(original: &[u8], output: &[u8]) -> Result<Checked, Vec<Fault>> {
    match file::machine(original) {
        Some(object::elf::EM_X86_64) => phases::run::<x86_64::X86_64>(original, output),
        _ => Err(vec![Fault::Unreadable("original")]),
    }
}
