//! Writes an output and its debug files, with the input's rights.

use crate::files::{self, Input, Pending, named};
use crate::ui::progress::{during, note};
use anyhow::Result;
use hotcold_rewrite::{Companion, Optimized};
use std::path::Path;

/// Writes an image that has passed the checker, under a temporary name.
pub fn write_program(input: &Input, output: &Path, image: &[u8], privileged: bool) -> Result<Pending> {
    with_rights(during("writing", || Pending::program(output, image))?, input, output, privileged)
}

pub fn with_rights(written: Pending, input: &Input, output: &Path, privileged: bool) -> Result<Pending> {
    if let Some(rights) = input.lost_rights(written.inherit(input, privileged)?) {
        note(&format!("{} does not get the {rights} of {}", named(output), named(&input.path)));
    }
    Ok(written)
}

/// Writes the debug files that belong beside an output, and says what debug information was left out.
pub fn write_debug_files(input: &Input, optimized: &Optimized) -> Result<()> {
    let companions = &optimized.debug.companions;
    let sources = companions.iter().map(|companion| companion.source.as_path());
    let inputs: Vec<&Path> = sources.chain([input.path.as_path()]).collect();
    let mut written = Vec::new();
    for Companion { path, contents, source } in companions {
        // A companion is named as its output, with one more extension.
        let (contents, output) = ((**contents).as_ref(), path.with_extension(""));
        files::destination(&output, &inputs)?;
        let file = Pending::program(&files::companion_destination(path, contents, &output, &inputs)?, contents)?;
        file.inherit_bits(&Input::open(source)?, files::mode_of_data_from(&[&input.path]))?;
        written.push((file, path));
    }
    for (file, path) in written {
        file.finish()?;
        note(&format!("debuggers need {} beside the output", named(path)));
    }
    optimized.debug.notes.iter().for_each(|text| note(&format!("{}: {text}", named(&input.path))));
    Ok(())
}
