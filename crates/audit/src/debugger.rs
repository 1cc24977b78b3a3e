//! Detects debuggers. They read symbols and set breakpoints by the originals' paths, so they must get the originals.

use crate::system::File;

const NAMES: [&[u8]; 2] = [b"gdb", b"lldb"];

/// Whether the process runs under a debugger. Valgrind does not use `ptrace`, and is recognized by the
/// libraries that it preloads.
pub fn is_attached(preloaded: &[u8]) -> bool {
    let (mut status, mut name) = ([0; 512], [0; 16]);
    let mut tracer = || {
        let mut lines = File::open(c"/proc/self/status")?.read_start(&mut status)?.split(|&byte| byte == b'\n');
        let id = lines.find_map(|line| line.strip_prefix(b"TracerPid:\t")).filter(|id| id != b"0")?;
        let name = File::open_joined(&[b"/proc/", id, b"/comm"])?.read_start(&mut name)?;
        Some(NAMES.iter().any(|debugger| name.starts_with(debugger)))
    };
    preloaded.array_windows().any(|name| name == b"/vgpreload_") || tracer() == Some(true)
}
