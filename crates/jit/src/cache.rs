//! Keeps images, compiled code and orders of first calls for later runs.
//!
//! Nothing here is trusted before its checksum matches, and no failure is an error: it only costs
//! time. Files are replaced whole or appended to, so that any number of runs can share them.

use std::ffi::OsString;
use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use hotcold_flow::Node;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128};

use crate::files::write_atomically;
use crate::record;

const KINDS: [&str; 3] = ["program", "code", "record"];
/// More would make it slow to find the oldest.
const MOST_FILES: usize = 3000;
/// An image or a file of code takes at most this share of the limit.
const SHARES: u64 = 4;

/// A folder for compiled code.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cache {
    folder: OsString,
    limit: u64,
}

/// Tells a file from any other, and from its own earlier versions.
pub(crate) fn identity(path: &Path) -> u128 {
    let facts = path.metadata().map(|file| (file.dev(), file.ino(), file.len(), file.mtime(), file.mtime_nsec()));
    xxh3_128(format!("{:?}", facts.ok()).as_bytes())
}

impl Cache {
    pub const DEFAULT_LIMIT: u64 = 512 << 20;

    /// The files that were used longest ago go when the folder would exceed `limit` bytes. It is not
    /// used if another user could write to it.
    pub fn new(folder: impl Into<PathBuf>, limit: u64) -> Self {
        Self { folder: folder.into().into(), limit }
    }

    /// `hotcold-jit` in `$XDG_CACHE_HOME`, or else in `~/.cache`.
    pub fn of_user(limit: u64) -> Option<Self> {
        let absolute = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let caches = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")))?;
        Some(Self::new(caches.join("hotcold-jit"), limit))
    }

    /// Makes the folder. `None` if others could put code into it, or another folder in its place.
    pub(crate) fn made_private(&self) -> Option<Self> {
        // SAFETY: the calls have no precondition.
        let (user, group) = unsafe { (libc::geteuid(), libc::getegid()) };
        let is_safe = |folder: &Path| {
            folder.metadata().is_ok_and(|found| guards_entries(found.mode(), (found.uid(), found.gid()), (user, group)))
        };
        let wanted = std::path::absolute(&self.folder).ok()?;
        let existing = wanted.ancestors().find_map(|folder| folder.canonicalize().ok())?;
        existing.ancestors().all(is_safe).then_some(())?;
        DirBuilder::new().recursive(true).mode(0o700).create(&wanted).ok()?;
        let folder = wanted.canonicalize().ok()?;
        let found = folder.metadata().ok()?;
        let is_private = found.uid() == user && found.mode() & (libc::S_IWGRP | libc::S_IWOTH) == 0;
        (is_private && folder.ancestors().all(is_safe)).then(|| Self::new(folder, self.limit))
    }

    fn path(&self, key: u128, kind: &str) -> PathBuf {
        Path::new(&self.folder).join(format!("{key:032x}.{kind}"))
    }

    pub(crate) fn image_path(&self, key: u128) -> PathBuf {
        self.path(key, "program")
    }

    pub(crate) fn load_image(&self, key: u128) -> Option<Vec<u8>> {
        read_and_touch(&mut File::open(self.image_path(key)).ok()?)
    }

    /// Says whether it was stored.
    pub(crate) fn store_image(&self, key: u128, image: &[u8]) -> bool {
        image.len() as u64 <= self.limit / SHARES && write_atomically(&self.image_path(key), image, 0o700).is_ok()
    }

    /// Opens the code of the image with this checksum, and gives what the file has so far.
    pub(crate) fn open_code(&self, checksum: u64) -> Option<(CodeFile, Vec<u8>)> {
        let path = self.path(checksum.into(), "code");
        let mut file = OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path).ok()?;
        let bytes = read_and_touch(&mut file)?;
        Some((CodeFile { file, seed: checksum, limit: self.limit / SHARES }, bytes))
    }

    /// A record follows a program's path, so that it still serves when the program has changed.
    fn record_path(&self, program: &Path) -> PathBuf {
        self.path(xxh3_128(program.as_os_str().as_bytes()), "record")
    }

    pub(crate) fn load_record(&self, program: &Path) -> Vec<String> {
        record::read(&self.record_path(program)).unwrap_or_default()
    }

    pub(crate) fn store_record(&self, program: &Path, names: &[String]) {
        let (path, text) = (self.record_path(program), record::text(names));
        if std::fs::read(&path).ok().as_deref() != Some(text.as_bytes()) && text.len() as u64 <= self.limit / SHARES {
            write_atomically(&path, text.as_bytes(), 0o600).ok();
        }
    }

    /// Removes the oldest files until there is room for the code and the record of this run.
    pub(crate) fn evict(&self) {
        let is_ours = |name: &str| match name.split_once('.') {
            Some((key, kind)) if key.len() == 32 => u128::from_str_radix(key, 16).is_ok() && KINDS.contains(&kind),
            // What a killed run left of `write_atomically`.
            _ => name.starts_with(".tmp") && name.len() == ".tmpXXXXXX".len(),
        };
        let entries = std::fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let ours = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_ours));
        let mut files: Vec<_> = ours.filter_map(|entry| Some((entry.metadata().ok()?, entry.path()))).collect();
        files.sort_by_key(|(file, _)| std::cmp::Reverse(file.modified().ok()));
        let mut total = 0;
        for (index, (file, path)) in files.into_iter().enumerate() {
            total += file.len();
            if index >= MOST_FILES || total > self.limit - 2 * (self.limit / SHARES) {
                std::fs::remove_file(path).ok();
            }
        }
    }
}

/// Whether only the user and root can replace the user's entries in a folder of this mode and owner.
fn guards_entries(mode: u32, owner: (u32, u32), (user, group): (u32, u32)) -> bool {
    // Systems that give each user a group alone give it the user's number. Others share one.
    let is_own_group = owner.1 == group && group == user;
    let others = libc::S_IWOTH | if is_own_group { 0 } else { libc::S_IWGRP };
    [0, user].contains(&owner.0) && (mode & others == 0 || mode & libc::S_ISVTX != 0)
}

fn read_and_touch(file: &mut File) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).ok()?;
    file.set_modified(SystemTime::now()).ok();
    Some(bytes)
}

/// A function's object, or that of its continuation at a loop header.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Code<'a> {
    pub function: Node,
    pub header: Option<Node>,
    pub is_final: bool,
    pub object: &'a [u8],
}

/// A log of [`Code`]. Each entry is a mark, a checksum, a length and the bytes. The mark lets a
/// reader find the next entry after damage or after a write that was cut short.
pub(crate) struct CodeFile {
    file: File,
    seed: u64,
    limit: u64,
}

impl CodeFile {
    const MARK: &[u8] = b"hotcold code 1\n";

    pub fn append(&self, code: Code) {
        let body = postcard::to_stdvec(&code).expect("these are plain values");
        let (checksum, length) = (xxh3_64_with_seed(&body, self.seed), body.len() as u64);
        let entry = [Self::MARK, &checksum.to_le_bytes(), &length.to_le_bytes(), &body].concat();
        if self.file.metadata().is_ok_and(|found| found.len() + entry.len() as u64 <= self.limit) {
            (&self.file).write_all(&entry).ok();
        }
    }

    /// The sound entries among the file's bytes.
    pub fn entries<'a>(&self, bytes: &'a [u8]) -> Vec<Code<'a>> {
        let entry = |start: usize| {
            let (checksum, rest) = bytes[start + Self::MARK.len()..].split_first_chunk()?;
            let (length, rest) = rest.split_first_chunk()?;
            let body = rest.get(..u64::from_le_bytes(*length) as usize)?;
            (xxh3_64_with_seed(body, self.seed) == u64::from_le_bytes(*checksum))
                .then(|| postcard::from_bytes(body).ok())?
        };
        memchr::memmem::find_iter(bytes, Self::MARK).filter_map(entry).collect()
    }
}

#[test]
fn a_group_that_users_share_is_not_trusted() {
    assert!(guards_entries(0o775, (1000, 1000), (1000, 1000)));
    assert!(guards_entries(0o755, (1000, 100), (1000, 100)));
    assert!(!guards_entries(0o775, (1000, 100), (1000, 100)));
}
