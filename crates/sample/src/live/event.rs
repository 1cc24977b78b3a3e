//! Opens perf events, and explains why the kernel would not.

use crate::records::{BRANCH_ANY, Layout, SAMPLE_ID_ALL, TYPE_SOFTWARE, WANTED_REGISTERS, field};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};

const TYPE_HARDWARE: u32 = 0;
const BRANCH_USER: u64 = 1 << 0;
const CLOSE_ON_EXEC: libc::c_ulong = 1 << 3;
const SET_OUTPUT: libc::Ioctl = 0x2405;
/// The highest `perf_event_paranoid` at which users may sample their own programs.
const MOST_PARANOID: i64 = 2;

/// The bits among an event's attributes.
const DISABLED: u64 = 1 << 0;
const INHERIT: u64 = 1 << 1;
const EXCLUDE_KERNEL: u64 = 1 << 5;
const EXCLUDE_HYPERVISOR: u64 = 1 << 6;
const MMAP: u64 = 1 << 8;
const COMM: u64 = 1 << 9;
const BY_FREQUENCY: u64 = 1 << 10;
const ENABLE_ON_EXEC: u64 = 1 << 12;
const TASK: u64 = 1 << 13;
const MMAP2: u64 = 1 << 23;
const COMM_EXEC: u64 = 1 << 24;
const BUILD_IDS: u64 = 1 << 34;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The processor's record of its last taken branches.
    Branches,
    Clock,
}

/// Each says what to do about it.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(
        "the kernel refuses perf events, as kernel.perf_event_paranoid is {0}; \
         run `sudo sysctl kernel.perf_event_paranoid={MOST_PARANOID}`"
    )]
    Paranoid(i64),
    #[error(
        "the kernel refuses perf events ({1}) although kernel.perf_event_paranoid is {0}; allow perf_event_open \
         in the seccomp or SELinux policy, in Docker with `--cap-add PERFMON`"
    )]
    Policy(i64, io::Error),
    #[error("this kernel or sandbox has no perf events; use a kernel with CONFIG_PERF_EVENTS, or instrument instead")]
    Missing,
    #[error("process {0} may not be sampled by this user; run as its user, or as root")]
    Foreign(u32),
    #[error("there is no process {0}")]
    NoProcess(u32),
    #[error(
        "kernel.perf_event_max_sample_rate is {limit}; ask for no more, or run \
         `sudo sysctl kernel.perf_event_max_sample_rate={wanted}`"
    )]
    Rate { limit: i64, wanted: u32 },
    #[error(
        "no memory may be locked for the samples, as kernel.perf_event_mlock_kb is {0} and used up; \
         raise it with `sudo sysctl`, or raise `ulimit -l`"
    )]
    LockedMemory(i64),
    #[error("too many files are open, as each thread needs one for each processor; raise `ulimit -Hn`")]
    OpenFiles,
    #[error("cannot use perf events: {0}")]
    Other(#[from] io::Error),
}

pub fn setting(name: &str) -> Option<i64> {
    std::fs::read_to_string(format!("/proc/sys/kernel/perf_event_{name}")).ok()?.trim().parse().ok()
}

impl Refusal {
    /// `paranoid` is the value of that setting, which a kernel without perf events lacks.
    pub(super) fn explain(error: io::Error, paranoid: Option<i64>) -> Self {
        match (error.raw_os_error(), paranoid) {
            (Some(libc::EACCES | libc::EPERM), Some(level)) if level > MOST_PARANOID => Self::Paranoid(level),
            (Some(libc::EACCES | libc::EPERM | libc::ENOSYS), Some(level)) => Self::Policy(level, error),
            (Some(libc::EMFILE), _) => Self::OpenFiles,
            (_, None) => Self::Missing,
            _ => Self::Other(error),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Request {
    pub source: Source,
    pub frequency: u32,
    /// Linux before 5.12 cannot name mapped files by these.
    pub build_ids: bool,
    /// Sampling begins only in those children that call `exec`.
    pub after_exec: bool,
}

impl Request {
    /// The `perf_event_attr`. The cycles and the clock are both event 0 of their type.
    fn attributes(&self) -> [u64; 16] {
        let when = |condition: bool, bits: u64| if condition { bits } else { 0 };
        let branches = self.source == Source::Branches;
        let mut words = [0; 16];
        words[0] = u64::from(if branches { TYPE_HARDWARE } else { TYPE_SOFTWARE }) | (size_of_val(&words) as u64) << 32;
        words[2] = self.frequency.into();
        words[3] = field::IP | field::TID | field::TIME | if branches { field::BRANCH_STACK } else { field::REGISTERS };
        words[5] = INHERIT | EXCLUDE_KERNEL | EXCLUDE_HYPERVISOR | BY_FREQUENCY;
        words[5] |= MMAP | MMAP2 | COMM | COMM_EXEC | TASK | SAMPLE_ID_ALL;
        words[5] |= when(self.build_ids, BUILD_IDS) | when(self.after_exec, DISABLED | ENABLE_ON_EXEC);
        words[9] = when(branches, BRANCH_USER | BRANCH_ANY);
        words[10] = when(!branches, WANTED_REGISTERS);
        words
    }

    pub fn layout(&self) -> Layout {
        Layout::new(self.attributes().map(u64::to_le_bytes).as_flattened())
    }

    /// Watches a thread, or with 0 the calling one, while it is on one processor.
    pub fn open(&self, thread: u32, processor: u32) -> io::Result<File> {
        let mut attributes = self.attributes();
        // SAFETY: the attributes are as long as they say, and outlive the call.
        let result = unsafe {
            libc::syscall(libc::SYS_perf_event_open, attributes.as_mut_ptr(), thread, processor, -1, CLOSE_ON_EXEC)
        };
        if result < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(unsafe { File::from_raw_fd(result as i32) })
    }
}

/// Makes an event write to the buffer of another on the same processor.
pub fn share_buffer(event: &File, owner: &File) -> io::Result<()> {
    // SAFETY: this request takes a descriptor, and touches no memory of ours.
    match unsafe { libc::ioctl(event.as_raw_fd(), SET_OUTPUT, owner.as_raw_fd()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_names_the_setting_its_value_and_the_fix() {
        let message = |error, level| Refusal::explain(io::Error::from_raw_os_error(error), level).to_string();
        assert!(message(libc::EACCES, Some(4)).ends_with("is 4; run `sudo sysctl kernel.perf_event_paranoid=2`"));
        assert!(message(libc::EPERM, Some(2)).contains("seccomp"));
        assert!(message(libc::ENOSYS, None).contains("CONFIG_PERF_EVENTS"));
    }
}
