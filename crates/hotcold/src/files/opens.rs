//! Uses inotify to tell whether a command opened certain files, such as its stand-ins.

use rustix::fs::inotify;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;

/// Records which files are opened. If inotify is unavailable or overflows, every file counts as opened.
pub struct OpenTracker {
    events: Option<OwnedFd>,
    /// Each file's watch descriptor.
    watches: Vec<Option<i32>>,
}

impl OpenTracker {
    pub fn new() -> Self {
        let events = inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK).ok();
        Self { events, watches: Vec::new() }
    }

    pub fn of<'p>(copies: impl IntoIterator<Item = &'p Path>) -> Self {
        let mut tracker = Self::new();
        tracker.observe(copies);
        tracker
    }

    pub fn observe<'p>(&mut self, copies: impl IntoIterator<Item = &'p Path>) {
        let watch = |copy: &Path| inotify::add_watch(self.events.as_ref()?, copy, inotify::WatchFlags::OPEN).ok();
        self.watches = copies.into_iter().map(watch).collect();
    }

    /// For each copy, whether it was opened since the last call.
    pub fn opened(&self) -> Vec<bool> {
        let mut opened: Vec<bool> = self.watches.iter().map(Option::is_none).collect();
        let Some(events) = &self.events else { return opened };
        let mut buffer = [MaybeUninit::uninit(); 1024];
        let mut reader = inotify::Reader::new(events, &mut buffer);
        while let Ok(event) = reader.next() {
            for (opened, &watch) in opened.iter_mut().zip(&self.watches) {
                *opened |= watch == Some(event.wd()) && event.events().contains(inotify::ReadFlags::OPEN)
                    || event.events().contains(inotify::ReadFlags::QUEUE_OVERFLOW);
            }
        }
        opened
    }
}
