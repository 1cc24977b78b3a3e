//! Files bound over others, for one process and its children alone.

use crate::files::named;
use anyhow::{Context, Result};
use rustix::fs::{Mode, OFlags, StatVfsMountFlags, statvfs};
use rustix::io::Errno;
use rustix::mount::{MountFlags, MountPropagationFlags, mount_bind, mount_change, mount_remount};
use rustix::process::{getegid, geteuid};
use rustix::thread::{UnshareFlags, unshare_unsafe};
use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

/// Kernel settings that forbid a user's namespace: the name, the value that does, and one that does not.
const SETTINGS: [(&str, &str, &str); 3] = [
    ("user.max_user_namespaces", "0", "15000"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
];

#[derive(Clone, Copy)]
pub struct Swap<'a> {
    pub original: &'a Path,
    pub stand_in: &'a Path,
}

pub struct Overlay {
    /// Each stand-in, and its original.
    binds: Vec<(CString, CString)>,
    read_only: bool,
    user_map: String,
    group_map: String,
}

impl Overlay {
    pub fn new<'a>(swaps: impl IntoIterator<Item = Swap<'a>>) -> Result<Self> {
        let absolute = |path: &Path| -> Result<CString> {
            Ok(CString::new(path.canonicalize().with_context(|| named(path))?.into_os_string().into_vec())?)
        };
        let binds = swaps.into_iter().map(|swap| Ok((absolute(swap.stand_in)?, absolute(swap.original)?)));
        let identity = |id: u32| format!("{id} {id} 1");
        Ok(Self {
            binds: binds.collect::<Result<_>>()?,
            read_only: false,
            user_map: identity(geteuid().as_raw()),
            group_map: identity(getegid().as_raw()),
        })
    }

    /// A write that is meant for an original then fails, instead of landing in its stand-in.
    pub fn read_only(self) -> Self {
        Self { read_only: true, ..self }
    }

    /// The calling process must have one thread.
    pub fn enter(&self) -> Result<(), Errno> {
        // SAFETY: only sharing the table of file descriptors makes `unshare` unsafe, and that is not asked for.
        let unshare = |flags| unsafe { unshare_unsafe(flags) };
        if unshare(UnshareFlags::NEWNS).is_err() {
            // The user keeps their own ids, and loses the namespace's privileges at `exec`.
            unshare(UnshareFlags::NEWNS | UnshareFlags::NEWUSER)?;
            let write = |path: &CStr, text: &str| {
                rustix::io::write(
                    rustix::fs::open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?,
                    text.as_bytes(),
                )
            };
            write(c"/proc/self/setgroups", "deny")?;
            write(c"/proc/self/uid_map", &self.user_map)?;
            write(c"/proc/self/gid_map", &self.group_map)?;
        }
        mount_change(c"/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
        for (stand_in, original) in &self.binds {
            mount_bind(stand_in.as_c_str(), original.as_c_str())?;
            if self.read_only {
                // A user's namespace may not drop these. Both sets of flags give them the same bits.
                let locked = StatVfsMountFlags::NOSUID | StatVfsMountFlags::NODEV | StatVfsMountFlags::NOEXEC;
                let kept = MountFlags::from_bits_retain((statvfs(original.as_c_str())?.f_flag & locked).bits() as u32);
                mount_remount(original.as_c_str(), kept | MountFlags::BIND | MountFlags::RDONLY, c"")?;
            }
        }
        Ok(())
    }
}

/// The value of a kernel setting, by the name that `sysctl` knows.
pub fn setting(name: &str) -> Option<String> {
    Some(std::fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/"))).ok()?.trim().into())
}

/// What to do when `enter` is refused.
pub fn remedy() -> String {
    match SETTINGS.iter().find(|(name, forbidding, _)| setting(name).as_deref() == Some(forbidding)) {
        Some((name, _, allowing)) => format!("allow user namespaces with `sudo sysctl {name}={allowing}`"),
        None => {
            "allow user namespaces (for Docker: --security-opt seccomp=unconfined --security-opt apparmor=unconfined)"
                .into()
        }
    }
}
