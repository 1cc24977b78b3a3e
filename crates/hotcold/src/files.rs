//! Reads inputs without changing them, and writes outputs whole or not at all.

use anyhow::{Context, Result, bail, ensure};
use hotcold_profile::{Blank, Profile};
use memmap2::Mmap;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

const INPUT_LIMIT: u64 = 16 << 30;
const PROFILE_LIMIT: u64 = 2 << 30;
const SET_USER: u32 = 0o4000;
const SET_GROUP: u32 = 0o2000;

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

    /// What rights the input has that a file with `mode` lacks.
    pub fn lost_rights(&self, mode: u32) -> Option<&'static str> {
        let has_capabilities = rustix::fs::getxattr(&self.path, "security.capability", &mut [0u8; 64][..]).is_ok();
        (self.metadata.mode() & !mode & (SET_USER | SET_GROUP) != 0)
            .then_some("set-user-id or set-group-id bit")
            .or(has_capabilities.then_some("file capabilities"))
    }
}

/// Where a file will be written: past any link, and certainly not over one of `others`.
pub fn destination(path: &Path, others: &[&Path]) -> Result<PathBuf> {
    let resolve = |path: &Path| -> io::Result<PathBuf> {
        let absolute = std::path::absolute(path)?;
        absolute.canonicalize().or_else(|error| match absolute.parent().zip(absolute.file_name()) {
            Some((folder, name)) => Ok(folder.canonicalize()?.join(name)),
            None => Err(error),
        })
    };
    let resolved = resolve(path).with_context(|| named(path))?;
    ensure!(!resolved.exists() || resolved.is_file(), "{}: not a regular file", named(path));
    if let Some(other) = others.iter().find(|other| resolve(other).is_ok_and(|other| other == resolved)) {
        bail!("{}: writing it would destroy {}; choose another name", named(path), named(other));
    }
    Ok(resolved)
}

/// The same for a profile, which replaces nothing but a profile.
pub fn profile_destination(path: &Path, others: &[&Path]) -> Result<PathBuf> {
    let resolved = destination(path, others)?;
    let mut start = Vec::new();
    if let Ok(file) = File::open(&resolved) {
        file.take(64).read_to_end(&mut start).with_context(|| named(path))?;
    }
    ensure!(
        start.is_empty() || Profile::parse(&start) != Err(hotcold_profile::Error::NotAProfile),
        "{}: exists and is not a hotcold profile; choose another name",
        named(path)
    );
    Ok(resolved)
}

/// A file that gets its name only when it is whole.
pub struct Pending {
    file: NamedTempFile,
    path: PathBuf,
}

impl Pending {
    pub fn write(path: &Path, mode: u32, mut contents: impl FnMut(&mut File) -> io::Result<()>) -> Result<Self> {
        let mut write = || -> io::Result<NamedTempFile> {
            let folder = path.parent().unwrap_or(Path::new("."));
            let mut file = tempfile::Builder::new()
                .prefix(".hotcold-")
                .permissions(Permissions::from_mode(mode))
                .tempfile_in(folder)?;
            contents(file.as_file_mut()).map(|()| file)
        };
        Ok(Self { file: write().with_context(|| named(path))?, path: path.into() })
    }

    pub fn program(path: &Path, image: &[u8]) -> Result<Self> {
        Self::write(path, 0o600, |file| file.write_all(image))
    }

    /// The zeros are written out, so that a disk that fills up later cannot fail a running program.
    pub fn profile(path: &Path, blank: &Blank) -> Result<Self> {
        Self::write(path, 0o666, |file| {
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

    /// Gives it the input's owner if that is allowed, and its mode. A set-id bit is kept only if
    /// `privileged` and if it grants the same identity. Returns the mode.
    pub fn inherit(&self, input: &Input, privileged: bool) -> Result<u32> {
        let (file, wanted) = (self.file.as_file(), &input.metadata);
        // Only root may give a file away; anyone else keeps it, and perhaps gets the group.
        let _ =
            fchown(file, Some(wanted.uid()), Some(wanted.gid())).or_else(|_| fchown(file, None, Some(wanted.gid())));
        let got = file.metadata().with_context(|| named(&self.path))?;
        let unless = |same: bool, bit: u32| if same && privileged { 0 } else { bit };
        let mode = wanted.mode()
            & 0o7777
            & !unless(got.uid() == wanted.uid(), SET_USER)
            & !unless(got.gid() == wanted.gid(), SET_GROUP);
        file.set_permissions(Permissions::from_mode(mode)).with_context(|| named(&self.path))?;
        Ok(mode)
    }

    pub fn finish(self) -> Result<()> {
        self.file.persist(&self.path).map(drop).map_err(|failure| failure.error).with_context(|| named(&self.path))
    }
}

/// It is read, not mapped, as programs may still be adding to it.
pub fn read_profile(path: &Path) -> Result<Profile> {
    let read = || -> Result<Profile> {
        let (file, metadata) = open_regular(path, PROFILE_LIMIT)?;
        let mut bytes = Vec::with_capacity(metadata.len() as usize);
        file.take(metadata.len()).read_to_end(&mut bytes)?;
        Ok(Profile::parse(&bytes)?)
    };
    read().with_context(|| named(path))
}
