//! Writes a file whole or not at all.

use super::input::{Input, SET_GROUP, SET_USER, named};
use super::{rights, scratch};
use anyhow::{Context, Result};
use hotcold_profile::Blank;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat};
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use tempfile::TempPath;

const DESCRIPTORS: &str = "/proc/self/fd";

/// A file that is being written. It has no name until `finish` (`O_TMPFILE`), so even `kill -9` leaves nothing behind.
pub struct Pending {
    /// A temporary name, where the file system has no `O_TMPFILE`.
    temporary: Option<TempPath>,
    file: File,
    path: PathBuf,
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn temporary_name() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(scratch::PREFIX);
    builder
}

impl Pending {
    /// The umask applies to `mode`.
    pub fn write(path: &Path, mode: u32, mut contents: impl FnMut(&mut File) -> io::Result<()>) -> Result<Self> {
        let mut write = || -> io::Result<Self> {
            let (folder, flags) = (folder_of(path), OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC);
            scratch::sweep(folder);
            let (mut file, temporary) = match rustix::fs::open(folder, flags, Mode::from_raw_mode(mode)) {
                Ok(file) if Path::new(DESCRIPTORS).exists() => (File::from(file), None),
                _ => {
                    let made = temporary_name().permissions(Permissions::from_mode(mode)).tempfile_in(folder)?;
                    let (file, name) = made.into_parts();
                    (file, Some(name))
                }
            };
            // The lock stops `scratch::sweep` from taking the temporary name for litter.
            let _ = file.try_lock();
            contents(&mut file).map(|()| Self { temporary, file, path: path.into() })
        };
        write().with_context(|| named(path))
    }

    /// Fails if no file can be made at `path`, so that a long run need not end with that error.
    pub fn ensure_possible(path: &Path) -> Result<()> {
        Self::write(path, 0o600, |_| Ok(())).map(drop)
    }

    pub fn data(path: &Path, mode: u32, bytes: &[u8]) -> Result<Self> {
        Self::write(path, mode, |file| file.write_all(bytes))
    }

    /// Only its owner can read the file until `inherit` is called.
    pub fn program(path: &Path, image: &[u8]) -> Result<Self> {
        Self::data(path, 0o600, image)
    }

    /// The zeros are written out, so that a disk that fills up later cannot fail a running program.
    pub fn profile(path: &Path, mode: u32, blank: &Blank) -> Result<Self> {
        Self::write(path, mode, |file| {
            file.write_all(&blank.description)?;
            let zeros = vec![0; blank.file_bytes.min(2 << 20) as usize];
            let mut written = blank.description.len();
            while written < blank.file_bytes as usize {
                let length = (zeros.len() - written % zeros.len()).min(blank.file_bytes as usize - written);
                file.write_all(&zeros[..length])?;
                written += length;
            }
            Ok(())
        })
    }

    /// Gives it the input's rights, but a set-id bit only if `privileged`. Returns the mode.
    pub fn inherit(&self, input: &Input, privileged: bool) -> Result<u32> {
        self.inherit_bits(input, if privileged { 0o7777 } else { 0o7777 & !(SET_USER | SET_GROUP) })
    }

    /// Like `inherit`, but copies only the `allowed` bits of the mode.
    pub fn inherit_bits(&self, input: &Input, allowed: u32) -> Result<u32> {
        rights::copy(input, &self.file, allowed).with_context(|| named(&self.path))
    }

    pub fn finish(self) -> Result<()> {
        let Self { temporary, file, path } = self;
        let own = format!("{DESCRIPTORS}/{}", file.as_raw_fd());
        let link = |name: &Path| io::Result::Ok(linkat(CWD, &own, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
        let give_name = || -> io::Result<()> {
            let temporary = match temporary {
                Some(temporary) => temporary,
                None if link(&path).is_ok() => return Ok(()),
                // `linkat` cannot replace a file, so link under a temporary name and rename that.
                None => temporary_name().make_in(folder_of(&path), link)?.into_temp_path(),
            };
            temporary.persist(&path).map_err(|failure| failure.error)
        };
        give_name().with_context(|| named(&path))
    }
}
