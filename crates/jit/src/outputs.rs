//! The files that the command writes when the program exits. None of them replaces a file of
//! another kind.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;

use crate::error::{Error, Result};
use crate::files::write_atomically;
use crate::program::Program;
use crate::record;
use crate::report::Report;

/// What [`crate::execute`] is to tell of a run.
#[derive(Clone, Debug, Default)]
pub struct Outputs {
    /// Print [`crate::Stats`] on standard error at exit.
    pub stats: bool,
    pub record: Option<PathBuf>,
    pub trace: Option<PathBuf>,
    /// A folder for the file from which `perf inject --jit` learns names and lines.
    pub jitdump: Option<PathBuf>,
}

#[derive(Clone, Copy)]
enum Kind {
    Record,
    Trace,
}

struct Output {
    kind: Kind,
    /// As the user gave it.
    name: String,
    /// Fixed against `chdir` and links.
    path: PathBuf,
    /// A device, a pipe or a standard stream, which is appended to.
    stream: Option<File>,
}

#[derive(Default)]
pub(crate) struct Writer {
    stats: bool,
    files: Vec<Output>,
    pub jitdump: Option<PathBuf>,
}

impl Writer {
    /// Checks before the run that the files can be made, and are none of the `inputs`.
    pub fn new(outputs: Outputs, inputs: &[PathBuf]) -> Result<Self> {
        let mut files: Vec<Output> = Vec::new();
        for (kind, given) in [(Kind::Record, outputs.record), (Kind::Trace, outputs.trace)] {
            let Some(given) = given else { continue };
            let name = given.display().to_string();
            let unwritable = |cause| Error::Unwritable { path: name.clone(), cause };
            let (path, stream) = open(&given, inputs).map_err(|error| unwritable(error.to_string()))?;
            if stream.is_none() && files.iter().any(|other| other.path == path) {
                return Err(unwritable("it cannot hold both the record and the trace".into()));
            }
            files.push(Output { kind, name, path, stream });
        }
        Ok(Self { stats: outputs.stats, files, jitdump: outputs.jitdump })
    }

    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        self.files.iter().filter_map(|file| Some(file.stream.as_ref()?.as_raw_fd()))
    }

    pub fn check(&self, program: &Program) -> Result<()> {
        self.files.iter().try_for_each(|file| file.check(program))
    }

    /// Gives the text for standard error.
    pub fn write(&self, report: &Report, program: &Program) -> String {
        let failures = self.files.iter().filter_map(|file| file.write(report, program).err());
        let stats = self.stats.then(|| format!("{}\n", report.stats));
        stats.into_iter().chain(failures.map(|error| format!("hotcold-jit: {error}\n"))).collect()
    }
}

/// The descriptor of this process that a path names.
fn descriptor(path: &Path) -> Option<RawFd> {
    match path.to_str()? {
        "/dev/stdout" => Some(1),
        "/dev/stderr" => Some(2),
        path => path.strip_prefix("/dev/fd/").or(path.strip_prefix("/proc/self/fd/"))?.parse().ok(),
    }
}

fn open(given: &Path, inputs: &[PathBuf]) -> std::io::Result<(PathBuf, Option<File>)> {
    let refuse = |cause| Err(std::io::Error::other(cause));
    let Ok(found) = given.metadata() else {
        if given.is_symlink() {
            return refuse("it is a link to nothing");
        }
        let path = std::path::absolute(given)?;
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return refuse("it is no file name") };
        tempfile::tempfile_in(folder)?;
        return Ok((folder.canonicalize()?.join(name), None));
    };
    let is_same =
        |input: &PathBuf| input.metadata().is_ok_and(|input| (input.dev(), input.ino()) == (found.dev(), found.ino()));
    match () {
        () if found.is_dir() => refuse("it is a directory"),
        () if found.file_type().is_block_device() => refuse("it is a disk"),
        () if inputs.iter().any(is_same) => refuse("it is a part of the program"),
        // Opened anew, a file would have a position of its own, and the program's output would overwrite this one.
        () if let Some(number) = descriptor(given).filter(|_| found.is_file()) => {
            // SAFETY: it is open, as its path was found, and it is borrowed only to be duplicated.
            Ok((given.into(), Some(unsafe { BorrowedFd::borrow_raw(number) }.try_clone_to_owned()?.into())))
        }
        () if !found.is_file() => Ok((given.into(), Some(OpenOptions::new().append(true).open(given)?))),
        () => {
            let path = given.canonicalize()?;
            tempfile::tempfile_in(path.parent().unwrap_or(&path))?;
            Ok((path, None))
        }
    }
}

impl Output {
    fn unwritable(&self, cause: String) -> Error {
        Error::Unwritable { path: self.name.clone(), cause }
    }

    fn check(&self, program: &Program) -> Result<()> {
        let bytes = match self.stream.is_none().then(|| std::fs::read(&self.path)) {
            Some(Ok(bytes)) if !bytes.is_empty() => bytes,
            Some(Err(error)) if error.kind() != std::io::ErrorKind::NotFound => {
                return Err(self.unwritable(error.to_string()));
            }
            _ => return Ok(()),
        };
        let verdict = match self.kind {
            Kind::Record => {
                let names: FxHashSet<&str> = program.functions.iter().map(|&at| &*program.symbols[at].name).collect();
                record::check_replaceable(&bytes, |name| names.contains(name))
            }
            Kind::Trace => match serde_json::from_slice::<serde_json::Value>(&bytes) {
                Ok(trace) if trace["traceEvents"].is_array() => Ok(()),
                _ => Err("it is not a trace".into()),
            },
        };
        verdict.map_err(|cause| self.unwritable(format!("{cause}; remove it, or choose another name")))
    }

    /// The program may have made a file of this name in the meantime.
    fn write(&self, report: &Report, program: &Program) -> Result<()> {
        self.check(program)?;
        let text = match self.kind {
            Kind::Record => record::text(&report.first_calls),
            Kind::Trace => report.trace(),
        };
        let written = match self.stream.as_ref() {
            Some(mut stream) => stream.write_all(text.as_bytes()),
            None => {
                let mode = self.path.metadata().map_or(0o666, |old| old.mode() & 0o666);
                write_atomically(&self.path, text.as_bytes(), mode)
            }
        };
        written.map_err(|error| self.unwritable(error.to_string()))
    }
}
