//! Stand-ins through glibc's loader, which need no privilege. The crate `hotcold_audit` tells how they work.

use super::module;
use super::swap::Swap;
use super::x86_64::SYSTEM_LOADER;
use crate::files::linking::LinkInfo;
use crate::files::{Input, named};
use anyhow::{Context, Result, bail, ensure};
use hotcold_audit::table::{self, Entry, Stamp};
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

/// For messages: the cases in which a process runs the original although it has a stand-in.
pub const LIMITS: &str = "a process gets the original if it loses LD_AUDIT from its environment, as under `env -i` or \
    `sudo`, if it has another root folder (chroot), or if a debugger or `ld.so PROGRAM` starts it";

/// Fails with the reason why the loader cannot swap this file.
pub fn ensure_reaches(original: &Path) -> Result<()> {
    let input = Input::open(original)?;
    let linking = LinkInfo::of(&input.bytes).context("it is no ELF file")?;
    if let Some(rights) = input.lost_rights(0) {
        bail!("it has a {rights}");
    }
    ensure!(!linking.is_program || linking.interpreter.is_some(), "it is linked statically");
    let is_named = |name: &OsStr, start: &str| name.as_bytes().starts_with(start.as_bytes());
    ensure!(!linking.soname.is_some_and(|name| is_named(name, "ld-")), "it is the loader itself");
    let is_musl = |name: &&OsStr| is_named(name, "libc.musl") || *name == "libc.so";
    ensure!(!linking.needed.iter().any(is_musl), "it is not linked with glibc");
    ensure_hooks(linking.interpreter.unwrap_or(SYSTEM_LOADER.as_ref()))
}

fn ensure_hooks(loader: &Path) -> Result<()> {
    let is_own =
        |path: &Path| path.file_name().is_some_and(|name| name.as_bytes().starts_with(module::PREFIX.as_bytes()));
    let is_foreign = |value: OsString| !value.is_empty() && !env::split_paths(&value).all(|path| is_own(&path));
    ensure!(!env::var_os("LD_AUDIT").is_some_and(is_foreign), "LD_AUDIT names another module");
    ensure!(Path::new("/proc/self/exe").exists(), "/proc is not mounted");
    let is_known = hotcold_audit::find_open(&Input::open(loader)?.bytes).is_some();
    ensure!(is_known, "the loader {} is not one that hotcold knows", named(loader));
    Ok(())
}

/// Whether the loader can put `file` where it has mapped `original`, as it can with any output of hotcold's.
pub fn fits_in_place(file: &Input, original: &Input) -> bool {
    let shape = |file| {
        let linking = LinkInfo::of(file)?;
        Some((linking.is_relocatable, linking.first_address, linking.interpreter))
    };
    shape(&file.bytes) == shape(&original.bytes)
}

pub fn ensure_works() -> Result<()> {
    ensure_hooks(SYSTEM_LOADER.as_ref())?;
    module::installed().map(drop)
}

/// Takes away the stand-ins of an enclosing `hotcold run`.
pub fn withdraw(command: &mut Command) {
    command.env_remove(table::VARIABLE);
}

/// Sets `LD_AUDIT` and the list of stand-ins. Those of an enclosing `hotcold run` stay, with lower priority.
pub fn prepare(command: &mut Command, swaps: &[Swap]) -> Result<()> {
    let stamp = |path: &Path| -> Result<Stamp> {
        let file = path.metadata().with_context(|| named(path))?;
        Ok(Stamp::new(file.dev(), file.ino(), file.len(), [file.ctime(), file.ctime_nsec()].map(i64::cast_unsigned)))
    };
    let mut text = Vec::new();
    for swap in swaps {
        let path = swap.stand_in.canonicalize().with_context(|| named(swap.stand_in))?;
        let entry =
            Entry { original: stamp(swap.original)?, stand_in: stamp(&path)?, path: path.as_os_str().as_bytes() };
        text.extend(entry.header().to_string().as_bytes().iter().chain(entry.path));
    }
    text.extend(env::var_os(table::VARIABLE).unwrap_or_default().as_bytes());
    command.env("LD_AUDIT", module::installed()?).env(table::VARIABLE, OsString::from_vec(text));
    Ok(())
}
