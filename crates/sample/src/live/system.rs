//! What `/proc` and `/sys` say of the processors, and of processes that are running already.

use crate::recording::{BuildId, Identity};
use crate::records::{Bytes, Mapping};
use object::read::elf::ElfFile64;
use object::{LittleEndian, ReadCache};
use rustc_hash::FxHashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

pub fn processors() -> io::Result<Vec<u32>> {
    let numbered = |line: &str| line.strip_prefix("cpu")?.split(' ').next()?.parse().ok();
    let range = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse::<u32>().ok()?..=last.parse().ok()?)
    };
    match fs::read_to_string("/sys/devices/system/cpu/online") {
        Ok(list) => Ok(list.trim().split(',').filter_map(range).flatten().collect()),
        Err(_) => Ok(fs::read_to_string("/proc/stat")?.lines().filter_map(numbered).collect()),
    }
}

fn numbered_entries(folder: &str) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub fn threads(process: u32) -> Vec<u32> {
    numbered_entries(&format!("/proc/{process}/task"))
}

/// A process that has ended but was not yet waited for has no executable.
pub fn is_running(process: u32) -> bool {
    fs::read_link(format!("/proc/{process}/exe")).is_ok() || threads(process).len() > 1
}

/// Reads a file as the process sees it, in its container, and an executable even after it was replaced.
pub fn build_id(process: u32, file: &Identity) -> Option<BuildId> {
    let folder = PathBuf::from(format!("/proc/{process}"));
    let paths = [folder.join("root").join(file.path.strip_prefix("/").ok()?), folder.join("exe")];
    let is_mapped = |path: &Path| path.metadata().is_ok_and(|found| found.is_file() && Some(found.ino()) == file.inode);
    let bytes = ReadCache::new(fs::File::open(paths.iter().find(|path| is_mapped(path))?).ok()?);
    BuildId::of(&ElfFile64::<LittleEndian, _>::parse(&bytes).ok()?)
}

/// A number in a process's status, such as `PPid`.
fn status(process: u32, key: &str) -> Option<u32> {
    let text = fs::read(format!("/proc/{process}/status")).ok()?;
    String::from_utf8_lossy(&text)
        .lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix(':')?.trim().parse().ok())
}

/// The process that a thread belongs to and then all its descendants, but for this one.
pub fn family(thread: u32) -> Vec<u32> {
    let mut children: FxHashMap<u32, Vec<u32>> = FxHashMap::default();
    for process in numbered_entries("/proc").into_iter().filter(|&process| process != std::process::id()) {
        children.entry(status(process, "PPid").unwrap_or(0)).or_default().push(process);
    }
    let mut family = Vec::from_iter(status(thread, "Tgid"));
    let mut done = 0;
    while let Some(parent) = family.get(done) {
        family.extend(children.remove(parent).unwrap_or_default());
        done += 1;
    }
    family
}

/// The code that a process has mapped.
pub fn mappings(process: u32) -> Vec<Mapping> {
    let mapping = |line: &[u8]| {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let (range, rights, offset, _device, inode) = (text()?, text()?, text()?, text()?, text()?);
        let ((start, end), hexadecimal) = (range.split_once('-')?, |digits| u64::from_str_radix(digits, 16).ok());
        let path = Bytes(fields.next()?.trim_ascii_start()).path();
        let file = Identity { path: path.into(), build_id: None, inode: inode.parse().ok() };
        let mapping = Mapping { addresses: hexadecimal(start)?..hexadecimal(end)?, offset: hexadecimal(offset)?, file };
        rights.contains('x').then_some(mapping)
    };
    // The first thread has none if it ended before the others.
    let mut lists = threads(process).into_iter().filter_map(|thread| fs::read(format!("/proc/{thread}/maps")).ok());
    lists.find(|list| !list.is_empty()).unwrap_or_default().split(|&byte| byte == b'\n').filter_map(mapping).collect()
}
