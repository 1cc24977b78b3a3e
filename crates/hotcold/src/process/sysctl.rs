//! Reads settings of the kernel.

/// The value of a kernel setting, by the name that `sysctl` knows.
pub fn setting(name: &str) -> Option<String> {
    Some(std::fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/"))).ok()?.trim().into())
}
