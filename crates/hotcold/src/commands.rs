//! What each subcommand does, step by step.

use crate::cli::{Cli, Command, Job};
use crate::files::{self, Input, Pending, named};
use crate::progress::{during, note};
use crate::report;
use crate::train::{self, Ending};
use anyhow::{Context, Result, anyhow, bail, ensure};
use hotcold_profile::Profile;
use hotcold_rewrite::{Error, Options, Selection, Summary};
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

pub fn run(cli: Cli) -> Result<()> {
    if let Some(threads) = cli.threads {
        rayon::ThreadPoolBuilder::new().num_threads(threads.get()).build_global()?;
    }
    let json = cli.json;
    match cli.command {
        Command::Instrument { job, profile } => {
            let (input, output) = open(&job, &[&profile])?;
            let summary =
                instrument(&input, &output, &files::profile_destination(&profile, &[&job.file])?, &job.selection())?;
            print(&if json {
                format!("{}\n", report::json(&summary, &job.output))
            } else {
                report::instrumented(&summary, &job.file, &job.output, &profile)
            })
        }
        Command::Rewrite { job, profile: path, tuning } => {
            let (input, output) = open(&job, path.as_deref().as_slice())?;
            let profile =
                path.as_deref().map(|path| Ok::<_, anyhow::Error>((path, files::read_profile(path)?))).transpose()?;
            rewrite(
                &job,
                &input,
                &output,
                profile.as_ref().map(|(path, profile)| (*path, profile)),
                &tuning.options(&job),
                json,
            )
        }
        Command::Optimize { job, profile, tuning, command } => {
            let path = profile.unwrap_or_else(|| job.output.with_added_extension("profile"));
            let (input, output) = open(&job, &[&path])?;
            let profile = train(&job, &input, &output, &path, &command, json)?;
            rewrite(&job, &input, &output, Some((&path, &profile)), &tuning.options(&job), json)
        }
        Command::Check { original, output } => {
            let (before, after) = (Input::open(&original)?, Input::open(&output)?);
            let checked = during("checking", || hotcold_check::check(&before.bytes, &after.bytes));
            let hotcold_check::Checked { functions, instructions } =
                checked.with_context(|| format!("{} against {}", named(&output), named(&original)))?;
            print(&match json {
                true => format!("{}\n", serde_json::json!({ "functions": functions, "instructions": instructions })),
                false => format!(
                    "{} matches {}: {functions} functions, {instructions} instructions.\n",
                    report::quoted(&output),
                    report::quoted(&original)
                ),
            })
        }
    }
}

fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error).context("standard output"),
        _ => Ok(()),
    }
}

fn open(job: &Job, profiles: &[&Path]) -> Result<(Input, PathBuf)> {
    let input = Input::open(&job.file)?;
    input.ensure_no_checksum_file()?;
    Ok((input, files::destination(&job.output, &[&[job.file.as_path()], profiles].concat())?))
}

/// Writes an image under a temporary name while the checker reads it.
fn write_checked(input: &Input, output: &Path, image: &[u8], privileged: bool) -> Result<Pending> {
    let (written, checked) = during("checking and writing", || {
        rayon::join(|| Pending::program(output, image), || hotcold_check::check(&input.bytes, image))
    });
    checked.map_err(|fault| anyhow!("{}: nothing was written, as the result failed its check: {fault}. Please report this; --skip leaves a function out", named(&input.path)))?;
    let written = written?;
    if let Some(rights) = input.lost_rights(written.inherit(input, privileged)?) {
        note(&format!("{} does not get the {rights} of {}", named(output), named(&input.path)));
    }
    Ok(written)
}

fn instrument(input: &Input, output: &Path, profile: &Path, selection: &Selection) -> Result<Summary> {
    let instrumented = during("instrumenting", || {
        hotcold_rewrite::instrument(&input.bytes, profile.as_os_str().as_bytes(), selection)
    });
    let instrumented = instrumented.with_context(|| named(&input.path))?;
    let program = write_checked(input, output, &instrumented.image, false)?;
    Pending::profile(profile, &instrumented.profile)?.finish()?;
    program.finish()?;
    Ok(instrumented.summary)
}

fn rewrite(
    job: &Job,
    input: &Input,
    output: &Path,
    profile: Option<(&Path, &Profile)>,
    options: &Options,
    json: bool,
) -> Result<()> {
    let optimized = match (
        during("rewriting", || hotcold_rewrite::optimize(&input.bytes, profile.map(|pair| pair.1), options)),
        profile,
    ) {
        (Err(Error::ForeignProfile), Some((path, _))) => {
            bail!("{}: the profile was made for another build or another file than {}", named(path), named(&job.file))
        }
        (Ok(_), Some((path, profile))) if profile.is_empty() && !options.all_functions => {
            bail!(
                "{}: the profile holds no counts; run the instrumented file first, as a user who may write to the profile",
                named(path)
            )
        }
        (result, _) => result.with_context(|| named(&job.file))?,
    };
    write_checked(input, output, &optimized.image, true)?.finish()?;
    if json {
        io::stderr().write_all(optimized.listing.as_bytes()).context("standard error")?;
        print(&format!("{}\n", report::json(&optimized.summary, &job.output)))
    } else {
        print(&(optimized.listing + &report::rewritten(&optimized.summary, &job.file, &job.output)))
    }
}

/// Runs the command on an instrumented copy. The profile is kept at `path` whatever happens.
fn train(job: &Job, input: &Input, output: &Path, path: &Path, command: &[OsString], json: bool) -> Result<Profile> {
    let kept = files::profile_destination(path, &[&job.file])?;
    // The command may become another user, who must reach the profile. Nobody can list the
    // folders, so only those who can read the instrumented file learn the profile's name.
    let folder = |parent: &Path| -> Result<_> {
        let folder = tempfile::Builder::new().prefix(".hotcold-").tempdir_in(parent).with_context(|| named(parent))?;
        fs::set_permissions(folder.path(), Permissions::from_mode(0o711))?;
        Ok(folder)
    };
    let (program_folder, profile_folder) = (folder(output.parent().unwrap_or(output))?, folder(&std::env::temp_dir())?);
    let instrumented = program_folder.path().join(job.file.file_name().unwrap_or_default());
    let live = tempfile::Builder::new().rand_bytes(24).tempfile_in(profile_folder.path())?.into_temp_path();
    instrument(input, &instrumented, &live, &job.selection())?;
    fs::set_permissions(&live, Permissions::from_mode(0o666))?;

    if io::IsTerminal::is_terminal(&io::stderr()) {
        note("training; if the command is a server, end it with Ctrl-C");
    }
    let ending = train::run(command, &job.file, &instrumented, json);
    drop(program_folder);
    let saved = Pending::write(&kept, 0o666, |file| io::copy(&mut fs::File::open(&live)?, file).map(drop))
        .and_then(Pending::finish);
    if let Err(error) = saved {
        let (live, _) = (live.keep()?, profile_folder.keep());
        return Err(error.context(format!("the profile stays at {}", named(&live))));
    }
    let nothing_written = |cause: String| anyhow!("{cause}, so nothing was written; the profile is {}", named(path));
    match ending? {
        Ending::Failed(status) => return Err(nothing_written(format!("the command failed ({status})"))),
        Ending::Terminated => return Err(nothing_written("the training was terminated".into())),
        Ending::Succeeded | Ending::Interrupted => {}
    }
    let profile = files::read_profile(&kept)?;
    ensure!(!profile.is_empty(), nothing_written(format!("the command never ran {}", named(&job.file))));
    Ok(profile)
}
