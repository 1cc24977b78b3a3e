//! The user's command, prepared to start, with a record of which stand-ins it will get.

use super::inherited;
use crate::files::named;
use crate::ui::output::Format;
use crate::ui::progress::note;
use anyhow::{Error, Result, anyhow};
use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

/// How the command gets the stand-ins.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mechanism {
    /// It gets none.
    Plain,
    /// Bind mounts in a namespace of its own.
    Mounts,
    /// The audit module in glibc's loader.
    Loader,
    /// `{}` is the stand-in's own path, which other users can see in the list of processes.
    OwnPath,
}

pub struct Launch {
    pub command: Command,
    pub mechanism: Mechanism,
    /// The originals that no stand-in reaches, each with the reason.
    pub missed: Vec<(PathBuf, String)>,
    /// A side effect of the mechanism that the user should be told of.
    pub caveat: Option<String>,
}

impl From<Command> for Launch {
    fn from(command: Command) -> Self {
        Self { command, mechanism: Mechanism::Plain, missed: Vec::new(), caveat: None }
    }
}

impl Launch {
    pub fn plain(words: &[OsString]) -> Self {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        command.into()
    }

    /// Prints the caveat, and names each file for which the command will get the original.
    pub fn announce(self) -> Self {
        self.caveat.iter().for_each(|caveat| note(caveat));
        for (original, reason) in &self.missed {
            note(&format!("{}: {reason}; the command gets the original", named(original)));
        }
        self
    }

    /// A command that exits at once, for testing whether a way of starting commands works.
    pub fn idle() -> Result<Self> {
        let mut launch = Self::plain(&[std::env::current_exe()?.into(), "--version".into()]);
        launch.command.stdin(Stdio::null()).stdout(Stdio::null());
        Ok(launch)
    }

    /// With `--json`, standard output is reserved for the result, so the command prints to standard error.
    pub fn keep_off_stdout(mut self, format: Format) -> Self {
        if format == Format::Json {
            self.command.stdout(io::stderr());
        }
        self
    }

    /// Consumes `self`, which may hold the command's end of a pipe open.
    pub fn spawn(mut self) -> Result<Child> {
        inherited::pass_on(&mut self.command);
        self.command.spawn().map_err(|error| self.explain(&error))
    }

    /// Replaces this process with the command, and so returns only on failure.
    pub fn exec(mut self) -> Error {
        inherited::pass_on(&mut self.command);
        let error = self.command.exec();
        self.explain(&error)
    }

    fn explain(&self, error: &io::Error) -> Error {
        anyhow!("cannot run {}: {error}", self.command.get_program().display())
    }
}
