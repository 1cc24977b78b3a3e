//! Installs the audit module, which hotcold carries as bytes, in a folder that only this user can write to.

use super::x86_64::{PLATFORM, other_platforms};
use crate::files::{Pending, ensure_programs_run_in, named};
use anyhow::{Context, Result, bail, ensure};
use hotcold_audit::MODULE;
use hotcold_profile::Fingerprint;
use rustix::process::geteuid;
use std::env;
use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

pub const PREFIX: &str = "hotcold-audit-";

/// Installs the module, and returns the value for `LD_AUDIT`. The file is never removed, because processes
/// that outlive hotcold still load it.
pub fn installed() -> Result<PathBuf> {
    let user = geteuid();
    let home = env::var_os("HOME").map(|home| Path::new(&home).join(".cache"));
    // A command that root starts may become a user who cannot enter root's home. The shared folders come
    // last: once one has been cleaned out, another user could put a module of their own at the same path.
    let own = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or(home);
    let cache = if user.is_root() { Some("/var/cache".into()) } else { own };
    let shared = ["/var/tmp".into(), env::temp_dir(), "/dev/shm".into()];
    let shared = shared.map(|folder: PathBuf| folder.join(format!("hotcold-{}", user.as_raw())));
    let mut faults = Vec::new();
    for folder in cache.map(|cache| cache.join("hotcold")).into_iter().chain(shared) {
        match module_in(&folder) {
            Ok(path) => return Ok(path),
            Err(fault) => faults.push(format!("{fault:#}")),
        }
    }
    bail!("no folder can hold the loader's module ({}); name one in TMPDIR", faults.join("; "))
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
    let path = |platform: &str| folder.join(format!("{PREFIX}{version:016x}-{platform}.so"));
    put(&path(PLATFORM), MODULE)?;
    let others = other_platforms(MODULE);
    others.iter().try_for_each(|(platform, bytes)| put(&path(platform), bytes))?;
    // Each loader expands the token, and so finds the module that suits it.
    Ok(path(if others.is_empty() { PLATFORM } else { "${PLATFORM}" }))
}

fn put(path: &Path, bytes: &[u8]) -> Result<()> {
    if fs::read(path).is_ok_and(|there| there == bytes) {
        return Ok(());
    }
    let for_all = Permissions::from_mode(0o644);
    Pending::write(path, 0o600, |file| file.write_all(bytes).and_then(|()| file.set_permissions(for_all.clone())))?
        .finish()
}
