//! What sampling needs to know of an x86-64 host.

use hotcold_isa::Arch;

/// The architecture whose registers each clock sample carries.
pub const ARCH: Option<Arch> = Some(Arch::X86_64);
