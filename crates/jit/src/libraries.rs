//! The shared libraries in which a program's symbols are looked up, as a static linker sees them.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, Sym};
use rustc_hash::FxHashMap;

use crate::error::{Error, Result};
use crate::files;

/// What any program may use. Those in which the code generator's own calls land come first.
pub const SYSTEM: [&str; 4] = ["libm.so.6", "libgcc_s.so.1", "libc.so.6", "libstdc++.so.6"];

/// Whether a linker defines this name, in each file anew, where a kind of segment begins or ends.
/// An image has no such places, and a library's are not the program's.
pub fn is_segment_bound(name: &[u8]) -> bool {
    const NAMES: &str = "etext _etext __etext edata _edata end _end data_start __data_start __bss_start \
        __preinit_array_start __preinit_array_end __init_array_start __init_array_end __fini_array_start __fini_array_end";
    NAMES.split(' ').any(|bound| bound.as_bytes() == name)
}

#[derive(Clone)]
pub struct Library {
    /// `None` for a host program's own executable.
    pub path: Option<PathBuf>,
    /// Whether the image loads it even if the program uses none of its symbols.
    pub is_required: bool,
}

/// The libraries of this process, in the order in which symbols are looked up.
pub fn loaded() -> Vec<Library> {
    let paths = loaded_objects().into_iter().map(|(_, path)| path);
    // The others are the executable, the kernel's vDSO, and the images of other programs.
    let paths = paths.filter(|path| path.components().count() > 1 && !path.starts_with("/proc"));
    paths.map(|path| Library { path: std::path::absolute(path).ok(), is_required: false }).collect()
}

/// The dynamic loader.
pub fn interpreter() -> PathBuf {
    // SAFETY: the call has no precondition.
    let base = unsafe { libc::getauxval(libc::AT_BASE) };
    let found = loaded_objects().into_iter().find(|&(address, _)| address == base && base != 0);
    found.map_or_else(|| "/lib64/ld-linux-x86-64.so.2".into(), |(_, path)| path)
}

fn loaded_objects() -> Vec<(u64, PathBuf)> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, list: *mut c_void) -> c_int {
        // SAFETY: the loader passes an object with a name, and the list that it was given.
        unsafe {
            let path = OsStr::from_bytes(CStr::from_ptr((*info).dlpi_name).to_bytes());
            (*list.cast::<Vec<(u64, PathBuf)>>()).push(((*info).dlpi_addr, path.into()));
        }
        0
    }
    let mut list: Vec<(u64, PathBuf)> = Vec::new();
    // SAFETY: `add` expects this list.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut list).cast()) };
    list
}

/// Asks the loader which files an ELF file needs. None of their code runs.
pub fn needed_by(file: File) -> Result<Vec<Library>> {
    let (listed, message) =
        list(file).map_err(|error| Error::Library(format!("cannot run the dynamic loader: {error}")))?;
    if listed.is_empty() {
        let message = String::from_utf8_lossy(&message);
        let cause = message.split_once("shared libraries: ").map_or(&*message, |(_, cause)| cause);
        return Err(Error::Library(cause.trim().to_owned()));
    }
    // A line is `NAME => PATH (ADDRESS)` or `PATH (ADDRESS)`.
    let paths = listed.split(|&byte| byte == b'\n').filter_map(|line| {
        let line = line[..memchr::memmem::rfind(line, b" (0x")?].trim_ascii_start();
        let path = memchr::memmem::find(line, b" => ").map_or(line, |arrow| &line[arrow + 4..]);
        path.contains(&b'/').then(|| std::path::absolute(OsStr::from_bytes(path)).ok())?
    });
    Ok(paths.map(|path| Library { path: Some(path), is_required: true }).collect())
}

/// Gives the loader's standard output and error. Its exit status is lost where `SIGCHLD` is ignored,
/// or where a host's handler reaps all children.
fn list(file: File) -> std::io::Result<(Vec<u8>, Vec<u8>)> {
    let (mut errors, mut listed, mut message) = (files::in_memory(&[])?, Vec::new(), Vec::new());
    let mut loader = Command::new(interpreter());
    loader.args(["--list", "/proc/self/fd/0"]).stdin(file).stdout(Stdio::piped()).stderr(errors.try_clone()?);
    let mut loader = loader.spawn()?;
    let read = loader.stdout.take().map(|mut pipe| pipe.read_to_end(&mut listed));
    loader.wait().ok();
    read.transpose()?;
    errors.rewind()?;
    errors.read_to_end(&mut message)?;
    Ok((listed, message))
}

#[derive(Clone, Copy)]
pub struct Export {
    /// An index into the libraries.
    pub library: usize,
    /// Without it, the loader would bind the oldest version of a symbol, and not the default one.
    pub version: Option<&'static [u8]>,
    pub is_function: bool,
    pub is_thread_local: bool,
}

/// The first definition of each name in some libraries. Their files stay mapped.
pub struct Exports {
    by_name: FxHashMap<&'static [u8], Export>,
    /// The definitions that only a request for their version finds.
    hidden: Vec<(&'static [u8], Export)>,
}

impl Exports {
    /// A library that cannot be read, as one deleted since it was loaded, defines nothing.
    pub fn read(libraries: &[Library]) -> Self {
        let mut exports =
            Self { by_name: FxHashMap::with_capacity_and_hasher(1 << 14, Default::default()), hidden: Vec::new() };
        for (index, library) in libraries.iter().enumerate() {
            exports.add(index, library.path.as_deref().unwrap_or(Path::new("/proc/self/exe")));
        }
        exports
    }

    fn add(&mut self, library: usize, path: &Path) -> Option<()> {
        // A native program has these of its own. libgcc's shared copies have no default version.
        const RETIRED: [&[u8]; 2] = [b"__cpu_model", b"__cpu_indicator_init"];
        // SAFETY: the loader maps the same file, so it must not change anyway.
        let bytes: &[u8] = Box::leak(Box::new(unsafe { memmap2::Mmap::map(&File::open(path).ok()?) }.ok()?));
        let sections = FileHeader64::<LE>::parse(bytes).ok()?.sections(LE, bytes).ok()?;
        let symbols = sections.symbols(LE, bytes, elf::SHT_DYNSYM).ok()?;
        let versions = sections.versions(LE, bytes).ok()?.unwrap_or_default();
        for (index, symbol) in symbols.enumerate().filter(|(_, symbol)| !symbol.is_undefined(LE) && !symbol.is_local())
        {
            let (name, version) = (symbols.symbol_name(LE, symbol).ok()?, versions.version_index(LE, index));
            let named = versions.version(version.index()).ok()?;
            // A version of another file marks an executable's copy of that file's variable.
            let is_copy = named.is_some_and(|named| named.file().is_some());
            if is_copy || (symbol.st_type() == elf::STT_NOTYPE && is_segment_bound(name)) {
                continue;
            }
            let export = Export {
                library,
                version: named.map(|named| named.name()),
                is_function: !matches!(symbol.st_type(), elf::STT_OBJECT | elf::STT_TLS),
                is_thread_local: symbol.st_type() == elf::STT_TLS,
            };
            if version.is_hidden() && !RETIRED.contains(&name) {
                self.hidden.push((name, export));
            } else {
                self.by_name.entry(name).or_insert(export);
            }
        }
        Some(())
    }

    pub fn find(&self, name: &[u8]) -> Option<Export> {
        self.by_name.get(name).copied()
    }

    pub fn find_version(&self, name: &[u8], version: &[u8]) -> Option<Export> {
        let hidden = self.hidden.iter().filter(|(hidden, _)| *hidden == name).map(|&(_, export)| export);
        self.find(name).into_iter().chain(hidden).find(|export| export.version == Some(version))
    }
}
