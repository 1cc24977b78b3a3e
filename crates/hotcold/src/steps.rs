//! The steps that several subcommands share.

use crate::cli::Job;
use crate::files::{self, Input, Pending, named};
use crate::progress::{during, note};
use crate::proof::proven;
use crate::{linking, summary};
use anyhow::{Context, Result, bail};
use hotcold_profile::{Blank, Profile};
use hotcold_rewrite::{Companion, Error, Instrumented, Optimized, Options, Selection, Summary};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error).context("standard output"),
        _ => Ok(()),
    }
}

pub fn open(job: &Job, profiles: &[&Path]) -> Result<(Input, PathBuf)> {
    let input = Input::open(&job.file)?;
    input.ensure_no_checksum_file()?;
    Ok((input, files::destination(&job.output, &[&[job.file.as_path()], profiles].concat())?))
}

/// Writes an image that has passed the checker, under a temporary name.
pub fn write_program(input: &Input, output: &Path, image: &[u8], privileged: bool) -> Result<Pending> {
    with_rights(during("writing", || Pending::program(output, image))?, input, output, privileged)
}

fn with_rights(written: Pending, input: &Input, output: &Path, privileged: bool) -> Result<Pending> {
    if let Some(rights) = input.lost_rights(written.inherit(input, privileged)?) {
        note(&format!("{} does not get the {rights} of {}", named(output), named(&input.path)));
    }
    Ok(written)
}

/// Makes an instrumented copy, checks it, and writes it under a temporary name.
pub fn instrumented(
    input: &Input,
    output: &Path,
    selection: &Selection,
    instrument: impl Fn(&Selection) -> Result<Instrumented, Error>,
) -> Result<(Pending, Instrumented)> {
    let make =
        |selection: &Selection| during("instrumenting", || instrument(selection)).with_context(|| named(&input.path));
    let (made, written) = proven(input, selection, make, |made| &made.image, |image| Pending::program(output, image))?;
    Ok((with_rights(written?, input, output, false)?, made))
}

/// The caller creates the profile, and then gives the copy its name.
pub fn instrument(
    input: &Input,
    output: &Path,
    profile: &Path,
    selection: &Selection,
) -> Result<(Pending, Blank, Summary)> {
    let path = profile.as_os_str().as_bytes();
    let (program, instrumented) =
        instrumented(input, output, selection, |selection| hotcold_rewrite::instrument(&input.bytes, path, selection))?;
    Ok((program, instrumented.profile, instrumented.summary))
}

/// Refuses a place from which an instrumented library could reach all the library's users.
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

/// Makes the output in memory, and checks it. Given its path, it makes the debug files that belong beside it too.
pub fn optimize(
    input: &Input,
    output: Option<&Path>,
    profile: Option<(&Path, &Profile)>,
    options: &Options,
) -> Result<Optimized> {
    let mut options = options.clone();
    options.instrumented = profile.and_then(|(path, profile)| crate::silence::instrumented(path, profile));
    (options.debug.input, options.debug.output) = (Some(input.path.clone()), output.map(Path::to_path_buf));
    let selection = options.selection.clone();
    let make = |selection: &Selection| {
        options.selection = selection.clone();
        attempt(input, profile, &options)
    };
    Ok(proven(input, &selection, make, |made| &made.image, |_| ())?.0)
}

fn attempt(input: &Input, profile: Option<(&Path, &Profile)>, options: &Options) -> Result<Optimized> {
    match (
        during("rewriting", || hotcold_rewrite::optimize(&input.bytes, profile.map(|pair| pair.1), options)),
        profile,
    ) {
        (Err(Error::ForeignProfile), Some((path, _))) => Err(crate::stale::foreign_profile(path, &input.path)),
        (Ok(_), Some((path, profile))) if profile.is_empty() && !options.all_functions => {
            let blind = crate::silence::blind_spots(input, &options.selection, &[]).map(|spots| spots.description);
            bail!(
                "{}: the profile holds no counts; run the instrumented file first, as a user who may write to the profile{}",
                named(path),
                blind
                    .map(|spots| format!(". If it did run, it ran only code that is not counted: {spots}"))
                    .unwrap_or_default()
            )
        }
        (result, _) => result.with_context(|| named(&input.path)),
    }
}

pub fn rewrite(
    job: &Job,
    input: &Input,
    output: &Path,
    profile: Option<(&Path, &Profile)>,
    options: &Options,
    json: bool,
) -> Result<()> {
    deliver(job, input, output, optimize(input, Some(output), profile, options)?, json)
}

/// Writes the output and prints the summary.
pub fn deliver(job: &Job, input: &Input, output: &Path, optimized: Optimized, json: bool) -> Result<()> {
    let program = write_program(input, output, &optimized.image, true)?;
    write_debug_files(input, &optimized)?;
    program.finish()?;
    linking::lost_libraries(input, output).iter().for_each(|warning| note(warning));
    if let Some(link) = linking::link_at_risk(input, output) {
        note(&format!("the next ldconfig could point {} at {}, for every program", named(&link), named(&job.output)));
    }
    if json {
        io::stderr().write_all(optimized.listing.as_bytes()).context("standard error")?;
        print(&format!("{}\n", summary::json(&optimized.summary, &job.output)))
    } else {
        print(&(optimized.listing + &summary::rewritten(&optimized.summary, &job.file, &job.output)))
    }
}
