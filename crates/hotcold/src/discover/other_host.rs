//! Stands in for the `x86_64` folder on a host whose registers hotcold cannot read yet.

/// Without samples, a trace still finds the files that the command maps.
pub fn program_counter(_thread: libc::pid_t) -> Option<u64> {
    None
}
