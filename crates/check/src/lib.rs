//! Decodes a file that hotcold wrote and holds it against the original.
//!
//! This crate shares no code with the rewriter. The output's manifest only says where to start:
//! each claim in it, that some new code stands for some old code, is proven by walking both.

mod added;
mod code;
mod file;
mod frame_index;
mod frames;
mod handlers;
mod loader_tables;
mod manifest;
mod old_bytes;
mod sections;
mod segments;
mod sframe;
mod walk;

use code::Code;
use file::File;
use frames::Frames;
use manifest::Manifest;
use rayon::prelude::*;

const FUNCTIONS_PER_TASK: usize = 64;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("the {0} cannot be read as an x86-64 ELF file")]
    Unreadable(&'static str),
    #[error("the output has no manifest that this version of hotcold wrote")]
    NoManifest,
    #[error("{0}")]
    Structure(&'static str),
    #[error("the original's bytes at {0:#x} were changed without cause")]
    Changed(u64),
    #[error("in the copy of the function at {function:#x}, {new:#x} does not match {old:#x}: {mismatch}")]
    Code { function: u64, old: u64, new: u64, mismatch: Mismatch },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Mismatch {
    #[error("another instruction or operand")]
    Instruction,
    #[error("another successor")]
    Successor,
    #[error("another unwind row")]
    UnwindRow,
    #[error("another landing pad or action")]
    Handler,
    #[error("added code changed flags that are still needed")]
    Flags,
    #[error("control reaches the middle of a forwarding jump")]
    InsideForward,
}

#[derive(Debug)]
pub struct Checked {
    pub functions: usize,
    pub instructions: u64,
}

/// One thread's view of both files, and of what the output claims.
struct Pair<'p, 'a> {
    old: Code<'p, 'a>,
    new: Code<'p, 'a>,
    manifest: &'p Manifest,
}

impl Pair<'_, '_> {
    fn is_new_code(&self, address: u64) -> bool {
        self.old.code_at(address).is_empty() && !self.new.code_at(address).is_empty()
    }
}

pub fn check(original: &[u8], output: &[u8]) -> Result<Checked, Fault> {
    let old = File::parse(original).ok_or(Fault::Unreadable("original"))?;
    let new = File::parse(output).ok_or(Fault::Unreadable("output"))?;
    let (old_frames, (new_frames, manifest)) =
        rayon::join(|| Frames::from_section(&old), || (Frames::from_index(&new), Manifest::read(&old, &new)));
    let manifest = manifest.ok_or(Fault::NoManifest)?;
    let old_frames = old_frames.ok_or(Fault::Unreadable("original's unwind table"))?;
    let new_frames = new_frames.ok_or(Fault::Structure("the output's unwind index is damaged or out of order"))?;
    let pair = || Pair { old: Code::new(&old), new: Code::new(&new), manifest: &manifest };
    let unwind_tables = || sframe::check(&old, &new, &frame_index::check(&old, &new)?);
    let (old_bytes, unwind_tables) = rayon::join(|| old_bytes::check(&pair()), unwind_tables);
    old_bytes.and(unwind_tables)?;
    let walk = |functions: &[manifest::Function]| {
        let pair = pair();
        let mut walker = walk::Walker::new(&pair, &old_frames, &new_frames);
        functions.iter().map(|function| walker.function(function)).sum()
    };
    let walked: Vec<Result<u64, Fault>> = manifest.functions.par_chunks(FUNCTIONS_PER_TASK).map(walk).collect();
    let functions = manifest.functions.iter().filter(|function| !function.entrances.is_empty()).count();
    Ok(Checked { functions, instructions: walked.into_iter().sum::<Result<u64, Fault>>()? })
}
