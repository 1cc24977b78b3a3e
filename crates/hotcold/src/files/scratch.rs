//! Temporaries that go away however hotcold ends.
//!
//! Each has a name that begins with `PREFIX`, and its maker holds a lock on it, which the kernel
//! gives up even at `kill -9`. So one that can be locked is litter. A janitor process waits for just
//! that, and should it be killed too, the next hotcold that writes in the folder sweeps up.

use super::input::named;
use anyhow::{Context, Result, ensure};
use rustix::fs::{Mode, OFlags, StatVfsMountFlags, statvfs};
use rustix::process::geteuid;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use tempfile::TempDir;

pub const PREFIX: &str = ".hotcold-tmp-";
const JANITOR: &str = "hotcold-janitor";

/// A folder for temporary files.
pub struct Scratch {
    inner: PathBuf,
    _outer: TempDir,
    /// Declared last, so that it is released only after the folder is removed.
    _lock: File,
}

impl Scratch {
    /// A command that root starts may become another user, who must reach what lies in the folder. So
    /// root's has a secret name, in one that others may pass but not list. Anyone else's is closed.
    pub fn new(parent: &Path) -> Result<Self> {
        let create = || -> io::Result<Self> {
            let parent = parent.canonicalize()?;
            sweep(&parent);
            let (outer, lock) = locked_folder(&parent)?;
            if !parent.ancestors().any(is_temporary) {
                start_janitor(outer.path());
            }
            let inner = tempfile::Builder::new().prefix("").rand_bytes(20).tempdir_in(&outer)?.keep();
            for folder in [&inner, outer.path()].into_iter().filter(|_| geteuid().is_root()) {
                fs::set_permissions(folder, Permissions::from_mode(0o711))?;
            }
            Ok(Self { inner, _outer: outer, _lock: lock })
        };
        create().with_context(|| named(parent))
    }

    /// A folder that no other user can enter, even if root makes it.
    pub fn closed(parent: &Path) -> Result<Self> {
        let scratch = Self::new(parent)?;
        fs::set_permissions(&scratch.inner, Permissions::from_mode(0o700)).with_context(|| named(parent))?;
        Ok(scratch)
    }

    pub fn path(&self) -> &Path {
        &self.inner
    }
}

fn locked_folder(parent: &Path) -> io::Result<(TempDir, File)> {
    loop {
        let private = Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(parent)?;
        // Another hotcold may sweep it up before it is locked. Where there are no locks, none sweeps.
        match File::open(&folder).inspect(|lock| drop(lock.lock())) {
            Ok(lock) if folder.path().exists() => return Ok((folder, lock)),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
}

fn is_temporary(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_bytes().starts_with(PREFIX.as_bytes()))
}

/// Removes the temporaries in `folder` whose makers are gone.
pub fn sweep(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if is_temporary(entry.file_name().as_ref()) {
            let _ = remove_once(&entry.path(), |file| file.try_lock().map_err(Into::into));
        }
    }
}

fn remove_once(path: &Path, lock: fn(&File) -> io::Result<()>) -> io::Result<()> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    lock(&file)?;
    let (locked, there) = (file.metadata()?, path.symlink_metadata()?);
    match locked.ino() == there.ino() {
        // A pending file may already have its input's owner, so only a folder's owner is checked.
        true if there.is_file() => fs::remove_file(path),
        true if there.uid() == geteuid().as_raw() => fs::remove_dir_all(path),
        _ => Ok(()),
    }
}

/// Starts a process that removes `folder` once hotcold is gone. It is forked twice and has its own session,
/// so neither a `wait` nor a signal to the process group reaches it.
fn start_janitor(folder: &Path) {
    let mut janitor = Command::new("/proc/self/exe");
    janitor.arg0(JANITOR).arg(folder).current_dir("/").stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    // This `clone` is a bare `fork`, for which not every architecture has a system call.
    // SAFETY: the closure only makes system calls, in a process of one thread.
    unsafe {
        janitor.pre_exec(|| {
            match libc::syscall(libc::SYS_clone, libc::SIGCHLD as usize, 0usize, 0usize, 0usize, 0usize) {
                0 => Ok(rustix::process::setsid().map(drop)?),
                _ => libc::_exit(0),
            }
        })
    };
    // If it cannot start, the next `sweep` does its work.
    let _ = janitor.status();
}

/// If this process is a janitor, does that job and returns true.
pub fn act_as_janitor() -> bool {
    let mut words = std::env::args_os();
    let is_janitor = words.next().is_some_and(|name| name == JANITOR);
    if let Some(folder) = words.next().map(PathBuf::from).filter(|folder| is_janitor && is_temporary(folder)) {
        let _ = remove_once(&folder, File::lock);
    }
    is_janitor
}

pub fn ensure_programs_run_in(folder: &Path) -> Result<()> {
    let is_barred = statvfs(folder).is_ok_and(|system| system.f_flag.contains(StatVfsMountFlags::NOEXEC));
    ensure!(!is_barred, "{}: programs cannot run from its file system, which is mounted noexec", named(folder));
    Ok(())
}
