//! What the command and a host program both do before there is an image.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::channel::{Channel, Request};
use crate::error::{Error, Result, cannot};
use crate::image::{self, Recipe};
use crate::input::Input;
use crate::libraries::{self, Library};
use crate::options::{Options, Settings};
use crate::outputs::Writer;
use crate::server::{self, Order, Subject};
use crate::{cache, files};

const OWN_EXECUTABLE: &str = "/proc/self/exe";

/// Tells this build of the JIT from others.
pub fn compiler_identity() -> u128 {
    cache::identity(Path::new(OWN_EXECUTABLE))
}

pub fn order(modules: Vec<Input>, options: &Options, is_executable: bool) -> Result<Order> {
    let recipe = Recipe {
        settings: Settings::new(options, is_executable),
        libraries: libraries(&options.libraries, is_executable)?,
        interpreter: libraries::interpreter(),
        compiler: (std::env::current_exe().map_err(cannot("read /proc/self/exe"))?, compiler_identity()),
    };
    Ok(Order { replay: options.replay.clone(), ..order_for(Subject::Modules(modules, recipe), std::process::id()) })
}

pub fn order_for(subject: Subject, process: u32) -> Order {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    let is_traced = status.lines().filter_map(|line| line.strip_prefix("TracerPid:")).any(|id| id.trim() != "0");
    Order { subject, replay: Vec::new(), outputs: Writer::default(), path: None, process, is_traced }
}

/// The libraries in the order in which the loader will search them.
fn libraries(given: &[PathBuf], is_executable: bool) -> Result<Vec<Library>> {
    let mut found = Vec::new();
    if !is_executable {
        found.push(Library { path: None, is_required: false });
    }
    // This process has the system's libraries, as LLVM needs them too.
    if !is_executable || given.is_empty() {
        found.extend(libraries::loaded());
    }
    if !given.is_empty() {
        let given = given.iter().map(|path| match path.as_os_str().as_bytes() {
            name if name.contains(&0) => Err(Error::Library(format!("{}: not a file name", path.display()))),
            _ => Ok(OsString::from(path)),
        });
        let needed = given.chain(libraries::SYSTEM.map(|name| Ok(name.into()))).collect::<Result<_>>()?;
        found.extend(libraries::needed_by(files::in_memory(&image::needing(needed)).map_err(cannot("make a file"))?)?);
    }
    Ok(found)
}

/// An empty session. The compiler lives as long as its lock.
pub fn new_session() -> Result<File> {
    let session = files::in_memory(&[]).and_then(|file| file.lock_shared().map(|()| file));
    session.map_err(cannot("make the memory for compiled code"))
}

pub fn fetch_image(channel: &mut Channel) -> Result<Vec<u8>> {
    channel.send(&Request::Image).and_then(|()| channel.receive_bytes()).ok_or_else(server::ended)
}
