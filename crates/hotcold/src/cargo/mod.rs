//! `cargo hotcold`: build, train and rewrite. The programs always come from `cargo build`, since
//! those that `cargo test` builds have the features of the dev-dependencies.

mod builds;
mod harnesses;
pub mod options;
mod outcome;
mod program;
mod protocol;
mod stand_ins;
mod train;
pub mod workload;

use crate::files::{Input, named};
use crate::process::signals::SignalGuard;
use crate::ui::output::Format;
use crate::ui::progress::note;
use anyhow::{Result, bail, ensure};
use builds::{Builds, Built};
use harnesses::Harness;
use options::CargoOptions;
use program::Program;
use std::path::{Path, PathBuf};
use train::Profiles;
use workload::Workload;

const REBUILT: &str = "Cargo compiles anew on every command; train with `cargo hotcold build -- COMMAND`";

pub fn run(options: &CargoOptions, plugin: Option<&Path>, workload: &Workload, format: Format) -> Result<()> {
    let builds = Builds::open(options, plugin)?;
    let Built { artifacts: built, other_libraries } = builds.build("build", &options.programs())?;
    ensure!(!built.is_empty(), "the build made no binary and no cdylib; choose one with --package, --bin or --example");
    let programs: Vec<Program> =
        built.into_iter().map(|built| Program::new(&builds, built.path)).collect::<Result<_>>()?;
    let mut harnesses = Vec::new();
    if let Some((subcommand, chosen)) = workload.harnesses() {
        let built = builds.build(subcommand, &[chosen.words(), vec!["--no-run".into()]].concat())?;
        for harness in built.artifacts.iter().filter(|artifact| artifact.is_harness) {
            harnesses.push(Input::open(&harness.path)?);
        }
    }

    let launch = workload.launch(&builds, options, &programs)?.keep_off_stdout(format);
    let files = programs.iter().map(|program| (&program.original, program.built.as_path()));
    let files: Vec<_> = files.chain(harnesses.iter().map(|harness| (harness, harness.path.as_path()))).collect();
    let mut guard = SignalGuard::new()?;
    let Profiles { mut profiles, refused, fault, was_rebuilt } = train::train(&builds, &files, launch, &mut guard)?;
    let harnesses = harnesses.iter().zip(profiles.split_off(programs.len()));
    let harnesses: Vec<_> = harnesses.map(|(file, profile)| Harness::new(file, profile)).collect();

    // Every profile is saved before any error is returned.
    let (mut trained, mut untrained, mut partial) = (Vec::new(), Vec::new(), Vec::new());
    for (program, profile) in programs.iter().zip(profiles) {
        let profile = harnesses::add_to(profile, (&program.original, &program.name()), &harnesses);
        match profile.is_empty() {
            true => untrained.push(program),
            false if fault.is_some() => partial.push(program.keep_partial_profile(profile)),
            false => trained.push(program.keep_profile(profile).map(|profile| (program, profile))),
        }
    }
    if let Some(fault) = fault {
        let place = |kept: &Result<PathBuf>| match kept {
            Ok(path) => format!("; the profile is {}", named(path)),
            Err(error) => format!("; {error:#}"),
        };
        bail!("{fault}, so nothing was optimized{}", partial.iter().map(place).collect::<String>());
    }
    let trained = trained.into_iter().collect::<Result<Vec<_>>>()?;
    guard.ensure_no_signal()?;
    drop(guard);
    if trained.is_empty() {
        let counting = programs.iter().zip(refused).filter(|(_, is_refused)| !is_refused);
        let names: Vec<_> = counting.map(|(program, _)| program.name()).collect();
        ensure!(!names.is_empty(), "nothing was optimized, as all programs are refused");
        let advice = match workload {
            Workload::Build { .. } => "the command must call a program by its name alone",
            _ if was_rebuilt => REBUILT,
            Workload::Run { .. } => "it counted nothing",
            _ => "no test or benchmark starts it or calls its code",
        };
        bail!("the training never ran {}: {advice}", names.join(", "));
    }
    if was_rebuilt {
        note(&format!("a part of the training was not counted: {REBUILT}"));
    }
    let done =
        trained.into_iter().map(|(program, (profile, earlier))| Ok((program, program.optimize(&profile, earlier)?)));
    let done = done.collect::<Result<Vec<_>>>()?;
    let others = complete_folder(&builds, options, &programs, other_libraries)?;
    untrained.extend(&others);
    untrained.iter().try_for_each(|program| program.pass_on_untrained())?;
    format.print(|| outcome::json(&done, &untrained), || outcome::text(&done, &untrained))
}

/// `cargo run` wants one binary chosen, but what is shipped is all that `cargo build` makes. Copies the
/// libraries that are never optimized, and returns the programs that are not among the `chosen`.
fn complete_folder(
    builds: &Builds,
    options: &CargoOptions,
    chosen: &[Program],
    mut libraries: Vec<PathBuf>,
) -> Result<Vec<Program>> {
    let mut others = Vec::new();
    match (!options.programs().is_empty()).then(|| builds.build("build", &[])) {
        Some(Ok(all)) => (others, libraries) = (all.artifacts, all.other_libraries),
        Some(Err(cause)) => note(&format!("the programs that were not chosen are missing or old: {cause:#}")),
        None => {}
    }
    for library in libraries {
        program::copy(&Input::open(&library)?, &builds.result_for(&library)?)?;
    }
    others.retain(|other| chosen.iter().all(|program| program.built != other.path));
    others.into_iter().map(|other| Program::new(builds, other.path)).collect()
}
