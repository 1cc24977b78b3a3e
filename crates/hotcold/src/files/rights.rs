//! Who may use what hotcold makes of a file.
//!
//! A file's access control list (ACL) is the attribute `system.posix_acl_access`: a version of four
//! bytes, then for each entry a tag and its rights in two bytes each, and an id in four. With an ACL,
//! the group bits of the mode are no rights but a mask over all named users and groups.

use super::input::{Input, SET_GROUP, SET_USER};
use rustix::fs::{XattrFlags, fremovexattr, fsetxattr, getxattr};
use rustix::io::Errno;
use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

const ACL: &str = "system.posix_acl_access";
const ATTRIBUTE_LIMIT: usize = 1 << 16;
const READ: u32 = 4;

fn acl_of(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let mut acl = Vec::with_capacity(ATTRIBUTE_LIMIT);
    match getxattr(path, ACL, rustix::buffer::spare_capacity(&mut acl)) {
        Ok(_) => Ok(Some(acl)),
        Err(Errno::NODATA | Errno::NOTSUP) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// The `rwx` bits that every user has, whatever their groups.
fn common_rights(mode: u32, acl: Option<&[u8]>) -> u32 {
    let entries = acl.and_then(|acl| acl.get(4..)).unwrap_or_default().as_chunks::<8>().0;
    entries.iter().fold(mode >> 3 & mode & 7, |rights, entry| rights & u32::from(entry[2]))
}

/// The mode, before the umask, of a profile, a report or the like. Such a file reveals its sources' code,
/// so it is private unless everyone may read them.
pub fn mode_of_data_from(sources: &[&Path]) -> u32 {
    let rights = |path: &Path| io::Result::Ok(common_rights(path.metadata()?.mode(), acl_of(path)?.as_deref()));
    if sources.iter().all(|path| rights(path).is_ok_and(|rights| rights & READ != 0)) { 0o666 } else { 0o600 }
}

/// Whether exactly the same users may read and run both files.
pub fn have_same_rights(one: &Path, other: &Path) -> bool {
    let rights = |path: &Path| {
        let (file, acl) = (path.metadata().ok()?, acl_of(path).ok()?);
        let mode = file.mode() & 0o555;
        let is_equal_for_all = mode == common_rights(mode, acl.as_deref()) * 0o111;
        Some((mode, (!is_equal_for_all).then(|| (file.uid(), file.gid(), acl))))
    };
    rights(one) == rights(other)
}

/// Gives `file` the input's owner, group, ACL and those bits of its mode that are in `allowed`. Where
/// the group or the ACL cannot be given, others get only what all had. Returns the mode.
pub fn copy(input: &Input, file: &File, allowed: u32) -> io::Result<u32> {
    let (wanted, acl) = (&input.metadata, acl_of(&input.path)?);
    // Only root may give a file away; anyone else keeps it, and perhaps gets the group.
    let _ = fchown(file, Some(wanted.uid()), Some(wanted.gid())).or_else(|_| fchown(file, None, Some(wanted.gid())));
    let got = file.metadata()?;
    // The file may have inherited the folder's default ACL.
    match fremovexattr(file, ACL) {
        Ok(()) | Err(Errno::NODATA | Errno::NOTSUP) => {}
        Err(error) => return Err(error.into()),
    }
    let has_group = got.gid() == wanted.gid();
    let is_exact = has_group && acl.as_ref().is_none_or(|acl| fsetxattr(file, ACL, acl, XattrFlags::empty()).is_ok());
    let mut mode = wanted.mode() & allowed;
    if !is_exact {
        mode &= !0o77 | (common_rights(wanted.mode(), acl.as_deref()) * 0o11);
    }
    for (is_same, bit) in [(got.uid() == wanted.uid(), SET_USER), (has_group, SET_GROUP)] {
        mode &= if is_same { !0 } else { !bit };
    }
    file.set_permissions(Permissions::from_mode(mode)).map(|()| mode)
}
