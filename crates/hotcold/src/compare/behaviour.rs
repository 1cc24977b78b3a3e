//! What a run did, and whether another did the same.

use crate::files::named;
use anyhow::{Context, Result};
use memmap2::Mmap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

const EXCERPT_BYTES: usize = 60;

pub struct Behaviour {
    pub status: ExitStatus,
    /// In the order of `output_names`.
    outputs: Vec<Mmap>,
}

pub fn output_names(files: &[PathBuf]) -> Vec<String> {
    ["standard output".into(), "standard error".into()]
        .into_iter()
        .chain(files.iter().map(|file| named(file)))
        .collect()
}

impl Behaviour {
    /// The `streams` have no names, and the run that wrote them has ended.
    pub fn new(status: ExitStatus, streams: [File; 2], files: &[PathBuf]) -> Result<Self> {
        let snapshot = |path: &Path| -> io::Result<File> {
            let mut copy = tempfile::tempfile()?;
            if !path.metadata()?.is_file() {
                return Err(io::Error::other("not a regular file"));
            }
            io::copy(&mut File::open(path)?, &mut copy).map(|_| copy)
        };
        // A run that failed need not have written its files.
        let files = files.iter().filter(|_| status.success()).map(|path| snapshot(path).with_context(|| named(path)));
        let outputs = streams.into_iter().map(Ok).chain(files).map(|file| {
            // SAFETY: only a process that the run left behind can reach the file, and it would append.
            Ok(unsafe { Mmap::map(&file?)? })
        });
        Ok(Self { status, outputs: outputs.collect::<Result<_>>()? })
    }

    pub fn last_complaint(&self) -> String {
        let line = self.outputs[1].trim_ascii_end().rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
        String::from_utf8_lossy(&line[..line.len().min(4 * EXCERPT_BYTES)]).into_owned()
    }

    /// For each output, where it first departs from that of `expected`.
    pub fn differences<'a>(&'a self, expected: &'a Self) -> impl Iterator<Item = Option<String>> + 'a {
        self.outputs.iter().zip(&expected.outputs).map(|(got, expected)| difference(got, expected))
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
