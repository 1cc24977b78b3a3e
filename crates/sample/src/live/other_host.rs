//! Stands in for the `x86_64` folder on a host whose registers hotcold cannot interpret yet.

pub const SAMPLED_REGISTERS: Option<u64> = None;
