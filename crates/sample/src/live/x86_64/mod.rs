//! What is asked of the kernel on an x86-64 host.

/// The registers that each clock sample carries: the sixteen general ones, and the flags.
pub const SAMPLED_REGISTERS: Option<u64> = Some(crate::records::WANTED_REGISTERS);
