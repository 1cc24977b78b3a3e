//! Decodes a file that hotcold wrote and holds it against the original.
//!
//! This crate shares no code with the rewriter. The output's manifest only says where to start:
//! each claim in it, that some new code stands for some old code, is proven by walking both.

mod added;
mod file;
mod frames;
mod handlers;
mod manifest;
mod old_bytes;
mod walk;

use file::File;
use frames::Frames;
use manifest::Manifest;
use rayon::prelude::*;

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

/// Both files, and what the output claims.
struct Pair<'a> {
    old: File<'a>,
    new: File<'a>,
    old_frames: Frames<'a>,
    new_frames: Frames<'a>,
    manifest: Manifest,
}

impl Pair<'_> {
    fn is_new_code(&self, address: u64) -> bool {
        self.old.code_at(address).is_empty() && !self.new.code_at(address).is_empty()
    }
}

pub fn check(original: &[u8], output: &[u8]) -> Result<Checked, Fault> {
    let old = File::parse(original).ok_or(Fault::Unreadable("original"))?;
    let new = File::parse(output).ok_or(Fault::Unreadable("output"))?;
    let (old_frames, (new_frames, mut manifest)) =
        rayon::join(|| Frames::from_section(&old), || (Frames::from_index(&new), Manifest::read(&new)));
    if let Some(manifest) = &mut manifest {
        manifest.add_init_hook(&old, &new);
    }
    let pair = Pair {
        manifest: manifest.ok_or(Fault::NoManifest)?,
        old_frames: old_frames.ok_or(Fault::Unreadable("original's unwind table"))?,
        new_frames: new_frames.ok_or(Fault::Structure("the output's unwind index is damaged or out of order"))?,
        old,
        new,
    };
    let (old_bytes, old_frames) =
        rayon::join(|| old_bytes::check(&pair), || pair.old_frames.all_kept_in(&pair.new_frames));
    old_bytes?;
    if !old_frames {
        return Err(Fault::Structure("the old code's unwind data was changed"));
    }
    let walked: Vec<_> =
        pair.manifest.functions.par_iter().map_init(|| walk::Walker::new(&pair), walk::Walker::function).collect();
    let functions = pair.manifest.functions.iter().filter(|function| !function.entrances.is_empty()).count();
    Ok(Checked { functions, instructions: walked.into_iter().sum::<Result<u64, Fault>>()? })
}
