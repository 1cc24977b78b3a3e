//! Runs the checks: first those of the file as a whole, then the walk of each function.

use crate::fault::Fault;
use crate::file::File;
use crate::headers::Names;
use crate::idioms::Idioms;
use crate::manifest::{Function, Manifest};
use crate::old_branches::OldBranches;
use crate::pair::Pair;
use crate::unwind::{FdeIndex, eh_frame, sframe};
use crate::walk::Walker;
use crate::{old_bytes, routines};
use rayon::prelude::*;

const FUNCTIONS_PER_TASK: usize = 64;

#[derive(Debug)]
pub struct Checked {
    pub functions: usize,
    pub instructions: u64,
}

pub fn run<A: Idioms>(original: &[u8], output: &[u8]) -> Result<Checked, Vec<Fault>> {
    let (functions, walks) = walk_all::<A>(original, output).map_err(|fault| vec![fault])?;
    let instructions = walks.iter().flatten().sum();
    let faults: Vec<Fault> = walks.into_iter().filter_map(Result::err).collect();
    if faults.is_empty() { Ok(Checked { functions, instructions }) } else { Err(faults) }
}

/// How many functions have copies, and what came of each walk.
fn walk_all<A: Idioms>(original: &[u8], output: &[u8]) -> Result<(usize, Vec<Result<u64, Fault>>), Fault> {
    let old = File::parse(original, A::ABI).ok_or(Fault::Unreadable("original"))?;
    let new = File::parse(output, A::ABI).ok_or(Fault::Unreadable("output"))?;
    let (old_fdes, (new_fdes, manifest)) =
        rayon::join(|| FdeIndex::from_section(&old), || (FdeIndex::from_header(&new), Manifest::read(&old, &new)));
    let manifest = manifest.ok_or(Fault::NoManifest)?;
    let old_fdes = old_fdes.ok_or(Fault::Unreadable("original's unwind table"))?;
    let new_fdes = new_fdes.ok_or(Fault::Structure("the output's unwind index is damaged or out of order"))?;
    let pair = || Pair::<A>::new(&old, &new, &manifest);

    let unwind_tables = || sframe::check(&old, &new, &eh_frame::check(&old, &new)?);
    let old_code = || rayon::join(|| old_bytes::check(&pair()), || OldBranches::find(&pair(), &old_fdes));
    let ((old_bytes, old_branches), unwind_tables) = rayon::join(old_code, unwind_tables);
    old_bytes.and(unwind_tables)?;
    routines::check(&pair(), &new_fdes)?;

    let names = Names::of(&old, &new);
    let walk = |functions: &[Function]| {
        let pair = pair();
        let mut walker = Walker::new(&pair, (&old_fdes, &new_fdes), &old_branches, names.as_ref());
        functions.iter().map(|function| walker.function(function)).collect::<Vec<_>>()
    };
    let walks = manifest.functions.par_chunks(FUNCTIONS_PER_TASK).flat_map_iter(walk).collect();
    let functions = manifest.functions.iter().filter(|function| !function.entrances.is_empty()).count();
    Ok((functions, walks))
}
