//! `cargo hotcold`: build, train and rewrite. The programs always come from `cargo build`, since
//! those that `cargo test` builds have the features of the dev-dependencies.

mod builds;
mod harnesses;
mod options;
mod program;
mod protocol;
mod stand_ins;

pub use options::CargoOptions;

use crate::files::{self, Input, named};
use crate::launch::Launch;
use crate::progress::note;
use crate::steps::print;
use crate::train::{self, Trained};
use crate::watch::Watch;
use anyhow::{Result, bail, ensure};
use builds::{Builds, Built};
use harnesses::Harness;
use hotcold_profile::{Fingerprint, Profile};
use hotcold_rewrite::Selection;
use options::Harnesses;
use program::Program;
use stand_ins::StandIns;
use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

const REBUILT: &str = "Cargo compiles anew on every command; train with `cargo hotcold build -- COMMAND`";

#[derive(clap::Subcommand)]
pub enum Training {
    /// Train with `cargo run`
    Run {
        /// Arguments for the program
        #[arg(trailing_var_arg = true)]
        arguments: Vec<OsString>,
    },
    /// Train with `cargo test`
    Test(Harnesses),
    /// Train with `cargo bench`
    Bench(Harnesses),
    /// Train with any command
    Build {
        /// It finds the programs in PATH, and C libraries in LD_LIBRARY_PATH
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
}

impl Training {
    fn harnesses(&self) -> Option<(&'static str, &Harnesses)> {
        match self {
            Self::Test(harnesses) => Some(("test", harnesses)),
            Self::Bench(harnesses) => Some(("bench", harnesses)),
            Self::Run { .. } | Self::Build { .. } => None,
        }
    }

    fn launch(&self, builds: &Builds, options: &CargoOptions, programs: &[Program]) -> Result<Launch> {
        let (subcommand, words, arguments) = match self {
            Self::Run { arguments } => ("run", options.programs(), arguments),
            Self::Test(harnesses) => ("test", harnesses.words(), &harnesses.arguments),
            Self::Bench(harnesses) => ("bench", harnesses.words(), &harnesses.arguments),
            Self::Build { command } => {
                let mut launch = Launch::plain(command);
                for variable in ["PATH", "LD_LIBRARY_PATH"] {
                    let own = programs.iter().filter_map(|program| program.built.parent().map(PathBuf::from));
                    let others = env::var_os(variable).filter(|folders| !folders.is_empty());
                    launch.command.env(variable, env::join_paths(own.chain(others.iter().flat_map(env::split_paths)))?);
                }
                return Ok(launch);
            }
        };
        let mut command = builds.command(subcommand);
        command.args(words).arg("--").args(arguments);
        Ok(Launch::from(command))
    }
}

pub fn run(options: &CargoOptions, plugin: Option<&Path>, training: &Training, json: bool) -> Result<()> {
    let builds = Builds::open(options, plugin)?;
    let Built { artifacts: built, other_libraries } = builds.build("build", &options.programs())?;
    ensure!(!built.is_empty(), "the build made no binary and no cdylib; choose one with --package, --bin or --example");
    let programs: Vec<Program> =
        built.into_iter().map(|built| Program::new(&builds, built.path)).collect::<Result<_>>()?;
    let mut harnesses = Vec::new();
    if let Some((subcommand, chosen)) = training.harnesses() {
        let built = builds.build(subcommand, &[chosen.words(), vec!["--no-run".into()]].concat())?;
        for harness in built.artifacts.iter().filter(|artifact| artifact.is_harness) {
            harnesses.push(Input::open(&harness.path)?);
        }
    }

    let launch = training.launch(&builds, options, &programs)?.keep_off_stdout(json);
    let files = programs.iter().map(|program| (&program.original, program.built.as_path()));
    let files: Vec<_> = files.chain(harnesses.iter().map(|harness| (harness, harness.path.as_path()))).collect();
    let mut watch = Watch::new()?;
    let Profiles { mut profiles, refused, fault, was_rebuilt } = train(&builds, &files, launch, &mut watch)?;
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
    watch.ensure_undisturbed()?;
    drop(watch);
    if trained.is_empty() {
        let counting = programs.iter().zip(refused).filter(|(_, is_refused)| !is_refused);
        let names: Vec<_> = counting.map(|(program, _)| program.name()).collect();
        ensure!(!names.is_empty(), "nothing was optimized, as all programs are refused");
        let advice = match training {
            Training::Build { .. } => "the command must call a program by its name alone",
            _ if was_rebuilt => REBUILT,
            Training::Run { .. } => "it counted nothing",
            _ => "no test or benchmark starts it or calls its code",
        };
        bail!("the training never ran {}: {advice}", names.join(", "));
    }
    if was_rebuilt {
        note(&format!("a part of the training was not counted: {REBUILT}"));
    }
    let done = trained.iter().map(|(program, profile)| Ok((*program, program.optimize(profile)?)));
    let done = done.collect::<Result<Vec<_>>>()?;
    let others = complete_folder(&builds, options, &programs, other_libraries)?;
    untrained.extend(&others);
    untrained.iter().try_for_each(|program| program.pass_on_untrained())?;
    print(&program::outcome(&done, &untrained, json))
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

/// What a training of Cargo's files left.
struct Profiles {
    /// One for each file. That of a refused file is empty.
    profiles: Vec<Profile>,
    /// For each file, whether it was refused and so ran without counters.
    refused: Vec<bool>,
    fault: Option<String>,
    /// Whether Cargo compiled a file again, and so replaced its instrumented copy.
    was_rebuilt: bool,
}

/// Each of `files` comes with the path at which Cargo keeps it.
fn train(builds: &Builds, files: &[(&Input, &Path)], launch: Launch, watch: &mut Watch) -> Result<Profiles> {
    let staging = files::Scratch::new(&builds.results)?;
    let (mut training, mut refused) = (train::Training::new(watch, staging.path()), Vec::new());
    for (input, _) in files {
        refused.push(match training.add(input, &Selection::default())? {
            // One that is refused need not hold up the others.
            Err(cause) if files.len() > 1 && cause.is::<hotcold_rewrite::Error>() => {
                note(&format!("{cause:#}"));
                true
            }
            added => added.map(|()| false)?,
        });
    }
    let places = files.iter().zip(&refused).filter(|(_, is_refused)| !**is_refused).map(|(file, _)| file.1);
    let stand_ins = StandIns::place(builds, places.zip(training.swaps().iter().map(|swap| swap.stand_in)))?;
    let Trained { counted, fault, .. } = training.run(launch, "training");
    let removed = stand_ins.remove();
    let fault = fault.or_else(|| removed.as_ref().err().map(|error| format!("{error:#}")));

    let mut counted = counted.into_iter();
    let profiles = files.iter().zip(&refused).map(|((input, _), &is_refused)| {
        let counted = if is_refused { None } else { counted.next() };
        counted.map_or_else(|| Profile::new(Fingerprint::of(&input.bytes)), |counted| counted.profile)
    });
    Ok(Profiles { profiles: profiles.collect(), refused, fault, was_rebuilt: removed.unwrap_or(false) })
}
