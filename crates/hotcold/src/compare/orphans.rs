//! Tracks orphans: processes that a command starts and does not wait for, whose work its clock misses.
//! hotcold makes itself their subreaper, and so learns of them however they detach themselves.

use crate::process::reap::reap;
use anyhow::{Context, Result};
use rustix::process::{Pid, getpid, set_child_subreaper};
use std::fs;

#[derive(Default)]
pub struct Orphans {
    /// hotcold's own children, which are no part of the command.
    own: Vec<Pid>,
    /// Orphans that outlived an earlier run, and are no longer waited for.
    pub survivors: Vec<Pid>,
}

fn children(parent: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
    let lists: String = threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    lists.split_whitespace().filter_map(|id| Pid::from_raw(id.parse().ok()?)).collect()
}

impl Orphans {
    pub fn adopt() -> Result<Self> {
        set_child_subreaper(Some(getpid())).context("cannot watch for the command's daemons")?;
        Ok(Self::default())
    }

    /// Must be called before each run starts.
    pub fn prepare(&mut self) {
        self.own = children(getpid());
        self.own.retain(|child| !self.survivors.contains(child));
    }

    /// Reaps the orphans that have ended, since a script may wait for a server's process id to vanish.
    /// Returns their processor time, and this run's orphans that still live. `runners` are the command's
    /// main processes.
    pub fn collect(&mut self, runners: &[Pid]) -> (f64, Vec<Pid>) {
        let (mut seconds, mut living) = (0.0, Vec::new());
        for child in
            children(getpid()).into_iter().filter(|child| !self.own.contains(child) && !runners.contains(child))
        {
            match reap(child) {
                Ok(Some((processor, _))) => seconds += processor,
                Ok(None) if !self.survivors.contains(&child) => living.push(child),
                _ => {}
            }
        }
        // One that has just ended may have left children of its own.
        if living.is_empty() && seconds > 0.0 {
            let (more, living) = self.collect(runners);
            return (seconds + more, living);
        }
        (seconds, living)
    }
}

/// Names the first among `process` and its descendants that maps one of `inodes`, or whose mappings cannot be read.
pub fn user_of(process: Pid, inodes: &[u64]) -> Option<String> {
    let is_one = |line: &str| {
        line.split_whitespace().nth(4).and_then(|inode| inode.parse().ok()).is_some_and(|inode| inodes.contains(&inode))
    };
    let maps = fs::read(format!("/proc/{process}/maps"));
    if maps.map_or_else(
        |error| error.kind() == std::io::ErrorKind::PermissionDenied,
        |maps| String::from_utf8_lossy(&maps).lines().any(is_one),
    ) {
        let name = fs::read(format!("/proc/{process}/comm")).unwrap_or_default();
        return Some(format!("process {process} ({})", String::from_utf8_lossy(name.trim_ascii_end())));
    }
    children(process).into_iter().find_map(|child| user_of(child, inodes))
}
