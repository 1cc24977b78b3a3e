//! Captures a run's exit status and outputs, and finds where they differ from another run's.

use super::output_file::OutputFile;
use crate::files::named;
use anyhow::Result;
use memmap2::Mmap;
use std::fs::File;
use std::path::PathBuf;
use std::process::ExitStatus;

/// Outputs are numbered: standard output, standard error, and then the files.
pub const STREAMS: usize = 2;
/// The exit codes of a shell and of the loader when they cannot start a program.
const CANNOT_START: [i32; 2] = [126, 127];
/// Parts of the messages that the loaders of glibc and musl print in that case.
const LOADER_COMPLAINTS: [&str; 5] = [
    ": error while loading shared libraries: ",
    ": symbol lookup error: ",
    "' not found (required by ",
    "Error loading shared library ",
    "Error relocating ",
];
/// A program that does not start prints little.
const BYTES_SEARCHED: usize = 1 << 16;
const EXCERPT_BYTES: usize = 60;

pub struct Behaviour {
    pub status: ExitStatus,
    /// In the order of `output_names`; `None` for a file that it did not write.
    outputs: Vec<Option<Mmap>>,
}

pub fn output_names(files: &[PathBuf]) -> Vec<String> {
    ["standard output".into(), "standard error".into()]
        .into_iter()
        .chain(files.iter().map(|file| named(file)))
        .collect()
}

impl Behaviour {
    /// The `streams` must be unnamed temporary files, of a run that has ended.
    pub fn new(status: ExitStatus, streams: [File; STREAMS], files: &[OutputFile]) -> Result<Self> {
        let files = streams.into_iter().map(|stream| Ok(Some(stream))).chain(files.iter().map(OutputFile::snapshot));
        // SAFETY: only a process that the run left behind can reach the file, and it would append.
        let outputs = files.map(|file| Ok(file?.map(|file| unsafe { Mmap::map(&file) }).transpose()?));
        Ok(Self { status, outputs: outputs.collect::<Result<_>>()? })
    }

    fn bytes(&self, output: usize) -> &[u8] {
        self.outputs[output].as_deref().unwrap_or_default()
    }

    pub fn has_written(&self, output: usize) -> bool {
        self.outputs[output].is_some()
    }

    pub fn is_empty(&self, output: usize) -> bool {
        self.bytes(output).is_empty()
    }

    /// Whether the run wrote anything other than standard error.
    pub fn has_results(&self) -> bool {
        !self.is_empty(0) || (STREAMS..self.outputs.len()).any(|file| !self.is_empty(file))
    }

    /// Its status, with the last line of its standard error.
    pub fn ending(&self) -> String {
        match self.bytes(1).trim_ascii_end().rsplit(|&byte| byte == b'\n').next().unwrap_or_default() {
            [] => format!("({})", self.status),
            line => {
                format!("({}): {}", self.status, String::from_utf8_lossy(&line[..line.len().min(4 * EXCERPT_BYTES)]))
            }
        }
    }

    /// Why a program did not start, if it did not. A script may hide the exit status, so a message of the
    /// loader that names one of `files` counts too.
    pub fn failure_to_start(&self, files: &[String]) -> Option<String> {
        if self.status.code().is_some_and(|code| CANNOT_START.contains(&code)) {
            return Some(format!("it fails {}", self.ending()));
        }
        let is_complaint = |line: &&str| {
            LOADER_COMPLAINTS.iter().any(|words| line.contains(words)) && files.iter().any(|file| line.contains(file))
        };
        (0..STREAMS).map(|stream| self.bytes(stream)).find_map(|bytes| {
            String::from_utf8_lossy(&bytes[..bytes.len().min(BYTES_SEARCHED)])
                .lines()
                .find(is_complaint)
                .map(str::to_owned)
        })
    }

    /// For each output, where it first departs from that of `expected`.
    pub fn differences<'a>(&'a self, expected: &'a Self) -> impl Iterator<Item = Option<String>> + 'a {
        self.outputs.iter().zip(&expected.outputs).map(|pair| match pair {
            (Some(got), Some(expected)) => difference(got, expected),
            (None, Some(_)) => Some("it writes nothing".into()),
            (Some(_), None) => Some("it writes, and the original does not".into()),
            (None, None) => None,
        })
    }
}

fn difference(got: &[u8], expected: &[u8]) -> Option<String> {
    if got == expected {
        return None;
    }
    let at = got.iter().zip(expected).take_while(|(got, expected)| got == expected).count();
    let line = 1 + got[..at].iter().filter(|&&byte| byte == b'\n').count();
    let start = at - got[..at].iter().rev().take(EXCERPT_BYTES / 2).take_while(|&&byte| byte != b'\n').count();
    let excerpt = |bytes: &[u8]| {
        let rest = bytes[start..].split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
        format!("{:?}", String::from_utf8_lossy(&rest[..rest.len().min(EXCERPT_BYTES)]))
    };
    Some(format!("line {line} has {} in place of {}", excerpt(got), excerpt(expected)))
}
