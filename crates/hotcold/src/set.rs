//! A folder of optimized files, with the list that says which original each stands for.

use crate::files::{self, Input, Pending, named};
use crate::linking::Linking;
use crate::progress::note;
use anyhow::{Context, Result, bail, ensure};
use hotcold_profile::Fingerprint;
use serde_json::{Value, json};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub const LIST: &str = "hotcold.json";
const JOURNAL: &str = ".hotcold-replacing";
const VERSION: u64 = 1;

#[derive(Clone)]
pub struct Member {
    pub original: PathBuf,
    /// Of the optimized file, in the folder.
    pub name: String,
    fingerprint: String,
    /// While it stays the same, the original need not be read.
    stamp: String,
}

fn stamp(input: &Input) -> String {
    let file = &input.metadata;
    format!("{} {} {} {}.{:09}", file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec())
}

fn fingerprint(input: &Input) -> String {
    format!("{:032x}", u128::from_le_bytes(Fingerprint::of(&input.bytes).to_bytes()))
}

impl Member {
    pub fn new(original: &Input, name: String) -> Self {
        Self { original: original.path.clone(), name, fingerprint: fingerprint(original), stamp: stamp(original) }
    }

    pub fn profile_name(&self) -> String {
        format!("{}.profile", self.name)
    }

    fn names(&self) -> [String; 2] {
        [self.name.clone(), self.profile_name()]
    }

    /// Takes the first of the numbered names under which both its files are free.
    fn rename(&mut self, name: impl Fn(u32) -> String, is_free: impl Fn(&String) -> bool) {
        for number in 1.. {
            self.name = name(number);
            if self.names().iter().all(&is_free) {
                return;
            }
        }
    }

    fn to_json(&self) -> Value {
        // JSON has no string for a path that is not UTF-8.
        let original = self.original.to_str().map_or_else(|| json!(self.original.as_os_str().as_bytes()), Value::from);
        json!({ "original": original, "optimized": self.name, "fingerprint": self.fingerprint, "stamp": self.stamp })
    }

    fn from_json(entry: &Value) -> Option<Self> {
        let text = |key: &str| Some(entry[key].as_str()?.to_owned());
        let bytes = || serde_json::from_value(entry["original"].clone()).ok().map(OsString::from_vec);
        Some(Self {
            original: text("original").map(OsString::from).or_else(bytes)?.into(),
            name: text("optimized").filter(|name| is_plain_name(name))?,
            fingerprint: text("fingerprint")?,
            stamp: text("stamp")?,
        })
    }

    fn ensure_current(&self, folder: &Path) -> Result<()> {
        let (original, optimized) = (Input::open(&self.original)?, folder.join(&self.name));
        // An enclosing `hotcold run` of this set has mounted it there.
        if files::is_same_file(&self.original, &optimized) {
            return Ok(());
        }
        let name = named(&self.original);
        if stamp(&original) != self.stamp && fingerprint(&original) != self.fingerprint {
            ensure!(files::is_output(&self.original), "{name} has changed since it was optimized");
            bail!("{name} is an output of hotcold's now, as it is under `hotcold run` with another set");
        }
        if let Some(rights) = original.lost_rights(0) {
            bail!("{name} has gained {rights}");
        }
        ensure!(optimized.is_file(), "{} is missing", named(&optimized));
        // The section headers come last, so this finds a copy that was cut short.
        ensure!(Linking::of(&Input::open(&optimized)?.bytes).is_some(), "{} is damaged", named(&optimized));
        Ok(())
    }
}

pub struct Set {
    folder: PathBuf,
    members: Vec<Member>,
    /// The list and the files change together, under a lock on the folder.
    lock: File,
}

impl Set {
    /// Nobody replaces the set while this lives.
    pub fn open(folder: &Path) -> Result<Self> {
        let set = Self::locked(folder, File::lock_shared)?;
        ensure!(
            !set.members.is_empty(),
            "{}: holds no optimized files; make them with `hotcold optimize -o DIR -- COMMAND`",
            named(folder)
        );
        Ok(set)
    }

    /// Where a file system has no locks, only a replacement at that very moment could tell.
    fn locked(folder: &Path, take: fn(&File) -> io::Result<()>) -> Result<Self> {
        ensure!(fs::metadata(folder).with_context(|| named(folder))?.is_dir(), "{}: not a folder", named(folder));
        let lock = File::open(folder).with_context(|| named(folder))?;
        let _ = take(&lock);
        let list = folder.join(LIST);
        let members =
            if list.exists() { parse(&Input::open(&list)?.bytes).with_context(|| named(&list))? } else { vec![] };
        Ok(Self { folder: folder.into(), members, lock })
    }

    /// Each original with its optimized file. One that cannot be used is left out, with a note.
    pub fn usable(&self) -> Vec<(PathBuf, PathBuf)> {
        let is_current = |member: &&Member| {
            let checked = member.ensure_current(&self.folder);
            checked.inspect_err(|cause| note(&format!("{cause:#}; going on without its optimized file"))).is_ok()
        };
        let pair = |member: &Member| (member.original.clone(), self.folder.join(&member.name));
        self.members.iter().filter(is_current).map(pair).collect()
    }

    /// A set goes into an empty folder, or in place of another set.
    pub fn ensure_room(folder: &Path) -> Result<()> {
        Self::locked(folder, File::lock_shared)?;
        let is_foreign = |entry: fs::DirEntry| !entry.file_name().as_bytes().starts_with(b".hotcold-");
        ensure!(
            folder.join(LIST).exists() || !fs::read_dir(folder)?.flatten().any(is_foreign),
            "{}: holds files that hotcold did not put there; choose a new or empty folder",
            named(folder)
        );
        Ok(())
    }

    /// Moves the members' files from `staging` into the folder, in place of the set that was there.
    /// Any other file stays, so a member may get another name.
    ///
    /// After a kill at any point, the list names the whole old set or the whole new one. So the new
    /// files are first listed under names of their own, and only then take those of the old files.
    pub fn replace(folder: &Path, staging: &Path, members: &mut [Member]) -> Result<()> {
        let old = Self::locked(folder, File::lock)?;
        let mut own = read_journal(folder)?;
        own.extend(old.members.iter().flat_map(Member::names));
        // The user may have put something else under one of those names since.
        let is_own = |name: &String| {
            let path = folder.join(name);
            !path.is_symlink() && (files::is_output(&path) || files::is_profile(&path).unwrap_or(false))
        };
        own.retain(is_own);

        let (staged, mut interim, mut taken) = (members.to_vec(), members.to_vec(), vec![LIST.to_owned()]);
        for (member, interim) in members.iter_mut().zip(&mut interim) {
            let is_there = |name: &String| folder.join(name).symlink_metadata().is_ok();
            let is_free = |name: &String| !taken.contains(name) && (own.contains(name) || !is_there(name));
            let wanted = member.original.file_name().unwrap_or_default().to_string_lossy().into_owned();
            member.rename(|number| if number == 1 { wanted.clone() } else { format!("{number}-{wanted}") }, is_free);
            interim.rename(|number| format!(".hotcold-new-{number}"), |name| !taken.contains(name) && !is_there(name));
            taken.extend(member.names().into_iter().chain(interim.names()));
        }
        own.extend(taken.drain(1..));
        Pending::data(&folder.join(JOURNAL), 0o666, json!(own).to_string().as_bytes())?.finish()?;

        let for_each_file = |targets: &[Member], act: &dyn Fn(&Path, &Path) -> io::Result<()>| {
            let mut pairs = staged.iter().flat_map(Member::names).zip(targets.iter().flat_map(Member::names));
            pairs.try_for_each(|(from, to)| {
                act(&staging.join(from), &folder.join(&to)).with_context(|| named(&folder.join(to)))
            })
        };
        for_each_file(&interim, &|from, to| fs::hard_link(from, to).or_else(|_| fs::copy(from, to).map(drop)))?;
        write_list(folder, &interim)?;
        for_each_file(members, &|from, to| fs::rename(from, to))?;
        write_list(folder, members)?;

        own.retain(|name| !members.iter().any(|member| member.names().contains(name)));
        for name in own.iter().map(String::as_str).chain([JOURNAL]) {
            let _ = fs::remove_file(folder.join(name));
        }
        drop(old.lock);
        Ok(())
    }
}

/// The files that a replacement which was cut short may have left.
fn read_journal(folder: &Path) -> Result<Vec<String>> {
    let path = folder.join(JOURNAL);
    let Ok(bytes) = fs::read(&path) else { return Ok(Vec::new()) };
    let names: Vec<String> = serde_json::from_slice(&bytes).with_context(|| named(&path))?;
    Ok(names.into_iter().filter(|name| is_plain_name(name)).collect())
}

/// These files are removed when the set is replaced, so they must lie in the folder.
fn is_plain_name(name: &str) -> bool {
    Path::new(name).file_name() == Some(name.as_ref())
}

fn parse(bytes: &[u8]) -> Result<Vec<Member>> {
    let list: Value = serde_json::from_slice(bytes).context("not a list of optimized files")?;
    let version = list["version"].as_u64().context("it has no whole number as its version")?;
    ensure!(version == VERSION, "its version {version} is unknown to this hotcold");
    let members = list["files"].as_array().and_then(|files| files.iter().map(Member::from_json).collect());
    members.context("an entry is damaged")
}

fn write_list(folder: &Path, members: &[Member]) -> Result<()> {
    let list = json!({ "version": VERSION, "files": members.iter().map(Member::to_json).collect::<Vec<_>>() });
    Pending::data(&folder.join(LIST), 0o666, format!("{list:#}\n").as_bytes())?.finish()
}
