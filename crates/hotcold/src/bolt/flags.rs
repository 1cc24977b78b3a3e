//! Reads a command line by LLVM's rules: one dash or two, and a value after `=` or as the next word.

use crate::ui::progress::note;
use anyhow::{Context, Result, anyhow, bail};
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The flags of one tool, separated by spaces. A name that ends in `=` needs a value.
pub struct Known {
    /// Flags that are translated to hotcold's options. `a|b` are two names of one flag.
    pub mapped: &'static str,
    /// Flags that ask for what hotcold does anyway.
    pub implied: &'static str,
    /// Flags that are ignored, with a notice.
    pub ignored: &'static str,
}

pub struct Flags {
    given: Vec<(&'static str, Option<OsString>)>,
    pub files: Vec<PathBuf>,
}

/// The first name of a listed flag, and whether it needs a value.
fn look_up(list: &'static str, name: &str) -> Option<(&'static str, bool)> {
    list.split_ascii_whitespace().find_map(|entry| {
        let mut names = entry.trim_end_matches('=').split('|');
        let first = names.clone().next()?;
        names.any(|known| known == name).then_some((first, entry.ends_with('=')))
    })
}

fn is_off(value: &OsStr) -> bool {
    ["0", "false", "none"].iter().any(|off| value.eq_ignore_ascii_case(off))
}

pub fn notice(flag: &str) {
    note(&format!("-{flag} has no counterpart, and is ignored"));
}

impl Flags {
    pub fn parse(words: Vec<OsString>, known: &Known) -> Result<Self> {
        let mut flags = Self { given: Vec::new(), files: Vec::new() };
        let mut notices = Vec::new();
        // Clang's recipe passes an empty word.
        let mut words = words.into_iter().filter(|word| !word.is_empty());
        while let Some(word) = words.next() {
            let flag = match word.as_bytes() {
                b"--" => {
                    flags.files.extend(words.by_ref().map(PathBuf::from));
                    break;
                }
                [b'-', b'-', flag @ ..] | [b'-', flag @ ..] => flag,
                _ => {
                    flags.files.push(word.into());
                    continue;
                }
            };
            let mut parts = flag.splitn(2, |&byte| byte == b'=');
            let name = String::from_utf8_lossy(parts.next().unwrap_or_default());
            let (mapped, implied) = (look_up(known.mapped, &name), look_up(known.implied, &name));
            let found = mapped.or(implied).or_else(|| look_up(known.ignored, &name));
            let (name, needs_value) = found.ok_or_else(|| anyhow!("unknown flag `{}`", word.display()))?;
            let value = match parts.next() {
                None if needs_value => Some(words.next().with_context(|| format!("-{name} needs a value"))?),
                value => value.map(|value| OsStr::from_bytes(value).into()),
            };
            let off = value.as_deref().filter(|value| is_off(value));
            match (mapped, implied, off) {
                (Some(_), ..) => flags.given.push((name, value)),
                (_, Some(_), Some(off)) => notices.push(format!("{name}={}", off.display())),
                (_, None, None) => notices.push(name.into()),
                _ => {}
            }
        }
        notices.sort();
        notices.dedup();
        notices.iter().for_each(|flag| notice(flag));
        Ok(flags)
    }

    /// Every value that a flag was given.
    pub fn values(&self, name: &str) -> impl Iterator<Item = &OsStr> {
        self.given.iter().filter(move |flag| flag.0 == name).filter_map(|flag| flag.1.as_deref())
    }

    pub fn value(&self, name: &str) -> Option<&OsStr> {
        self.values(name).last()
    }

    pub fn path(&self, name: &str) -> Option<&Path> {
        self.value(name).map(Path::new)
    }

    pub fn number(&self, name: &str) -> Result<Option<u32>> {
        let parse = |value: &OsStr| {
            let number = value.to_str().and_then(|digits| digits.parse().ok());
            number.with_context(|| format!("-{name} needs a number, not `{}`", value.display()))
        };
        self.value(name).map(parse).transpose()
    }

    pub fn choice(&self, name: &str, choices: &[&'static str]) -> Result<Option<&'static str>> {
        let choose = |value: &OsStr| {
            let chosen = choices.iter().copied().find(|choice| value.eq_ignore_ascii_case(choice));
            chosen.with_context(|| format!("-{name} is one of {}, not `{}`", choices.join(", "), value.display()))
        };
        self.value(name).map(choose).transpose()
    }

    /// Whether a switch was turned on or off, if either. Some once took a level, up to 3.
    pub fn switch(&self, name: &str) -> Result<Option<bool>> {
        match self.given.iter().rfind(|flag| flag.0 == name).map(|flag| flag.1.as_deref()) {
            None => Ok(None),
            Some(None) => Ok(Some(true)),
            Some(Some(value)) if is_off(value) => Ok(Some(false)),
            Some(Some(value)) if ["true", "1", "2", "3"].iter().any(|on| value.eq_ignore_ascii_case(on)) => {
                Ok(Some(true))
            }
            Some(Some(value)) => bail!("-{name} is true or false, not `{}`", value.display()),
        }
    }

    pub fn is_on(&self, name: &str) -> Result<bool> {
        Ok(self.switch(name)? == Some(true))
    }
}

impl fmt::Display for Known {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let groups = [("Obeyed", self.mapped), ("Always done", self.implied), ("Ignored with a notice", self.ignored)];
        for (title, list) in groups.into_iter().filter(|group| !group.1.is_empty()) {
            writeln!(out, "\n{title}:")?;
            for line in list.lines().map(str::trim) {
                writeln!(out, "  -{}", line.replace(' ', " -").replace('|', "|-"))?;
            }
        }
        Ok(())
    }
}
