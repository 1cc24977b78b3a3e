//! General registers, status flags, and what is known of their values.

use std::ops::{BitAnd, BitOr, BitOrAssign, Not};

/// No architecture has more general registers.
const MOST_REGISTERS: usize = 32;

/// A general register, by its number in instruction encodings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Register(pub(crate) u8);

macro_rules! bit_set {
    ($(#[$documentation:meta])* $name:ident($bits:ty)) => {
        $(#[$documentation])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name(pub(crate) $bits);

        impl $name {
            pub const NONE: Self = Self(0);

            pub fn is_empty(self) -> bool {
                self.0 == 0
            }

            pub fn intersects(self, other: Self) -> bool {
                self.0 & other.0 != 0
            }
        }

        impl BitOr for $name {
            type Output = Self;

            fn bitor(self, other: Self) -> Self {
                Self(self.0 | other.0)
            }
        }

        impl BitOrAssign for $name {
            fn bitor_assign(&mut self, other: Self) {
                self.0 |= other.0;
            }
        }

        impl BitAnd for $name {
            type Output = Self;

            fn bitand(self, other: Self) -> Self {
                Self(self.0 & other.0)
            }
        }

        impl Not for $name {
            type Output = Self;

            fn not(self) -> Self {
                Self(!self.0)
            }
        }
    };
}

bit_set! {
    /// A set of general registers.
    RegisterSet(u32)
}
bit_set! {
    /// A set of the status flags that comparisons write and conditional branches read.
    Flags(u8)
}

impl RegisterSet {
    pub const ALL: Self = Self(u32::MAX);

    pub const fn of(register: Register) -> Self {
        Self(1 << register.0)
    }

    pub fn contains(self, register: Register) -> bool {
        self.intersects(Self::of(register))
    }

    pub fn iter(mut self) -> impl Iterator<Item = Register> {
        std::iter::from_fn(move || {
            let lowest = (self.0 != 0).then(|| Register(self.0.trailing_zeros() as u8))?;
            self.0 &= self.0 - 1;
            Some(lowest)
        })
    }
}

/// For each register, its value if that is known. Every analysis that follows values through registers keeps them
/// in this, and chooses only what a value is: an address, a number, or just a mark.
#[derive(Clone, Copy, Default)]
pub struct RegisterValues<T> {
    known: RegisterSet,
    values: [T; MOST_REGISTERS],
}

impl<T: Copy + PartialEq> RegisterValues<T> {
    pub fn get(&self, register: Register) -> Option<T> {
        self.known.contains(register).then(|| self.values[usize::from(register.0)])
    }

    pub fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    pub fn values(&self) -> impl Iterator<Item = T> {
        self.known.iter().map(|register| self.values[usize::from(register.0)])
    }

    pub fn set(&mut self, register: Register, value: T) {
        self.known |= RegisterSet::of(register);
        self.values[usize::from(register.0)] = value;
    }

    pub fn forget(&mut self, registers: RegisterSet) {
        self.known = self.known & !registers;
    }

    /// Runs an instruction that may change `written`, and perhaps leaves a known value in one register.
    pub fn step(&mut self, written: RegisterSet, result: Option<(Register, T)>) {
        self.forget(written);
        result.into_iter().for_each(|(register, value)| self.set(register, value));
    }

    /// Where two paths meet, `choose` gives each register's value from those on both. Returns whether one changed.
    pub fn merge(&mut self, other: &Self, choose: impl Fn(Option<T>, Option<T>) -> Option<T>) -> bool {
        let mut changed = false;
        for register in (self.known | other.known).iter() {
            let chosen = choose(self.get(register), other.get(register));
            changed |= chosen != self.get(register);
            self.step(RegisterSet::of(register), chosen.map(|value| (register, value)));
        }
        changed
    }
}

/// The registers of a thread at the moment of a sample.
#[derive(Clone, Copy)]
pub struct SampledRegisters {
    /// The first general registers, by their numbers in instruction encodings.
    pub general: [u64; 16],
    pub flags: u64,
}
