//! Opens a set, and replaces one all at once.

use super::list::{LIST, is_plain_name, parse_list, write_list};
use super::member::Member;
use crate::files::{self, Input, Pending, named};
use crate::ui::progress::note;
use anyhow::{Context, Result, ensure};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const JOURNAL: &str = ".hotcold-replacing";

pub struct Set {
    folder: PathBuf,
    members: Vec<Member>,
    /// The list and the files change together, under a lock on the folder.
    lock: File,
}

impl Set {
    /// Opens a set. No other hotcold can replace it until the result is dropped.
    pub fn open(folder: &Path) -> Result<Self> {
        let set = Self::locked(folder, File::lock_shared)?;
        ensure!(
            !set.members.is_empty(),
            "{}: holds no optimized files; make them with `hotcold optimize -o DIR -- COMMAND`",
            named(folder)
        );
        Ok(set)
    }

    /// A failure to lock is ignored. On a file system without locks, it matters only if the set is replaced
    /// at this very moment.
    fn locked(folder: &Path, take: fn(&File) -> io::Result<()>) -> Result<Self> {
        ensure!(fs::metadata(folder).with_context(|| named(folder))?.is_dir(), "{}: not a folder", named(folder));
        let lock = File::open(folder).with_context(|| named(folder))?;
        let _ = take(&lock);
        let list = folder.join(LIST);
        let members =
            if list.exists() { parse_list(&Input::open(&list)?.bytes).with_context(|| named(&list))? } else { vec![] };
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

    /// Fails unless the folder is empty or holds an earlier set.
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
        Pending::data(&folder.join(JOURNAL), 0o666, &serde_json::to_vec(&own)?)?.finish()?;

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

/// The journal names the files that an interrupted replacement may have left behind.
fn read_journal(folder: &Path) -> Result<Vec<String>> {
    let path = folder.join(JOURNAL);
    let Ok(bytes) = fs::read(&path) else { return Ok(Vec::new()) };
    let names: Vec<String> = serde_json::from_slice(&bytes).with_context(|| named(&path))?;
    Ok(names.into_iter().filter(|name| is_plain_name(name)).collect())
}
