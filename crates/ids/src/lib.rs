//! Addresses and ids that say what they belong to, so that mixing two kinds does not compile.

mod address;
mod id;
mod sorted;

pub use address::{ADDRESS_LIMIT, Address, AddressRange, Input, InputAddr, Output, OutputAddr, Space};
pub use id::Table;
pub use sorted::within;
