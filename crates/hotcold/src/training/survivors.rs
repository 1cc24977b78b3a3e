//! Finds the processes that outlive a training, such as a daemon that its command started.

use crate::files::Scratch;
use std::fs;
use std::path::Path;

/// When a process started, in clock ticks since boot.
fn start_time(process: &Path) -> Option<u64> {
    let facts = fs::read(process.join("stat")).ok()?;
    // The process's name comes first, and may itself hold spaces and parentheses.
    let fields = str::from_utf8(facts.rsplit(|&byte| byte == b')').next()?).ok()?;
    fields.split_whitespace().nth(19)?.parse().ok()
}

/// Names the first process that has a file of these folders mapped or mounted, and counts the others.
pub fn holding(folders: &[Scratch]) -> Option<String> {
    // The folders' names are random letters and digits, which `/proc` shows without escapes.
    let names: Vec<&str> = folders.iter().filter_map(|folder| folder.path().file_name()?.to_str()).collect();
    let own_start = start_time("/proc/self".as_ref());
    let holds = |process: &fs::DirEntry| {
        let mentions = |list| {
            let text = fs::read(process.path().join(list)).unwrap_or_default();
            names.iter().any(|name| String::from_utf8_lossy(&text).contains(name))
        };
        start_time(&process.path()) >= own_start && (mentions("maps") || mentions("mountinfo"))
    };
    let mut processes = fs::read_dir("/proc").ok()?.flatten().filter(holds);
    let first = processes.next()?;
    let name = fs::read_to_string(first.path().join("comm")).unwrap_or_default();
    let others = match processes.count() {
        0 => String::new(),
        others => format!(", with {others} more,"),
    };
    Some(format!("process {} ({}){others}", first.file_name().display(), name.trim_end()))
}
