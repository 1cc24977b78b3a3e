//! Gives each of several runs of a command the same standard input, be it a file or a pipe.

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::fs::File;
use std::io::{self, PipeWriter, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::process::Stdio;
use std::sync::{Arc, Mutex};

const OWN_INPUT: &str = "/proc/self/fd/0";
/// How often a run's feeder looks for bytes that the feeder of another run has read from the stream.
const PATIENCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 5_000_000 };

pub enum StdinReplay {
    /// A terminal or a device such as `/dev/null`, which each run inherits.
    Device,
    /// A regular file, which each run opens anew and reads from this offset.
    File(u64),
    /// A pipe or socket. It may never end, so it is read only as far as a run asks.
    Stream(Arc<Mutex<Spool>>),
}

/// A stream, with a temporary file that keeps all that was read from it.
pub struct Spool {
    source: File,
    kept: File,
    has_ended: bool,
    failure: Option<io::Error>,
}

impl StdinReplay {
    pub fn of_stdin() -> Result<Self> {
        let examine = || -> io::Result<Self> {
            let mut source = File::from(io::stdin().as_fd().try_clone_to_owned()?);
            let kind = source.metadata()?.file_type();
            Ok(if kind.is_char_device() {
                Self::Device
            } else if kind.is_file() && File::open(OWN_INPUT).is_ok() {
                Self::File(source.stream_position()?)
            } else {
                let spool = Spool { source, kept: tempfile::tempfile()?, has_ended: false, failure: None };
                Self::Stream(Arc::new(Mutex::new(spool)))
            })
        };
        examine().context("cannot keep standard input for another run")
    }

    pub fn next(&self) -> Result<Stdio> {
        Ok(match self {
            Self::Device => Stdio::inherit(),
            Self::File(start) => {
                let mut file = File::open(OWN_INPUT).context("standard input")?;
                file.seek(SeekFrom::Start(*start))?;
                file.into()
            }
            Self::Stream(spool) => {
                let ((reader, writer), spool) = (io::pipe()?, spool.clone());
                std::thread::Builder::new().spawn(move || feed(&spool, writer))?;
                reader.into()
            }
        })
    }

    /// Fails if an error cut the input of any run short.
    pub fn ensure_whole(&self) -> Result<()> {
        let Self::Stream(spool) = self else { return Ok(()) };
        let failure = spool.lock().ok().and_then(|mut spool| spool.failure.take());
        failure.map_or(Ok(()), Err).context("cannot keep standard input for another run")
    }
}

impl Spool {
    /// Reads kept bytes, or else new ones. It never blocks, because the other runs need the lock on the spool.
    fn read_at(&mut self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let known = self.kept.read_at(buffer, offset)?;
        if known > 0 || self.has_ended {
            return Ok(known);
        }
        if poll(&mut [PollFd::new(&self.source, PollFlags::IN)], Some(&Timespec::default()))? == 0 {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let fetched = self.source.read(buffer)?;
        self.has_ended = fetched == 0;
        self.kept.write_all(&buffer[..fetched]).map(|()| fetched)
    }
}

/// Copies the stream to one run, until the stream ends or the run closes its end of the pipe.
fn feed(spool: &Mutex<Spool>, mut pipe: PipeWriter) {
    let (mut buffer, mut offset) = (vec![0; 64 << 10], 0);
    while let Ok(mut locked) = spool.lock() {
        match locked.read_at(&mut buffer, offset) {
            Ok(length) => {
                drop(locked);
                if length == 0 || pipe.write_all(&buffer[..length]).is_err() {
                    return;
                }
                offset += length as u64;
            }
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                drop(locked);
                let stdin = io::stdin();
                let mut ends = [PollFd::new(&stdin, PollFlags::IN), PollFd::new(&pipe, PollFlags::empty())];
                if poll(&mut ends, Some(&PATIENCE)).is_ok() && !ends[1].revents().is_empty() {
                    return;
                }
            }
            Err(error) => return locked.failure = Some(error),
        }
    }
}
