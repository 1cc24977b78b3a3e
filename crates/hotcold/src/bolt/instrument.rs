//! `llvm-bolt -instrument`. Recipes clear the profile's folder when they like and then look for what
//! appears, so the program carries its profile, and creates it whenever it is missing.

use super::flags::Flags;
use crate::files::{self, Input, Pending, named};
use crate::rewriting::instrument::{ensure_fit_for_instrumented, instrument_with};
use crate::ui::output::Format;
use crate::ui::summary;
use crate::ui::summary_json::SummaryJson;
use anyhow::{Result, ensure};
use hotcold_binary::Selection;
use hotcold_counts::fdata;
use hotcold_profile::{Blank, Profile};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const DEFAULT_FILE: &str = "/tmp/prof.fdata";

pub fn run(flags: &Flags, input: &Input, output: &Path, selection: &Selection, format: Format) -> Result<()> {
    let stem = flags.path("instrumentation-file").unwrap_or(Path::new(DEFAULT_FILE));
    let numbered = flags.is_on("instrumentation-file-append-pid")?;
    // All processes count in one file, so the number in its name only has to tell programs apart.
    let path_for = |profile: &Blank| -> PathBuf {
        let number = profile.checksums().as_chunks().0.iter().fold(0, |all, &word| all ^ u32::from_le_bytes(word));
        let mut path = stem.as_os_str().to_owned();
        path.push(if numbered { format!(".{number}.fdata") } else { String::new() });
        path.into()
    };
    input.ensure_no_checksum_file()?;
    let destination = files::destination(output, &[&input.path])?;
    ensure_fit_for_instrumented(input, &destination)?;
    let (program, instrumented) = instrument_with(input, &destination, selection, |selection| {
        hotcold_rewrite::instrument_carrying(
            &input.bytes,
            |blank| path_for(blank).as_os_str().as_bytes().into(),
            selection,
        )
    })?;
    let path = path_for(&instrumented.profile);
    let has_folder = path.parent().is_some_and(|folder| folder.as_os_str().is_empty() || folder.is_dir());
    if has_folder {
        files::destination(&path, &[&input.path, output])?;
    }
    make_way(&path, &instrumented.profile)?;
    // The program would create it open to all, with the names of its functions inside.
    let mode = files::mode_of_data_from(&[&input.path]);
    if mode & 0o077 == 0 && !path.exists() && has_folder {
        Pending::data(&path, mode, &[])?.finish()?;
    }
    program.finish()?;
    let done = &instrumented.summary;
    format.print(|| SummaryJson::new(done, output), || summary::instrumented(done, &input.path, output, &path))
}

/// Moves a profile aside that BOLT's program would write over, and that ours could not add to.
fn make_way(path: &Path, blank: &Blank) -> Result<()> {
    if !path.exists() {
        return Ok(());
    }
    let old = Input::open(path)?.bytes;
    if old.is_empty() || old.starts_with(&blank.description) && fdata::carries_names(&old) {
        return Ok(());
    }
    let is_profile = Profile::has_magic(&old) || fdata::is_fdata(&old);
    ensure!(is_profile, "{}: exists and is not a profile; choose another name", named(path));
    files::set_counts_aside(path)?;
    files::remove(path)
}
