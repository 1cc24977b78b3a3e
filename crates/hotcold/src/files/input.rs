//! Reads inputs without changing them.

use anyhow::{Context, Result, bail, ensure};
use hotcold_profile::Profile;
use memmap2::Mmap;
use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const INPUT_LIMIT: u64 = 16 << 30;
const PROFILE_LIMIT: u64 = 2 << 30;
pub const SET_USER: u32 = 0o4000;
pub const SET_GROUP: u32 = 0o2000;

pub fn named(path: &Path) -> String {
    path.display().to_string()
}

fn open_regular(path: &Path, limit: u64) -> Result<(File, Metadata)> {
    // Opening a pipe would wait for a writer.
    ensure!(fs::metadata(path)?.is_file(), "not a regular file");
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    ensure!(metadata.len() <= limit, "past a limit: it is larger than {} GiB", limit >> 30);
    Ok((file, metadata))
}

pub struct Input {
    pub path: PathBuf,
    pub bytes: Mmap,
    pub metadata: Metadata,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || -> Result<Self> {
            let (file, metadata) = open_regular(path, INPUT_LIMIT)?;
            // SAFETY: hotcold never writes to its input, and tools replace programs rather than
            // overwrite them. As for any linker, the file must not be changed in place meanwhile.
            Ok(Self { path: path.into(), bytes: unsafe { Mmap::map(&file)? }, metadata })
        };
        open().with_context(|| named(path))
    }

    /// Whether its path now leads to other bytes than were opened. If they were changed in place,
    /// `bytes` shows the new ones, and must not be read any more.
    pub fn has_changed(&self) -> bool {
        let state = |file: &Metadata| (file.dev(), file.ino(), file.len(), file.modified().ok());
        !self.path.metadata().is_ok_and(|now| state(&now) == state(&self.metadata))
    }

    /// Refuses a program whose checksum lies beside it, as for libraries under FIPS rules.
    pub fn ensure_no_checksum_file(&self) -> Result<()> {
        let path = self.path.canonicalize().with_context(|| named(&self.path))?;
        let hidden = path.with_file_name(format!(".{}.hmac", path.file_name().unwrap_or_default().display()));
        match [hidden, path.with_extension("chk")].iter().find(|checksum| checksum.is_file()) {
            Some(checksum) => bail!(
                "{}: cannot be rewritten safely: it verifies its own bytes against {}",
                named(&self.path),
                named(checksum)
            ),
            None => Ok(()),
        }
    }

    /// Names the privileges of the input that a copy with `mode` would lack.
    pub fn lost_rights(&self, mode: u32) -> Option<&'static str> {
        let has_capabilities = rustix::fs::getxattr(&self.path, "security.capability", &mut [0u8; 64][..]).is_ok();
        (self.metadata.mode() & !mode & (SET_USER | SET_GROUP) != 0)
            .then_some("set-user-id or set-group-id bit")
            .or(has_capabilities.then_some("file capabilities"))
    }
}

/// A profile is read rather than mapped, because programs may still be adding to it.
pub fn read_profile_bytes(path: &Path) -> Result<Vec<u8>> {
    let read = || -> Result<Vec<u8>> {
        let (file, metadata) = open_regular(path, PROFILE_LIMIT)?;
        let mut bytes = Vec::with_capacity(metadata.len() as usize);
        file.take(metadata.len()).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    read().with_context(|| named(path))
}

pub fn read_profile(path: &Path) -> Result<Profile> {
    Profile::parse(&read_profile_bytes(path)?).with_context(|| named(path))
}
