//! Opens perf events, and explains why the kernel would not.

use super::host;
use crate::records::{Layout, wanted_registers};
use perf_event_open_sys::bindings::{self as perf, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};

/// The highest `perf_event_paranoid` at which users may sample their own programs.
const MOST_PARANOID: i64 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The processor's record of its last taken branches.
    Branches,
    Clock,
}

/// Why the kernel would not sample. Each message says what to do about it.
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
    /// Whether mapped files are named by their build ids, which needs Linux 5.12.
    pub build_ids: bool,
    /// Sampling begins only in those children that call `exec`.
    pub after_exec: bool,
}

impl Request {
    fn attributes(&self) -> perf_event_attr {
        let mut attributes = perf_event_attr { size: size_of::<perf_event_attr>() as u32, ..Default::default() };
        let mut fields = perf::PERF_SAMPLE_IP | perf::PERF_SAMPLE_TID | perf::PERF_SAMPLE_TIME;
        if self.source == Source::Branches {
            (attributes.type_, attributes.config) = (perf::PERF_TYPE_HARDWARE, perf::PERF_COUNT_HW_CPU_CYCLES.into());
            attributes.branch_sample_type = (perf::PERF_SAMPLE_BRANCH_USER | perf::PERF_SAMPLE_BRANCH_ANY).into();
            fields |= perf::PERF_SAMPLE_BRANCH_STACK;
        } else {
            (attributes.type_, attributes.config) = (perf::PERF_TYPE_SOFTWARE, perf::PERF_COUNT_SW_CPU_CLOCK.into());
            attributes.sample_regs_user = host::ARCH.map_or(0, wanted_registers);
            fields |= host::ARCH.map_or(0, |_| perf::PERF_SAMPLE_REGS_USER);
        }
        attributes.sample_type = fields.into();
        attributes.set_freq(1);
        attributes.__bindgen_anon_1.sample_freq = self.frequency.into();
        attributes.set_inherit(1);
        attributes.set_exclude_kernel(1);
        attributes.set_exclude_hv(1);
        // These ask for the records of mappings, `exec` and `fork`, by which an address leads to its file.
        attributes.set_mmap(1);
        attributes.set_mmap2(1);
        attributes.set_comm(1);
        attributes.set_comm_exec(1);
        attributes.set_task(1);
        attributes.set_sample_id_all(1);
        attributes.set_build_id(self.build_ids.into());
        attributes.set_disabled(self.after_exec.into());
        attributes.set_enable_on_exec(self.after_exec.into());
        attributes
    }

    /// Which fields the kernel's records will have. It is read from the same bytes as in a `perf.data`.
    pub fn layout(&self) -> Layout {
        let attributes = self.attributes();
        // SAFETY: the structure began as zeros, and holds only integers with no padding between them.
        let bytes = unsafe { std::slice::from_raw_parts((&raw const attributes).cast(), size_of_val(&attributes)) };
        Layout::new(bytes, host::ARCH)
    }

    /// Watches a thread, or with 0 the calling one, while it is on one processor.
    pub fn open(&self, thread: u32, processor: u32) -> io::Result<File> {
        let mut attributes = self.attributes();
        // SAFETY: the attributes are as long as they say, and outlive the call.
        let result = unsafe {
            perf_event_open(&mut attributes, thread as i32, processor as i32, -1, perf::PERF_FLAG_FD_CLOEXEC.into())
        };
        if result < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(unsafe { File::from_raw_fd(result) })
    }
}

/// Makes an event write to the buffer of another on the same processor.
pub fn share_buffer(event: &File, owner: &File) -> io::Result<()> {
    // SAFETY: this request takes a descriptor, and touches no memory of ours.
    match unsafe { ioctls::SET_OUTPUT(event.as_raw_fd(), owner.as_raw_fd()) } {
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
