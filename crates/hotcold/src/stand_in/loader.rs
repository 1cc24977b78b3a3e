//! Stand-ins through glibc's loader, which need no privilege. The crate `hotcold_audit` tells how they work.

use super::Swap;
use crate::files::{Input, Pending, ensure_programs_run_in, named};
use crate::linking::Linking;
use anyhow::{Context, Result, bail, ensure};
use hotcold_audit::MODULE;
use hotcold_audit::table::{self, Entry, Stamp};
use hotcold_profile::Fingerprint;
use rustix::process::geteuid;
use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

const SYSTEM_LOADER: &str = "/lib64/ld-linux-x86-64.so.2";
const MODULE_PREFIX: &str = "hotcold-audit-";

/// What a message adds when a stand-in was not used.
pub const LIMITS: &str = "a process gets the original if it loses LD_AUDIT from its environment, as under `env -i` or \
    `sudo`, or if it has another root folder (chroot)";

/// Fails with the reason why the loader cannot swap this file.
pub fn ensure_reaches(original: &Path) -> Result<()> {
    let input = Input::open(original)?;
    let linking = Linking::of(&input.bytes).context("it is no ELF file")?;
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
        |path: &Path| path.file_name().is_some_and(|name| name.as_bytes().starts_with(MODULE_PREFIX.as_bytes()));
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
        let linking = Linking::of(file)?;
        Some((linking.is_relocatable, linking.first_address, linking.interpreter))
    };
    shape(&file.bytes) == shape(&original.bytes)
}

pub fn ensure_works() -> Result<()> {
    ensure_hooks(SYSTEM_LOADER.as_ref())?;
    module().map(drop)
}

/// The first program of the command that is known to drop the loader's variables.
pub fn dropped_by(words: &[OsString]) -> Option<String> {
    let text = words.join(OsStr::new(" "));
    let text = text.to_string_lossy();
    let words: Vec<&str> = text.split_whitespace().map(|word| word.rsplit('/').next().unwrap_or(word)).collect();
    words.windows(2).find_map(|pair| match pair {
        ["env", "-" | "-i" | "--ignore-environment"] => Some(pair.join(" ")),
        [program @ ("sudo" | "doas" | "su" | "systemd-run"), _] => Some((*program).into()),
        _ => None,
    })
}

/// Sets the variables. The stand-ins of an enclosing `hotcold run` stay, behind these.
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
    command.env("LD_AUDIT", module()?).env(table::VARIABLE, OsString::from_vec(text));
    Ok(())
}

/// Where the module is. It stays there, since the loader of every process that outlives hotcold would miss it.
fn module() -> Result<PathBuf> {
    let user = geteuid();
    let home = env::var_os("HOME").map(|home| Path::new(&home).join(".cache"));
    // A command that root starts may become a user who cannot enter root's home.
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or(home).filter(|_| !user.is_root());
    let shared = ["/var/tmp".into(), env::temp_dir(), "/dev/shm".into()];
    let shared = shared.map(|folder: PathBuf| folder.join(format!("hotcold-{}", user.as_raw())));
    let mut faults = Vec::new();
    for folder in cache.map(|cache| cache.join("hotcold")).into_iter().chain(shared) {
        match module_in(&folder) {
            Ok(path) => return Ok(path),
            Err(fault) => faults.push(format!("{fault:#}")),
        }
    }
    bail!("no folder can hold the loader's module ({}); name one in XDG_CACHE_HOME or TMPDIR", faults.join("; "))
}

fn module_in(folder: &Path) -> Result<PathBuf> {
    let is_plain = folder.is_absolute() && !folder.as_os_str().as_bytes().iter().any(|byte| b":$".contains(byte));
    ensure!(is_plain, "{}: LD_AUDIT cannot name it", named(folder));
    if folder.symlink_metadata().is_err() {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).with_context(|| named(folder))?;
        fs::set_permissions(folder, Permissions::from_mode(0o755)).with_context(|| named(folder))?;
    }
    // Whoever can write there can run code in the command.
    let found = folder.symlink_metadata().with_context(|| named(folder))?;
    let is_own = found.is_dir() && found.uid() == geteuid().as_raw() && found.mode() & 0o022 == 0;
    ensure!(is_own, "{}: others can write to it", named(folder));
    ensure_programs_run_in(folder)?;
    let version = u128::from_le_bytes(Fingerprint::of(MODULE).to_bytes()) as u64;
    let path = folder.join(format!("{MODULE_PREFIX}{version:016x}.so"));
    if !fs::read(&path).is_ok_and(|bytes| bytes == MODULE) {
        Pending::write(&path, 0o600, |file| {
            std::io::Write::write_all(file, MODULE)?;
            file.set_permissions(Permissions::from_mode(0o644))
        })?
        .finish()?;
    }
    Ok(path)
}
