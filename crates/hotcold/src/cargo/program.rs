//! One program of the package, and its three files in the results: NAME, NAME.original and NAME.profile.

use super::builds::Builds;
use super::protocol::STRIP_MARK;
use super::stand_ins::holds;
use crate::files::{self, Input, Pending, named};
use crate::profiles::unsaved::{Superseded, Unsaved};
use crate::rewriting::optimize::optimize_file;
use crate::rewriting::write::{write_debug_files, write_program};
use anyhow::{Context, Result, ensure};
use hotcold_counts::Summary;
use hotcold_profile::Profile;
use hotcold_rewrite::Options;
use hotcold_sample::Subject;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

pub struct Program {
    /// The program's path in Cargo's target folder.
    pub built: PathBuf,
    /// A copy, which the next build leaves alone.
    pub original: Input,
    pub output: PathBuf,
}

pub fn copy(input: &Input, path: &Path) -> Result<()> {
    let copy = Pending::program(path, &input.bytes)?;
    copy.inherit(input, false)?;
    copy.finish()
}

impl Program {
    /// Removes the output of an earlier, different build, so that nobody ships it by mistake.
    pub fn new(builds: &Builds, built: PathBuf) -> Result<Self> {
        let input = Input::open(&built)?;
        let output = builds.result_for(&built)?;
        let original = output.with_added_extension("original");
        if !holds(&original, &input.bytes) {
            if !files::is_output(&output) {
                files::set_counts_aside(&output.with_added_extension("profile"))?;
            }
            files::remove(&output)?;
            files::remove(&output.with_added_extension("profile"))?;
            copy(&input, &original)?;
        }
        Ok(Self { built, original: Input::open(&original)?, output })
    }

    pub fn name(&self) -> String {
        self.output.file_name().unwrap_or_default().display().to_string()
    }

    pub fn profile_path(&self) -> PathBuf {
        self.output.with_added_extension("profile")
    }

    /// Saves the profile, and returns it as a later `hotcold report` will read it, with the one that it supersedes.
    pub fn keep_profile(&self, profile: Profile) -> Result<(Profile, Superseded)> {
        let (path, profile) = (self.profile_path(), Unsaved::new(profile.into_bytes(), &self.original.path));
        let earlier = profile.save_for_output(&path, self.is_optimized())?;
        Ok((files::read_profile(&path)?, earlier))
    }

    /// Saves the profile of a training that failed, and returns its path.
    pub fn keep_partial_profile(&self, profile: Profile) -> Result<PathBuf> {
        let path = self.profile_path();
        Unsaved::new(profile.into_bytes(), &self.original.path).save_after_failure(&path, &path)
    }

    pub fn optimize(&self, profile: &Profile, earlier: Superseded) -> Result<Summary> {
        let optimized = optimize_file(
            &self.original,
            Some(&self.output),
            Some((&self.profile_path(), profile)),
            &Options::default(),
        )?;
        self.deliver(|staged| {
            write_program(&self.original, staged, &optimized.image, false)?.finish()?;
            write_debug_files(&self.original, &optimized)
        })?;
        earlier.discard()?;
        Ok(optimized.summary)
    }

    /// Delivers the program as Cargo built it, unless an earlier training optimized this very build.
    pub fn pass_on_untrained(&self) -> Result<()> {
        if self.is_optimized() { Ok(()) } else { self.deliver(|staged| copy(&self.original, staged)) }
    }

    pub fn is_optimized(&self) -> bool {
        Input::open(&self.output).is_ok_and(|output| Subject::is_optimized(&output.bytes))
    }

    /// Gives the output its name when `write` has made it, and it is stripped as the user wanted.
    fn deliver(&self, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let staging = files::Scratch::new(self.output.parent().unwrap_or(&self.output))?;
        let staged = staging.path().join(self.name());
        write(&staged)?;
        if self.is_to_be_stripped() {
            let status = Command::new("strip").arg(&staged).status().context("cannot run strip")?;
            ensure!(status.success(), "{}: strip failed ({status})", named(&self.output));
        }
        fs::rename(staged, &self.output).with_context(|| named(&self.output))
    }

    /// Whether the user wanted a stripped program. A rewrite adds symbols even to a file that had none.
    fn is_to_be_stripped(&self) -> bool {
        let file = ElfFile64::<LittleEndian>::parse(&self.original.bytes[..]);
        file.is_ok_and(|file| file.symbol_table().is_none() || file.symbol_by_name(STRIP_MARK).is_some())
    }
}
