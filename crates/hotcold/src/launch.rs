//! Starts the user's command so that it gets other files wherever it opens certain originals.

use crate::files::{have_same_rights, is_same_file, named};
use crate::progress::note;
use crate::stand_in::mount::{self, Mounts};
use crate::stand_in::{Swap, environment, loader, placeholder};
use anyhow::{Context, Error, Result, anyhow, bail};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

/// How the command gets the stand-ins.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Plain,
    Mounts,
    Loader,
    /// `{}` is the stand-in's own path, which other users can see in the list of processes.
    OwnPath,
}

pub struct Launch {
    pub command: Command,
    pub way: Way,
    /// The originals that the command gets all the same, each with the reason.
    pub missed: Vec<(PathBuf, String)>,
    /// What the user should know of the way.
    caveat: Option<String>,
}

impl From<Command> for Launch {
    fn from(command: Command) -> Self {
        Self { command, way: Way::Plain, missed: Vec::new(), caveat: None }
    }
}

/// A training or a comparison.
pub struct Trial<'a> {
    pub words: &'a [OsString],
    /// The most important comes first.
    pub swaps: &'a [Swap<'a>],
    /// Whether `{}` stands for the one file.
    pub has_placeholder: bool,
    /// Whether each stand-in has its original's shape, as all that hotcold writes has.
    pub fits_in_place: bool,
}

impl Trial<'_> {
    /// Takes the first way that reaches the first file.
    pub fn launch(&self) -> Result<Launch> {
        let Self { words, swaps, .. } = *self;
        let is_named = self.has_placeholder && placeholder::is_in(words);
        // With the original's path, `$ORIGIN` and the files beside it are found.
        let naming = |path: &Path| match is_named {
            true => placeholder::substitute(words, &std::path::absolute(path)?).map(|words| Launch::plain(&words)),
            false => Ok(Launch::plain(words)),
        };
        if mount::is_privileged() {
            return naming(swaps[0].original)?.with_mounts(swaps);
        }
        let obstacle = match loader::ensure_reaches(swaps[0].original) {
            Err(cause) => Some(format!("{cause:#}")),
            Ok(()) if !self.fits_in_place => Some("its stand-in is linked in another way".into()),
            Ok(()) => {
                environment::dropped_by(words).filter(|_| is_named).map(|program| format!("`{program}` drops LD_AUDIT"))
            }
        };
        let Some(obstacle) = obstacle else { return naming(swaps[0].original)?.with_loader(words, swaps) };

        let cause = format!("the loader cannot swap {}, as {obstacle}", named(swaps[0].original));
        let (launch, effect) = if is_named {
            (Launch { way: Way::OwnPath, ..naming(swaps[0].stand_in)? }, "{} is a copy in another folder")
        } else if mount::has_user_namespaces() {
            let effect = "the command runs in a user namespace, where other users seem to be nobody";
            (Launch::plain(words).with_mounts(swaps)?, effect)
        } else if is_found_as(&words[0], swaps[0].original) {
            let mut command = Command::new(swaps[0].stand_in);
            command.arg0(&words[0]).args(&words[1..]);
            (Launch::from(command).with_loader(words, &swaps[1..])?, "the command is a copy in another folder")
        } else {
            bail!("{cause}, and namespaces are refused; name the file, and write {{}} for it in the command");
        };
        Ok(Launch { caveat: Some(format!("{cause}; so {effect}")), ..launch })
    }
}

/// Whether a command's first word leads to `file`.
fn is_found_as(word: &OsStr, file: &Path) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = match word.as_bytes().contains(&b'/') {
        true => Some(word.into()),
        false => std::env::split_paths(&path).map(|folder| folder.join(word)).find(|program| program.is_file()),
    };
    found.is_some_and(|found| is_same_file(&found, file))
}

impl Launch {
    pub fn plain(words: &[OsString]) -> Self {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        command.into()
    }

    /// For `exec`, in real work. Ids, groups and paths stay as they are, even if a file is missed for that.
    pub fn faithful(words: &[OsString], swaps: &[Swap]) -> Result<Self> {
        if mount::enter_namespace().is_err() {
            // A service that starts slowly is better than one that does not start.
            let plain = |cause| Self {
                caveat: Some(format!("{cause:#}; the command gets the originals")),
                ..Self::plain(words)
            };
            return Ok(Self::plain(words).with_loader(words, swaps).unwrap_or_else(plain));
        }
        // A mount shows the stand-in's rights, which would let users in, or lock them out.
        let (alike, others): (Vec<Swap>, _) =
            swaps.iter().partition(|swap| have_same_rights(swap.original, swap.stand_in));
        Mounts::new(&alike)?.bind().context("cannot mount the optimized files")?;
        let miss = |swap: Swap| (swap.original.into(), format!("its rights are not those of {}", named(swap.stand_in)));
        Ok(Self { way: Way::Mounts, missed: others.into_iter().map(miss).collect(), ..Self::plain(words) })
    }

    fn with_mounts(mut self, swaps: &[Swap]) -> Result<Self> {
        Mounts::new(swaps)?.prepare(&mut self.command);
        Ok(Self { way: Way::Mounts, ..self })
    }

    fn with_loader(mut self, words: &[OsString], swaps: &[Swap]) -> Result<Self> {
        let mut reached = Vec::new();
        for &swap in swaps {
            match loader::ensure_reaches(swap.original) {
                Ok(()) => reached.push(swap),
                Err(cause) => {
                    self.missed.push((swap.original.into(), format!("the loader cannot swap it, as {cause:#}")))
                }
            }
        }
        if !reached.is_empty() {
            loader::prepare(&mut self.command, &reached)?;
            self.way = Way::Loader;
            let caveat = |program| format!("`{program}` drops LD_AUDIT, so what it starts gets the originals");
            self.caveat = environment::dropped_by(words).map(caveat);
        }
        Ok(self)
    }

    /// Says what the command will not get, or get in a way that it can notice.
    pub fn announce(self) -> Self {
        self.caveat.iter().for_each(|caveat| note(caveat));
        for (original, reason) in &self.missed {
            note(&format!("{}: {reason}; the command gets the original", named(original)));
        }
        self
    }

    /// A command that does next to nothing, to try a way of starting one.
    pub fn idle() -> Result<Self> {
        let mut launch = Self::plain(&[std::env::current_exe()?.into(), "--version".into()]);
        launch.command.stdin(Stdio::null()).stdout(Stdio::null());
        Ok(launch)
    }

    /// With `--json`, standard output is the summary's alone.
    pub fn keep_off_stdout(mut self, json: bool) -> Self {
        if json {
            self.command.stdout(io::stderr());
        }
        self
    }

    /// It is used up, since it holds the command's end of a pipe open.
    pub fn spawn(mut self) -> Result<Child> {
        self.command.spawn().map_err(|error| self.explain(&error))
    }

    /// Becomes the command, and so returns only on failure.
    pub fn exec(mut self) -> Error {
        let error = self.command.exec();
        self.explain(&error)
    }

    fn explain(&self, error: &io::Error) -> Error {
        anyhow!("cannot run {}: {error}", self.command.get_program().display())
    }
}
