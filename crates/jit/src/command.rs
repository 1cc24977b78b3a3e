//! Running a program as a process of its own, as the `hotcold-jit` command does.

use std::convert::Infallible;
use std::ffi::CString;
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use crate::error::{Error, Result, cannot};
use crate::image::Image;
use crate::input::Input;
use crate::options::Options;
use crate::outputs::{Outputs, Writer};
use crate::server::{self, Order, Subject};
use crate::{files, launch, sys};

/// Replaces this process by the program in these files, and returns only if that fails.
///
/// # Safety
/// The process must have one thread. When started with [`SERVE_ARGUMENT`](crate::SERVE_ARGUMENT),
/// its executable must call [`serve_image`].
pub unsafe fn execute(
    paths: &[PathBuf],
    options: &Options,
    outputs: Outputs,
    arguments: &[CString],
) -> Result<Infallible> {
    let modules = paths.iter().map(Input::read).collect::<Result<_>>()?;
    let outputs = Writer::new(outputs, &[paths, &options.libraries].concat())?;
    let path = paths.first().and_then(|path| path.canonicalize().ok());
    let order = Order { outputs, path, ..launch::order(modules, options, true)? };
    let session = launch::new_session()?;
    let (mut channel, image) = server::start(order, &session)?;
    sys::discard_child_signal();

    let arguments: Vec<_> = arguments.iter().map(|argument| argument.as_ptr()).chain([std::ptr::null()]).collect();
    // SAFETY: both lists hold C strings and end with a null pointer, and no thread changes them.
    unsafe {
        libc::fcntl(session.as_raw_fd(), libc::F_SETFD, 0);
        if let Some(path) = image.and_then(|path| CString::new(path.into_os_string().into_vec()).ok()) {
            libc::execve(path.as_ptr(), arguments.as_ptr(), libc::environ.cast());
        }
        // There is no cache, its file system forbids executing, or another run has just evicted the file.
        let image =
            files::in_memory(&launch::fetch_image(&mut channel)?).map_err(cannot("make the program's image"))?;
        libc::fexecve(image.as_raw_fd(), arguments.as_ptr(), libc::environ.cast());
    }
    Err(cannot("execute the program's image")(std::io::Error::last_os_error()))
}

/// Starts a compiler for a program that has executed itself again. Its runtime passes the session
/// as standard input, and the image as standard output.
///
/// # Safety
/// The process must have one thread, which uses neither stream again.
pub unsafe fn serve_image() -> Result<()> {
    // SAFETY: the caller's promise.
    let [session, mut file] = [0, 1].map(|descriptor| unsafe { File::from_raw_fd(descriptor) });
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).map_err(cannot("read the program's image"))?;
    let image = Image::open(bytes).filter(|image| image.program.compiler == launch::compiler_identity());
    let image = image.ok_or_else(|| Error::System("the command has changed since the program started".into()))?;
    server::start(launch::order_for(Subject::Image(image.into()), std::os::unix::process::parent_id()), &session)
        .map(drop)
}
