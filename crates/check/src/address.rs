//! Addresses in the original and in the output, as two types, so that mixing them up does not compile.

use std::hash::Hash;
use std::ops::{Add, Sub};

/// Arithmetic wraps, since a damaged file may hold any number.
pub trait Address:
    Copy + Default + Ord + Hash + Send + Sync + From<u64> + Add<u64, Output = Self> + Sub<u64, Output = Self> + 'static
{
    fn get(self) -> u64;
}

macro_rules! address {
    ($(#[$documentation:meta])* $name:ident) => {
        $(#[$documentation])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u64);

        impl Address for $name {
            fn get(self) -> u64 {
                self.0
            }
        }

        impl From<u64> for $name {
            fn from(address: u64) -> Self {
                Self(address)
            }
        }

        impl Add<u64> for $name {
            type Output = Self;

            fn add(self, bytes: u64) -> Self {
                Self(self.0.wrapping_add(bytes))
            }
        }

        impl Sub<u64> for $name {
            type Output = Self;

            fn sub(self, bytes: u64) -> Self {
                Self(self.0.wrapping_sub(bytes))
            }
        }
    };
}

address! {
    /// An address in the original.
    Old
}

address! {
    /// An address in the output, which holds the copies and also all of the old code.
    New
}

impl Old {
    /// The old code stays where it was. This is not the address of its copy.
    pub fn in_output(self) -> New {
        New(self.0)
    }
}

impl New {
    pub fn in_original(self) -> Old {
        Old(self.0)
    }
}
