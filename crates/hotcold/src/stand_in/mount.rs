//! Stand-ins that are bound over their originals, in a mount namespace of the command's own.

use super::Swap;
use crate::files::named;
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

/// Gives the calling thread a namespace from which no mount gets out.
pub fn enter_namespace() -> Result<(), Errno> {
    unshare(UnshareFlags::NEWNS)?;
    mount_change(c"/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)
}

/// Whether hotcold may mount as the user that it is, as root may outside a container.
pub fn is_privileged() -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    *ANSWER.get_or_init(|| std::thread::spawn(enter_namespace).join().is_ok_and(|entered| entered.is_ok()))
}

/// Whether it may in a user namespace.
pub fn has_user_namespaces() -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    *ANSWER.get_or_init(|| {
        let mut idle = Command::new("/proc/self/exe");
        idle.arg("--version").stdout(Stdio::null());
        Mounts::new(&[]).is_ok_and(|mounts| mounts.prepare(&mut idle).status().is_ok())
    })
}

/// They are read-only, so a write that is meant for an original fails instead of landing in its stand-in.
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

    /// Without the privilege, the command gets a user namespace too, and loses that one's privileges at `exec`.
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

    /// It must follow `enter_namespace`.
    pub fn bind(&self) -> Result<(), Errno> {
        for (stand_in, original) in &self.binds {
            mount_bind(stand_in.as_c_str(), original.as_c_str())?;
            // A user's namespace may not drop these. Both sets of flags give them the same bits.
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
