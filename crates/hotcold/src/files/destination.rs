//! Decides whether a file may be written at a path, by what is there now.

use super::input::{Input, named, read_profile};
use crate::ui::progress::note;
use anyhow::{Context, Result, bail, ensure};
use hotcold_profile::Profile;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, SectionKind};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Follows every link, also to a file that is yet to be made.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    let absolute = std::path::absolute(path)?;
    absolute.canonicalize().or_else(|error| match absolute.parent().zip(absolute.file_name()) {
        Some((folder, name)) => Ok(folder.canonicalize()?.join(name)),
        None => Err(error),
    })
}

/// Compares device and inode, because a hard link or a second mount gives one file two paths. Files that do
/// not exist yet are compared by folder and name.
pub fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let place = |path: &Path| {
        let path = resolve(path).ok()?;
        Some((identity(path.parent()?)?, path.file_name()?.to_owned()))
    };
    match (identity(one), identity(other)) {
        (None, None) => place(one).is_some_and(|one| Some(one) == place(other)),
        (one, other) => one == other,
    }
}

/// Resolves the path of an output, following links. Fails if writing there would replace one of `others`.
pub fn destination(path: &Path, others: &[&Path]) -> Result<PathBuf> {
    let resolved = resolve(path).with_context(|| named(path))?;
    ensure!(!path.as_os_str().as_bytes().ends_with(b"/"), "{}: names a folder; give the name of a file", named(path));
    ensure!(!resolved.exists() || resolved.is_file(), "{}: not a regular file", named(path));
    if let Some(other) = others.iter().find(|other| is_same_file(&resolved, other)) {
        bail!("{}: writing it would destroy {}; choose another name", named(path), named(other));
    }
    Ok(resolved)
}

/// Like `destination`, for a profile. It may replace only a profile or an empty file.
pub fn profile_destination(path: &Path, others: &[&Path]) -> Result<PathBuf> {
    let resolved = destination(path, others)?;
    if resolved.metadata().is_ok_and(|file| file.len() > 0) {
        let is_profile = is_profile(&resolved).with_context(|| named(path))?;
        ensure!(is_profile, "{}: exists and is not a hotcold profile; choose another name", named(path));
    }
    Ok(resolved)
}

/// Like `destination`, for a debug file beside `output`. It may replace only the debug file of an earlier output.
pub fn companion_destination(path: &Path, contents: &[u8], output: &Path, others: &[&Path]) -> Result<PathBuf> {
    let resolved = destination(path, &[others, &[output]].concat())?;
    if resolved.exists() {
        let old = Input::open(path)?.bytes;
        let is_earlier = |file: ElfFile64<LittleEndian>| match file.section_by_name(".debug_cu_index") {
            // A `.dwp` file is copied unchanged and bears no mark of hotcold's, so the output beside it decides.
            Some(_) => is_output(output),
            None => has_own_section(&file) && file.sections().all(|section| section.kind() != SectionKind::Text),
        };
        ensure!(
            *old == *contents || ElfFile64::parse(&old[..]).is_ok_and(is_earlier),
            "{}: the output's debug information belongs there, but hotcold did not write this file; \
             move it away, or choose another name for the output",
            named(path)
        );
    }
    Ok(resolved)
}

fn has_own_section(file: &ElfFile64<LittleEndian>) -> bool {
    file.sections().any(|section| section.name().is_ok_and(|name| name.starts_with(".hotcold")))
}

/// Whether hotcold wrote this program or library.
pub fn is_output(path: &Path) -> bool {
    Input::open(path).is_ok_and(|file| ElfFile64::parse(&file.bytes[..]).is_ok_and(|file| has_own_section(&file)))
}

pub fn is_profile(path: &Path) -> io::Result<bool> {
    let mut start = Vec::new();
    if path.is_file() {
        File::open(path)?.take(64).read_to_end(&mut start)?;
    }
    Ok(Profile::has_magic(&start))
}

/// Whether replacing this profile could lose counts. One that cannot be read, such as a later release's, is
/// assumed to hold some.
pub fn holds_counts(profile: &Path) -> bool {
    profile.metadata().is_ok_and(|file| file.len() > 0) && !read_profile(profile).is_ok_and(|read| read.is_empty())
}

/// Where the counts of a run that failed go: not over those of an earlier one.
pub fn place_after_failure(profile: &Path) -> PathBuf {
    if holds_counts(profile) { spare_name(profile) } else { profile.into() }
}

/// `path` itself if nothing is there, and else a numbered name beside it.
pub fn free_name(path: &Path) -> PathBuf {
    if path.symlink_metadata().is_ok() { spare_name(path) } else { path.into() }
}

/// The first of `PATH.1`, `PATH.2`… that is free.
fn spare_name(path: &Path) -> PathBuf {
    let mut names = (1..).map(|number: u64| path.with_added_extension(number.to_string()));
    names.find(|name| name.symlink_metadata().is_err()).unwrap_or_default()
}

/// If the profile holds counts, keeps them under a numbered name, so that a new profile can take its path.
pub fn set_counts_aside(profile: &Path) -> Result<()> {
    keep_counts(profile)?.inspect(|aside| note_kept_counts(profile, aside));
    Ok(())
}

/// Like `set_counts_aside`, but returns the numbered name instead of announcing it.
pub fn keep_counts(profile: &Path) -> Result<Option<PathBuf>> {
    if !holds_counts(profile) {
        return Ok(None);
    }
    let aside = spare_name(profile);
    // Unlike a rename, a hard link leaves no moment at which the profile's path is missing.
    fs::hard_link(profile, &aside).or_else(|_| fs::rename(profile, &aside)).with_context(|| named(&aside))?;
    Ok(Some(aside))
}

pub fn note_kept_counts(profile: &Path, aside: &Path) {
    note(&format!("the counts that {} held are now in {}", named(profile), named(aside)));
}

/// Gives a profile the modification time of the output that was made from it. The next `optimize` then
/// knows that it may replace both. If this fails, the old profile is merely kept too.
pub fn mark_as_trained_for(profile: &Path, output: &Path) {
    let _ = output.metadata().and_then(|output| File::open(profile)?.set_modified(output.modified()?));
}

/// Whether `output` was made from this profile, which may then be replaced along with it.
pub fn is_trained_for(profile: &Path, output: &Path) -> bool {
    let changed = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
    changed(profile) == changed(output) && is_output(output)
}

/// It is no error if the file is gone already.
pub fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error).with_context(|| named(path)),
        _ => Ok(()),
    }
}
