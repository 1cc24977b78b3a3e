//! Runs Cargo in a target folder of hotcold's own, so that the user's builds stay as they are.

use super::options::CargoOptions;
use super::protocol;
use crate::files::{Input, named};
use crate::ui::progress::note;
use anyhow::{Context, Result, ensure};
use hotcold_profile::Fingerprint;
use serde_json::Value;
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, io};

/// A program or a C library that Cargo linked.
pub struct Artifact {
    pub path: PathBuf,
    /// It holds tests or benchmarks.
    pub is_harness: bool,
}

pub struct Built {
    pub artifacts: Vec<Artifact>,
    /// Static libraries and Rust's own shared ones, which are never optimized.
    pub other_libraries: Vec<PathBuf>,
}

pub struct Builds<'a> {
    options: &'a CargoOptions,
    /// Where the results go.
    pub results: PathBuf,
    /// Cargo's target folder.
    pub folder: PathBuf,
    wrapper: PathBuf,
    plugin: Option<PathBuf>,
    /// The user keeps intermediate files apart from the target folder.
    has_build_dir: bool,
    /// The inputs of a build that Cargo does not track: hotcold's version, the plugin, and its options.
    stamp: Vec<u8>,
    _lock: File,
}

fn cargo(subcommand: &str) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    command.arg(subcommand);
    command
}

/// Runs a Cargo command, and parses the lines of JSON that it prints. Other lines, as from procedural
/// macros, are skipped.
fn messages(command: &mut Command) -> Result<Vec<Value>> {
    let subcommand = command.get_args().next().unwrap_or_default().display().to_string();
    let output = command.stderr(Stdio::inherit()).output().context("cannot run cargo")?;
    ensure!(output.status.success(), "`cargo {subcommand}` failed ({})", output.status);
    Ok(output.stdout.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).collect())
}

impl<'a> Builds<'a> {
    pub fn open(options: &'a CargoOptions, plugin: Option<&Path>) -> Result<Self> {
        let wrapper = env::current_exe()?.with_file_name("cargo-hotcold");
        ensure!(wrapper.is_file(), "{} is missing; it is installed together with hotcold", named(&wrapper));
        let mut stamp = env!("CARGO_PKG_VERSION").as_bytes().to_vec();
        if let Some(plugin) = plugin {
            stamp.extend(Fingerprint::of(&Input::open(plugin)?.bytes).to_bytes());
            stamp.extend(env::var_os("HOTCOLD_OPTIONS").unwrap_or_default().as_bytes());
        }
        let metadata =
            messages(cargo("metadata").args(["--no-deps", "--format-version=1"]).args(options.of_workspace()))?;
        let path_of = |key| metadata.first().and_then(|metadata| metadata[key].as_str()).map(PathBuf::from);
        let target = path_of("target_directory").context("`cargo metadata` names no target folder")?;
        let results = std::path::absolute(options.target_dir.as_ref().unwrap_or(&target))?.join("hotcold");
        // No profile can be named `build`, so no result lies there.
        let folder = results.join(if plugin.is_some() { "build/plugin" } else { "build/plain" });
        let builds = Self {
            options,
            _lock: lock(&results.join("build")).with_context(|| named(&results))?,
            results,
            folder,
            wrapper,
            plugin: plugin.map(std::path::absolute).transpose()?,
            has_build_dir: path_of("build_directory").is_some_and(|folder| folder != target),
            stamp,
        };
        if builds.folder.exists() && fs::read(builds.stamp_path()).ok().as_ref() != Some(&builds.stamp) {
            note("building afresh, as the last training was cut short, or hotcold or the plugin has changed");
            fs::remove_dir_all(&builds.folder).with_context(|| named(&builds.folder))?;
        }
        builds.mark_clean()?;
        Ok(builds)
    }

    fn stamp_path(&self) -> PathBuf {
        self.folder.with_extension("stamp")
    }

    /// Records that the folder holds no instrumented copies. Without this mark, the next command builds afresh.
    pub fn mark_clean(&self) -> Result<()> {
        fs::write(self.stamp_path(), &self.stamp).with_context(|| named(&self.stamp_path()))
    }

    pub fn mark_dirty(&self) -> Result<()> {
        fs::remove_file(self.stamp_path()).with_context(|| named(&self.stamp_path()))
    }

    /// The wrapper is named by an option, not a variable, so that a Cargo which the training starts does not get it.
    pub fn command(&self, subcommand: &str) -> Command {
        let mut command = cargo(subcommand);
        command.args(self.options.of_builds()).arg("--target-dir").arg(&self.folder);
        // A JSON string is also a valid TOML string.
        let setting = |key, path: &Path| format!("--config=build.{key}={}", Value::from(path.to_string_lossy()));
        command.args(self.has_build_dir.then(|| setting("build-dir", &self.folder)));
        // The plugin needs the bitcode of all crates; the linker's flags concern only the workspace's.
        let (key, variable) = match self.plugin {
            Some(_) => ("rustc-wrapper", "RUSTC_WRAPPER"),
            None => ("rustc-workspace-wrapper", "RUSTC_WORKSPACE_WRAPPER"),
        };
        let inner = env::var_os(variable).or_else(|| env::var_os(format!("CARGO_BUILD_{variable}")));
        command
            .arg(setting(key, &self.wrapper))
            .env_remove(variable)
            .env(protocol::INNER_WRAPPER, inner.unwrap_or_default());
        command.env_remove(protocol::PLUGIN).envs(self.plugin.as_ref().map(|plugin| (protocol::PLUGIN, plugin)));
        command
    }

    pub fn build(&self, subcommand: &str, words: &[OsString]) -> Result<Built> {
        let messages = messages(self.command(subcommand).arg("--message-format=json-render-diagnostics").args(words))?;
        let mut artifacts: Vec<Artifact> = messages.iter().filter_map(artifact).collect();
        artifacts.sort_by(|one, other| one.path.cmp(&other.path));
        let others = |message| [library(message, "staticlib", "a"), library(message, "dylib", "so")];
        Ok(Built {
            artifacts,
            other_libraries: messages.iter().flat_map(others).flatten().map(PathBuf::from).collect(),
        })
    }

    /// Where a file that Cargo built goes among the results.
    pub fn result_for(&self, built: &Path) -> Result<PathBuf> {
        let result = self.results.join(built.strip_prefix(&self.folder).with_context(|| named(built))?);
        fs::create_dir_all(result.parent().unwrap_or(&result)).with_context(|| named(&result))?;
        Ok(result)
    }
}

fn library<'m>(message: &'m Value, kind: &str, extension: &str) -> Option<&'m Path> {
    message["target"]["crate_types"].as_array().filter(|kinds| kinds.contains(&kind.into()))?;
    let mut files = message["filenames"].as_array()?.iter().filter_map(Value::as_str).map(Path::new);
    // The libraries of dependencies stay in `deps`, and are not shipped.
    files.find(|file| {
        file.extension() == Some(extension.as_ref()) && file.parent().is_some_and(|folder| !folder.ends_with("deps"))
    })
}

fn artifact(message: &Value) -> Option<Artifact> {
    let path = message["executable"].as_str().map(Path::new).or_else(|| library(message, "cdylib", "so"))?;
    Some(Artifact { path: path.into(), is_harness: message["profile"]["test"] == true })
}

/// Keeps a second `cargo hotcold` out of the folder. Cargo's own lock is not enough, as it is released
/// while programs run.
fn lock(folder: &Path) -> io::Result<File> {
    fs::create_dir_all(folder)?;
    let file = File::create(folder.join("lock"))?;
    if file.try_lock().is_err() {
        note("waiting for another `cargo hotcold` in the same target folder");
        file.lock()?;
    }
    Ok(file)
}
