//! Collects a child that has ended, with the processor time that it used.

use rustix::process::Pid;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

/// If the process has ended: the processor time of it and the children it waited for, and its status.
pub fn reap(process: Pid) -> io::Result<Option<(f64, ExitStatus)>> {
    // SAFETY: `rusage` holds only integers.
    let (mut status, mut usage) = (0, unsafe { std::mem::zeroed::<libc::rusage>() });
    // SAFETY: both pointers lead to values of the types that the call fills in.
    let reaped = unsafe { libc::wait4(process.as_raw_pid(), &mut status, libc::WNOHANG, &mut usage) };
    if reaped < 0 {
        return Err(io::Error::last_os_error());
    }
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 * 1e-6;
    // Never zero, because times are divided by each other.
    let processor = (seconds(usage.ru_utime) + seconds(usage.ru_stime)).max(1e-6);
    Ok((reaped > 0).then(|| (processor, ExitStatus::from_raw(status))))
}
