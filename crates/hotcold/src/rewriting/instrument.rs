//! Makes an instrumented copy of a file, checks it and writes it.

use super::checked::make_checked;
use super::write::with_rights;
use crate::files::{Input, Pending, linking, named};
use crate::ui::progress::{during, note};
use anyhow::{Context, Result, bail};
use hotcold_binary::{Error, Selection};
use hotcold_counts::Summary;
use hotcold_profile::Blank;
use hotcold_rewrite::Instrumented;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Makes an instrumented copy, checks it, and writes it under a temporary name.
pub fn instrument_with(
    input: &Input,
    output: &Path,
    selection: &Selection,
    instrument: impl Fn(&Selection) -> Result<Instrumented, Error>,
) -> Result<(Pending, Instrumented)> {
    let make =
        |selection: &Selection| during("instrumenting", || instrument(selection)).with_context(|| named(&input.path));
    let (made, written) =
        make_checked(input, selection, make, |made| &made.image, |image| Pending::program(output, image))?;
    Ok((with_rights(written?, input, output, false)?, made))
}

/// Makes a copy that counts in `profile`. The caller must create that from the returned blank before it
/// finishes the copy.
pub fn instrument_file(
    input: &Input,
    output: &Path,
    profile: &Path,
    selection: &Selection,
) -> Result<(Pending, Blank, Summary)> {
    let path = profile.as_os_str().as_bytes();
    let (program, instrumented) = instrument_with(input, output, selection, |selection| {
        hotcold_rewrite::instrument(&input.bytes, path, selection)
    })?;
    Ok((program, instrumented.profile, instrumented.summary))
}

/// Refuses an output path from which `ldconfig` could give an instrumented library to every program, and
/// warns if the copy will miss its libraries.
pub fn ensure_fit_for_instrumented(input: &Input, output: &Path) -> Result<()> {
    if let Some(link) = linking::link_at_risk(input, output) {
        bail!(
            "{}: the next ldconfig could point {} at it, and every program would get the instrumented library; \
             write it to a folder of its own",
            named(output),
            named(&link)
        );
    }
    linking::lost_libraries(input, output).iter().for_each(|warning| note(warning));
    Ok(())
}
