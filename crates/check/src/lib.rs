//! Decodes a file that hotcold wrote and holds it against the original.
//!
//! This crate shares no code with the rewriter. The output's manifest only says where to start:
//! each claim in it, that some new code stands for some old code, is proven by walking both.

mod added;
mod code;
mod dispatch;
mod early;
mod file;
mod frame_index;
mod frames;
mod handlers;
mod liveness;
mod loader_tables;
mod manifest;
mod names;
mod old_branches;
mod old_bytes;
mod premises;
mod routines;
mod sections;
mod segments;
mod sframe;
mod walk;

use code::Code;
use file::File;
use frames::Frames;
use manifest::Manifest;
use names::Names;
use old_branches::OldBranches;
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
    #[error("added code changed a register that is still needed")]
    Register,
    #[error("a jump table's base or the bound of its index is not proven")]
    TablePremise,
    #[error("an indirect branch would land where the `endbr64` is missing")]
    Marker,
    #[error("control reaches the middle of a forwarding jump")]
    InsideForward,
    #[error("`dladdr` would give another name")]
    Name,
    #[error("added code forms an endless loop")]
    Loop,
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

/// Returns the first fault.
pub fn check(original: &[u8], output: &[u8]) -> Result<Checked, Fault> {
    examine(original, output).map_err(|mut faults| faults.swap_remove(0))
}

/// Returns one fault of the file as a whole, or else the first of each function that has any.
pub fn examine(original: &[u8], output: &[u8]) -> Result<Checked, Vec<Fault>> {
    let (functions, walks) = walk_all(original, output).map_err(|fault| vec![fault])?;
    let instructions = walks.iter().flatten().sum();
    let faults: Vec<Fault> = walks.into_iter().filter_map(Result::err).collect();
    if faults.is_empty() { Ok(Checked { functions, instructions }) } else { Err(faults) }
}

/// How many functions have copies, and what came of each walk.
fn walk_all(original: &[u8], output: &[u8]) -> Result<(usize, Vec<Result<u64, Fault>>), Fault> {
    let old = File::parse(original).ok_or(Fault::Unreadable("original"))?;
    let new = File::parse(output).ok_or(Fault::Unreadable("output"))?;
    let (old_frames, (new_frames, manifest)) =
        rayon::join(|| Frames::from_section(&old), || (Frames::from_index(&new), Manifest::read(&old, &new)));
    let manifest = manifest.ok_or(Fault::NoManifest)?;
    let old_frames = old_frames.ok_or(Fault::Unreadable("original's unwind table"))?;
    let new_frames = new_frames.ok_or(Fault::Structure("the output's unwind index is damaged or out of order"))?;
    let pair = || Pair { old: Code::new(&old), new: Code::new(&new), manifest: &manifest };
    let unwind_tables = || sframe::check(&old, &new, &frame_index::check(&old, &new)?);
    let old_code = || rayon::join(|| old_bytes::check(&pair()), || OldBranches::find(&pair(), &old_frames));
    let ((old_bytes, old_branches), unwind_tables) = rayon::join(old_code, unwind_tables);
    old_bytes.and(unwind_tables)?;
    routines::check(&pair(), &new_frames)?;
    let names = Names::of(&old, &new);
    let walk = |functions: &[manifest::Function]| {
        let pair = pair();
        let mut walker = walk::Walker::new(&pair, (&old_frames, &new_frames), &old_branches, names.as_ref());
        functions.iter().map(|function| walker.function(function)).collect::<Vec<_>>()
    };
    let walks = manifest.functions.par_chunks(FUNCTIONS_PER_TASK).flat_map_iter(walk).collect();
    let functions = manifest.functions.iter().filter(|function| !function.entrances.is_empty()).count();
    Ok((functions, walks))
}
