//! Stand-ins that are bound over their originals, in a mount namespace of the command's own.

use super::swap::Swap;
use crate::files::{Scratch, named};
use anyhow::{Context, Result};
use rustix::fs::{Mode, OFlags, StatVfsMountFlags, statvfs};
use rustix::io::Errno;
use rustix::mount::{MountFlags, MountPropagationFlags, mount_bind, mount_change, mount_remount};
use rustix::process::{getegid, geteuid};
use rustix::thread::{UnshareFlags, unshare_unsafe};
use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

fn unshare(flags: UnshareFlags) -> Result<(), Errno> {
    // SAFETY: only sharing the table of file descriptors makes `unshare` unsafe, and that is not asked for.
    unsafe { unshare_unsafe(flags) }
}

/// Moves the calling thread to a new mount namespace, whose mounts do not propagate to the rest of the system.
pub fn enter_namespace() -> Result<(), Errno> {
    unshare(UnshareFlags::NEWNS)?;
    mount_change(c"/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)
}

/// Whether hotcold may mount as the user that it is, as root may outside a container.
pub fn is_privileged() -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    *ANSWER.get_or_init(|| std::thread::spawn(enter_namespace).join().is_ok_and(|entered| entered.is_ok()))
}

/// Whether hotcold may mount inside a new user namespace.
pub fn has_user_namespaces() -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    *ANSWER.get_or_init(|| {
        let mut idle = Command::new("/proc/self/exe");
        idle.arg("--version").stdout(Stdio::null());
        Mounts::new(&[]).is_ok_and(|mounts| mounts.prepare(&mut idle).status().is_ok())
    })
}

/// Bind mounts of stand-ins over their originals. They are read-only, so a write that is meant for an
/// original fails instead of changing its stand-in.
pub struct Mounts {
    /// Each stand-in, and its original.
    binds: Vec<(CString, CString)>,
}

impl Mounts {
    pub fn new(swaps: &[Swap]) -> Result<Self> {
        let absolute = |path: &Path| -> Result<CString> {
            Ok(CString::new(path.canonicalize().with_context(|| named(path))?.into_os_string().into_vec())?)
        };
        let binds = swaps.iter().map(|swap| Ok((absolute(swap.stand_in)?, absolute(swap.original)?)));
        Ok(Self { binds: binds.collect::<Result<_>>()? })
    }

    /// Makes the command enter a namespace with these mounts. An unprivileged user needs a user namespace
    /// too, whose capabilities the command loses again at `exec`.
    pub fn prepare(self, command: &mut Command) -> &mut Command {
        let [user_map, group_map] = [geteuid().as_raw(), getegid().as_raw()].map(|id| format!("{id} {id} 1"));
        let needs_user_namespace = !is_privileged();
        let enter = move || {
            if needs_user_namespace {
                unshare(UnshareFlags::NEWUSER)?;
                write(c"/proc/self/setgroups", "deny")?;
                write(c"/proc/self/uid_map", &user_map)?;
                write(c"/proc/self/gid_map", &group_map)?;
            }
            enter_namespace()?;
            Ok(self.bind()?)
        };
        // SAFETY: `enter` only makes system calls, with strings that were prepared before the fork.
        unsafe { command.pre_exec(enter) }
    }

    /// Makes the mounts. `enter_namespace` must be called first.
    pub fn bind(&self) -> Result<(), Errno> {
        for (stand_in, original) in &self.binds {
            mount_bind(stand_in.as_c_str(), original.as_c_str())?;
            // In a user namespace, a remount that drops one of these flags fails. `statvfs` and `mount` use
            // the same bits for them.
            let locked = StatVfsMountFlags::NOSUID | StatVfsMountFlags::NODEV | StatVfsMountFlags::NOEXEC;
            let kept = MountFlags::from_bits_retain((statvfs(original.as_c_str())?.f_flag & locked).bits() as u32);
            mount_remount(original.as_c_str(), kept | MountFlags::BIND | MountFlags::RDONLY, c"")?;
        }
        Ok(())
    }
}

fn write(path: &CStr, text: &str) -> Result<usize, Errno> {
    rustix::io::write(rustix::fs::open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?, text.as_bytes())
}

/// A folder for temporary stand-ins. Every user can read a mount's source in `/proc/PID/mountinfo`, so for
/// mounts the folder is closed to others, who never need its path.
pub fn stand_in_folder(parent: &Path) -> Result<Scratch> {
    if is_privileged() { Scratch::closed(parent) } else { Scratch::new(parent) }
}
