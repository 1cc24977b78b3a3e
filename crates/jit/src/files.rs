//! Files that appear whole or not at all, and files in memory.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::FromRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

pub fn write_atomically(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let mut builder = tempfile::Builder::new();
    let mut file = builder.permissions(PermissionsExt::from_mode(mode)).tempfile_in(path.parent().unwrap_or(path))?;
    file.write_all(bytes)?;
    // Closed first: a file that is open for writing cannot be executed.
    Ok(file.into_temp_path().persist(path)?)
}

/// Its descriptor is none of the standard three, and closes on `exec`.
pub fn in_memory(bytes: &[u8]) -> io::Result<File> {
    // SAFETY: the name is a C string.
    let descriptor = unsafe { libc::memfd_create(c"hotcold-jit".as_ptr(), libc::MFD_CLOEXEC) };
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new.
    let mut file = unsafe { File::from_raw_fd(descriptor) };
    file.write_all(bytes)?;
    if descriptor > libc::STDERR_FILENO { Ok(file) } else { file.try_clone() }
}
