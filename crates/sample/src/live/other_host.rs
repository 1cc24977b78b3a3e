//! Stands in for the `x86_64` folder on a host whose registers hotcold cannot interpret yet.

pub const ARCH: Option<hotcold_isa::Arch> = None;
