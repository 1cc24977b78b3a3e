//! Chooses the mechanism by which a command gets its stand-ins, and prepares the command for it.

use super::mount::Mounts;
use super::swap::Swap;
use super::{environment, loader, mount, placeholder};
use crate::files::{have_same_rights, is_same_file, named};
use crate::process::launch::{Launch, Mechanism};
use anyhow::{Context, Result, bail};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

/// The stand-ins for a training or a comparison. These are useless unless they reach the first file, so
/// they accept mechanisms with side effects that `hotcold run` does not.
pub struct Substitution<'a> {
    pub words: &'a [OsString],
    /// The file that matters most comes first.
    pub swaps: &'a [Swap<'a>],
    /// Whether `{}` stands for the one file.
    pub has_placeholder: bool,
    /// Whether the loader can map each stand-in at its original's address. That holds for all of hotcold's outputs.
    pub fits_in_place: bool,
}

impl Substitution<'_> {
    /// Prepares the command with the first mechanism that reaches the first file.
    pub fn launch(&self) -> Result<Launch> {
        let Self { words, swaps, .. } = *self;
        let is_named = self.has_placeholder && placeholder::is_in(words);
        // `{}` is the original's path wherever possible, so that `$ORIGIN` and the files beside the program are found.
        let naming = |path: &Path| match is_named {
            true => placeholder::substitute(words, &std::path::absolute(path)?).map(|words| Launch::plain(&words)),
            false => Ok(Launch::plain(words)),
        };
        if mount::is_privileged() {
            return with_mounts(naming(swaps[0].original)?, swaps);
        }
        let obstacle = match loader::ensure_reaches(swaps[0].original) {
            Err(cause) => Some(format!("{cause:#}")),
            Ok(()) if !self.fits_in_place => Some("its stand-in is linked in another way".into()),
            Ok(()) => {
                environment::dropped_by(words).filter(|_| is_named).map(|program| format!("`{program}` drops LD_AUDIT"))
            }
        };
        let Some(obstacle) = obstacle else { return with_loader(naming(swaps[0].original)?, words, swaps) };

        let cause = format!("the loader cannot swap {}, as {obstacle}", named(swaps[0].original));
        let (launch, effect) = if is_named {
            (Launch { mechanism: Mechanism::OwnPath, ..naming(swaps[0].stand_in)? }, "{} is a copy in another folder")
        } else if mount::has_user_namespaces() {
            let effect = "the command runs in a user namespace, where other users seem to be nobody";
            (with_mounts(Launch::plain(words), swaps)?, effect)
        } else if is_found_as(&words[0], swaps[0].original) {
            let mut command = Command::new(swaps[0].stand_in);
            command.arg0(&words[0]).args(&words[1..]);
            (with_loader(command.into(), words, &swaps[1..])?, "the command is a copy in another folder")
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

/// Prepares the command of `hotcold run`, which replaces this process. User ids, groups and paths must stay
/// as they are, even if some file then gets no stand-in.
pub fn launch_for_run(words: &[OsString], swaps: &[Swap]) -> Result<Launch> {
    if mount::enter_namespace().is_err() {
        // A service that starts slowly is better than one that does not start.
        let plain = |cause| Launch {
            caveat: Some(format!("{cause:#}; the command gets the originals")),
            ..Launch::plain(words)
        };
        return Ok(with_loader(Launch::plain(words), words, swaps).unwrap_or_else(plain));
    }
    // A mounted file has the stand-in's permissions. If those differ, it would let users in or lock them out.
    let (alike, others): (Vec<Swap>, _) = swaps.iter().partition(|swap| have_same_rights(swap.original, swap.stand_in));
    Mounts::new(&alike)?.bind().context("cannot mount the optimized files")?;
    let miss = |swap: Swap| (swap.original.into(), format!("its rights are not those of {}", named(swap.stand_in)));
    Ok(Launch { mechanism: Mechanism::Mounts, missed: others.into_iter().map(miss).collect(), ..Launch::plain(words) })
}

fn with_mounts(mut launch: Launch, swaps: &[Swap]) -> Result<Launch> {
    Mounts::new(swaps)?.prepare(&mut launch.command);
    Ok(Launch { mechanism: Mechanism::Mounts, ..launch })
}

fn with_loader(mut launch: Launch, words: &[OsString], swaps: &[Swap]) -> Result<Launch> {
    let mut reached = Vec::new();
    for &swap in swaps {
        match loader::ensure_reaches(swap.original) {
            Ok(()) => reached.push(swap),
            Err(cause) => {
                launch.missed.push((swap.original.into(), format!("the loader cannot swap it, as {cause:#}")))
            }
        }
    }
    if !reached.is_empty() {
        loader::prepare(&mut launch.command, &reached)?;
        launch.mechanism = Mechanism::Loader;
        let caveat = |program| format!("`{program}` drops LD_AUDIT, so what it starts gets the originals");
        launch.caveat = environment::dropped_by(words).map(caveat);
    }
    Ok(launch)
}
